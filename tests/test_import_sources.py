"""Files and modules whose content is ambiguous, unusual or unreadable."""

import argparse
import datetime
import json
import types
import zipfile
from collections import defaultdict, deque, namedtuple
from pathlib import Path, PureWindowsPath

import huggingface_hub
import networks
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from helpers import refusal, with_settings
from huggingface_hub.utils import filter_repo_objects
from PIL import Image
from torch import nn

import ulda
from ulda.api.import_model import import_for_adaptation, is_importable_source
from ulda.api.torch_models import load_each_head
from ulda.data.dataset import open_dataset
from ulda.data.synthetic import CLASSES, draw_scene
from ulda.models.onnx_session import Session
from ulda.models.state_dicts import read_checkpoint, select_network
from ulda.runtime.devices import Runtime

NAMES = ["car", "grass", "sky"]
MASK = np.arange(48 * 64).reshape(48, 64) // 7 % 3
FRAME = (40 + 180 * np.eye(3)[MASK]).astype(np.uint8)
"""The brightest channel of each pixel is its class."""
SCENE = np.array(draw_scene(3, (96, 64))[0])
WEIGHTS = {
    "rgb": 10 * np.eye(3),
    "rolled": 10 * np.roll(np.eye(3), 1, 0),
    "car": [[12, -6, -6]],
    "slopes": [[-1], [0], [1]],
}
RGB_MAP = "float[1,3,48,64]"


def write_graph(path, outputs, body, input_shape="1,3,48,64", metadata=None):
    header = f'<ir_version: 9, opset_import: ["": 17]> net (float[{input_shape}] image)'
    model = onnx.parser.parse_model(f"{header} => ({outputs}) {{ {body} }}")
    for name, weight in WEIGHTS.items():
        array = np.array(weight, "f")[..., None, None]
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


@pytest.fixture
def import_model(tmp_path):
    def run_import(source, **options):
        options = {"classes": NAMES, "normalize": "none"} | options
        out = tmp_path / "model"
        return ulda.load(ulda.import_checkpoint(source, out=out, overwrite=True, **options))

    return run_import


class Network(nn.Module):
    """Its logits are the image's channels, less a half, and `finish` makes its output of them."""

    def __init__(self, finish):
        super().__init__()
        self.conv, self.finish = nn.Conv2d(3, 3, 1), finish
        self.conv.weight.data = 10 * torch.eye(3)[..., None, None]
        self.conv.bias.data.fill_(-5)

    def forward(self, x):
        return self.finish(self.conv(x))


def wrap_network(finish, classes=NAMES, **options):
    return ulda.wrap(Network(finish), classes=classes, normalize="none", **options)


def test_an_onnx_output_is_selected_and_kept_with_the_native_export(import_model, tmp_path):
    body = "aux = Conv(image, rolled) main = Conv(image, rgb)"
    path = write_graph(tmp_path / "a.onnx", f"{RGB_MAP} aux, {RGB_MAP} main", body)
    assert "'aux' (1, 3, 48, 64), 'main' (1, 3, 48, 64)" in refusal(import_model, path)
    assert "'mian' names no semantic map" in refusal(import_model, path, key="mian")
    native = ulda.export(import_model(path, key="main"), format="native", out=tmp_path / "native")
    assert (import_model(native / "model.onnx").predict(FRAME) == MASK).all()


def test_a_table_is_never_read_as_a_mask(import_model, tmp_path):
    table = "shape = Constant<value_ints=[1, -1, 6]>() boxes = Reshape(image, shape)"
    detector = write_graph(tmp_path / "a.onnx", "float[1,1536,6] boxes", table)
    assert "'boxes' (1, 1536, 6)" in refusal(import_model, detector, classes="background,car")
    outputs = "float[1,1536,6] boxes, float[1,1,48,64] area"
    both = write_graph(tmp_path / "b.onnx", outputs, f"{table} area = Conv(image, car)")
    assert "from: area" in refusal(import_model, both, classes="background,car")
    assert "no semantic map" in refusal(import_model, both, classes="background,car", key="boxes")
    mask = import_model(both, classes="background,car", key="area").predict(FRAME)
    assert (mask == (MASK == 0)).all()


def test_queries_as_many_as_the_classes_are_not_taken_for_a_map():
    message = refusal(wrap_network, lambda x: {"classes": x.new_zeros(len(x), 3, 40), "masks": x})
    assert "'classes' (1, 3, 40)" in message


@pytest.mark.parametrize("instance_count", [0, 1, 5])
def test_instance_masks_are_not_taken_for_a_map(instance_count):
    def detect_instances(x):
        masks = x[:1, :1].sigmoid().repeat(instance_count, 1, 1, 1)
        return [{"boxes": x.new_ones(instance_count, 4), "masks": masks}]

    message = refusal(wrap_network, detect_instances, ["background", "car"])
    assert f"'0.boxes' ({instance_count}, 4)" in message


@pytest.mark.parametrize(
    "finish",
    [
        lambda x: 255 * (2 * x[:, :1]).sigmoid(),
        lambda x: (2 * x[:, :1]).sigmoid() + (2 * x[:, :1]).sigmoid(),
        lambda x: (2 * x).log_softmax(1)[:, :1],
    ],
    ids=["scaled", "summed", "logarithmic"],
)
def test_one_channel_that_never_crosses_zero_is_refused(finish):
    assert "probabilities" in refusal(wrap_network, finish, ["background", "car"])


def test_predict_does_not_resume_after_a_modules_code_changed(tmp_path):
    Image.fromarray(FRAME).save(frame := tmp_path / "frame.png")

    def predict_frame(finish):
        return ulda.predict(wrap_network(finish), frame, out=tmp_path / "out", resume=True)

    assert predict_frame(lambda x: x.roll(1, 1)) == predict_frame(lambda x: x.roll(1, 1))
    assert "another model" in refusal(predict_frame, lambda x: x.roll(2, 1))


Heads = namedtuple("Heads", ["coarse", "fine"])


@pytest.mark.parametrize(
    ("finish", "key"),
    [
        (lambda x: {"aux": x.roll(1, 1), "main": x}, "main"),
        (lambda x: (x.roll(1, 1), x), "1"),
        (lambda x: Heads(x.roll(1, 1), x), "fine"),
        (lambda x: {"out": x.roll(1, 1), "refined": [x]}, "refined.0"),
    ],
)
def test_several_heads_of_a_module_need_a_key(finish, key):
    assert f"'{key}' (1, 3," in refusal(wrap_network, finish)
    assert (wrap_network(finish, key=key).predict(FRAME) == MASK).all()


@pytest.mark.parametrize(
    "finish", [lambda x: {"aux": x.roll(1, 1), "out": x}, lambda x: (x[:, :1], x.mean((2, 3)), x)]
)
def test_a_convention_or_a_single_candidate_needs_no_key(finish):
    assert (wrap_network(finish).predict(FRAME) == MASK).all()


def test_an_auxiliary_head_that_comes_first_in_training_only_is_not_trained():
    class Supervised(Network):
        def forward(self, x):
            return (self.conv(x).roll(1, 1), self.conv(x)) if self.training else self.conv(x)

    segmenter = ulda.wrap(Supervised(None), classes=NAMES, normalize="none").segmenter.train()
    logits = segmenter(torch.tensor(FRAME).permute(2, 0, 1)[None] / 255)
    assert (logits[0].argmax(0).numpy() == MASK).all()


@pytest.mark.parametrize(
    "finish",
    [
        lambda x: x[:, :1],
        lambda x: x.softmax(1)[:, 0],
        lambda x: (x[:, :1].sigmoid() + x.flip(3)[:, :1].sigmoid().flip(3)) / 2,
        lambda x: (x[:, :1].sigmoid() * 255).round() / 254.5,
        lambda x: 1.1 * x[:, :1].sigmoid() - 0.05,
    ],
    ids=["logit", "softmax slice", "flip average", "quantised", "overshoot"],
)
def test_one_channel_is_thresholded_by_its_values(finish):
    assert (wrap_network(finish, ["background", "car"]).predict(FRAME) == (MASK == 0)).all()


@pytest.mark.parametrize(
    ("output", "last_step"),
    [(f"{RGB_MAP} out", "Identity"), ("int64[1,48,64] out", "ArgMax<axis=1, keepdims=0>")],
)
def test_the_class_order_in_onnx_metadata_holds(output, last_step, import_model, tmp_path):
    body, metadata = (
        f"x = Conv(image, rgb) out = {last_step}(x)",
        {"names": str(dict(enumerate(NAMES)))},
    )
    path = write_graph(tmp_path / "a.onnx", output, body, metadata=metadata)
    for classes in (None, NAMES[::-1]):
        model = import_model(path, classes=classes)
        assert [c.name for c in model.classes] == NAMES
        assert (model.predict(FRAME) == MASK).all()
    assert "predicts 3 classes" in refusal(import_model, path, classes=["pole", *NAMES])


def test_reduced_labels_that_still_start_with_the_background(import_model, tmp_path):
    directory = networks.segformer(tmp_path / "segformer").source

    def update_json(name, **changes):
        (directory / name).write_text(
            json.dumps(json.loads((directory / name).read_text()) | changes)
        )

    update_json("preprocessor_config.json", do_reduce_labels=True)
    assert len(import_model(directory, classes=None).classes) == 8
    assert "Leave out --key" in refusal(import_model, directory, classes=None, key="logits")
    update_json("config.json", id2label=dict(enumerate(["Unlabeled", *CLASSES[1:]])))
    assert "do_reduce_labels" in refusal(import_model, directory, classes=None)
    update_json("config.json", id2label={index: f"LABEL_{index}" for index in range(8)})
    names = ["background", *CLASSES[1:]]
    assert "do_reduce_labels" in refusal(import_model, directory, classes=names)
    path = directory / "preprocessor_config.json"
    path.write_text(path.read_text().replace("do_reduce_labels", "reduce_labels"))
    assert "sets reduce_labels" in refusal(import_model, directory, classes=names)


@pytest.mark.parametrize("kind", ["layer", "attention"])
def test_hub_kernels_are_replaced_in_the_wrapped_copy(kind, tmp_path):
    import transformers

    directory = networks.segformer(tmp_path).source
    network = transformers.AutoModelForSemanticSegmentation.from_pretrained(directory)
    expected = ulda.wrap(network, normalize="imagenet").predict(SCENE)

    def run_cuda_kernel(self, x):
        raise NotImplementedError("Could not run the kernel on the CPU")

    layer = next(m for m in network.modules() if hasattr(m, "kernel_layer_name"))
    if kind == "layer":
        layer.forward, network._use_kernels = types.MethodType(run_cuda_kernel, layer), True
    else:
        network.config._attn_implementation = "kernels-community/flash-attn"
    model = ulda.wrap(network, normalize="imagenet")
    assert model.config.backbone.startswith("transformers:")
    assert (model.predict(SCENE) == expected).all()
    assert ("forward" in vars(layer)) == (kind == "layer")


def save_unet(directory, channel_count=3):
    import segmentation_models_pytorch as smp

    torch.manual_seed(0)
    sizes = {"encoder_depth": 3, "decoder_channels": (8, 8, 8), "classes": len(CLASSES)}
    network = smp.Unet("resnet18", encoder_weights=None, in_channels=channel_count, **sizes)
    network.segmentation_head[0].weight.data *= 30
    network.eval().save_pretrained(directory)
    return network


@pytest.mark.parametrize(
    "step",
    [
        {"__class_fullname__": "CLAHE"},
        {"__class_fullname__": "ToGray"},
        {"__class_fullname__": "Normalize", "normalization": "min_max"},
        {"__class_fullname__": "LongestMaxSize", "max_size": 32},
    ],
    ids=lambda step: step["__class_fullname__"],
)
def test_an_albumentations_step_that_is_not_followed_is_named(step, import_model, tmp_path):
    save_unet(directory := tmp_path / "unet")
    steps = [{"__class_fullname__": "Resize", "width": 96, "height": 64}]
    steps += [{"__class_fullname__": "Compose", "transforms": [step]}]
    steps += [{"__class_fullname__": "ToTensorV2"}]
    content = json.dumps({"transform": {"transforms": steps}})
    (directory / "albumentations_config_eval.json").write_text(content)
    message = refusal(import_model, directory, classes=CLASSES)
    assert f"has {step['__class_fullname__']}, which" in message


@pytest.mark.parametrize("channel_order", ["bgr", "grey"])
def test_the_input_channels_hold_through_training_and_exports(
    channel_order, import_model, scenes, tiny, tmp_path
):
    import segmentation_models_pytorch as smp

    if channel_order == "bgr":
        x, options = networks.normalised(SCENE[..., ::-1].copy()), {"channel_order": "BGR"}
    else:
        luma = torch.tensor(SCENE / 255 @ [0.299, 0.587, 0.114]).float()
        x, options = (luma[None, None] - 0.449) / 0.226, {}
    save_unet(tmp_path / "unet", x.shape[1])
    model = import_model(tmp_path / "unet", classes=CLASSES, normalize="imagenet", **options)
    job = with_settings(tiny, adapt__check=False)
    adapted = ulda.adapt(model, scenes, method="finetune", out=tmp_path / "adapted", **job)
    student = ulda.distill(model, scenes, student=adapted, out=tmp_path / "student", **job)
    native = ulda.export(student, format="native", out=tmp_path / "native")
    with torch.no_grad():
        expected = smp.from_pretrained(str(native)).eval()(x)[0].argmax(0).numpy()
    assert len(np.unique(expected)) > 1
    for result in (
        ulda.load(student, precision=32),
        ulda.load(ulda.export(student, out=tmp_path / "a.onnx", size="96x64")),
        import_model(native, classes=CLASSES, normalize="imagenet"),
    ):
        assert (result.predict(SCENE) == expected).mean() > 0.999


def test_a_grey_onnx_file_gets_pillows_grey(import_model, tmp_path):
    body = "half = Constant<value_float=0.4>() x = Sub(image, half) out = Conv(x, slopes)"
    path = write_graph(tmp_path / "a.onnx", f"{RGB_MAP} out", body, "1,1,48,64")
    expected = 2 * (np.array(Image.fromarray(FRAME).convert("L")) > 102)
    assert (import_model(path).predict(FRAME) == expected).all() and 0 < expected.mean() < 2
    assert "one grey channel" in refusal(import_model, path, channel_order="bgr")
    assert "rgb, bgr" in refusal(import_model, path, channel_order="gbr")


def create_state(value, prefix=""):
    return {f"{prefix}{name}": torch.full((2,), value) for name in ("body.weight", "head.bias")}


def read_network(tmp_path, content, key=None):
    torch.save(content, path := tmp_path / "last.ckpt")
    return select_network(read_checkpoint(path), "head.bias", key, path)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        (
            {"model": create_state(0), "model_ema": create_state(1, "module.")},
            ("model", "model_ema"),
        ),
        (
            {"state_dict": create_state(0, "student.") | create_state(1, "teacher.")},
            ("student", "teacher"),
        ),
        (create_state(0) | create_state(1, "ema."), (".", "ema")),
        ({"models": [create_state(0), create_state(1)]}, ("0", "1")),
    ],
)
def test_several_networks_in_a_checkpoint_need_a_key(content, names, tmp_path):
    choices = ", ".join(map(repr, names))
    assert choices in refusal(read_network, tmp_path, content)
    assert choices in refusal(read_network, tmp_path, content, "other")
    for value, name in enumerate(names):
        torch.testing.assert_close(read_network(tmp_path, content, name), create_state(value))


def test_bookkeeping_wrappers_and_identical_copies_are_ignored(tmp_path):
    state = {
        "module.body._orig_mod.weight": torch.full((2,), 1),
        "module.head.bias": torch.full((2,), 1),
    }
    content = {
        "state_dict": state,
        "best": create_state(1),
        "hyper_parameters": argparse.Namespace(root=Path("a"), cache=PureWindowsPath("C:/b")),
        "scores": [np.eye(3), np.array(["car"]), np.float16(1), np.bool_(True)],
        "date": datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC),
        "optimizer": {"state": {0: {"step": torch.ones(())}}},
        "version": torch.__version__,
        "history": defaultdict(list, loss=deque([0.5, 0.4], 20), accuracy=[0.9]),
        "rng": [np.random.default_rng(0), np.random.RandomState(0)],
        "options": [range(3), slice(2), frozenset([1]), np.float32, float],
    }
    torch.testing.assert_close(read_network(tmp_path, content), create_state(1))
    assert "argparse.ArgumentParser" in refusal(
        read_network, tmp_path, content | {"parser": argparse.ArgumentParser}
    )


def test_the_step_for_a_legacy_checkpoint_works(import_model, tmp_path, monkeypatch):
    torch.save(create_state(1), path := tmp_path / "a.pth", _use_new_zipfile_serialization=False)
    message = refusal(import_model, path)
    assert "before PyTorch 1.6" in message and "could run code" not in message
    monkeypatch.chdir(tmp_path)
    exec(message[message.index("torch.save(") :], {"torch": torch})
    torch.testing.assert_close(read_checkpoint(tmp_path / "new.pth"), create_state(1))


def test_other_formats_are_named(import_model, tmp_path):
    with zipfile.ZipFile(script := tmp_path / "script.pt", "w") as archive:
        archive.writestr("script/constants.pkl", b"")
    assert "is TorchScript" in refusal(import_model, script)
    assert "is TorchScript" in refusal(import_model, "torchvision:fcn_resnet50", checkpoint=script)
    torch.save({"model": save_unet(tmp_path / "unet").state_dict()}, tmp_path / "unet.pth")
    assert "save_pretrained" in refusal(import_model, tmp_path / "unet.pth")
    program = torch.export.export(Network(F.relu), (torch.zeros(1, 3, 48, 64),))
    torch.export.save(program, path := tmp_path / "a.pt2")
    assert "ulda.wrap(torch.export.load(" in refusal(import_model, path)
    module = torch.export.load(path).module()
    model = ulda.wrap(module, classes=NAMES, normalize="none", size="64x48")
    assert (model.predict(FRAME) == MASK).all()


def test_only_a_repositorys_own_files_are_downloaded(import_model, tmp_path, monkeypatch):
    files = ["config.json", "model.safetensors", "checkpoint-5/model.safetensors", "runs/a.json"]
    downloaded = []

    def download_snapshot(repository, **patterns):
        downloaded.extend(filter_repo_objects(files, **patterns))
        return tmp_path / "unet"

    save_unet(tmp_path / "unet")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    import_model("someone/network", classes=CLASSES)
    assert downloaded == files[:2]


@pytest.mark.parametrize("is_chained", [False, True])
def test_a_hub_failure_keeps_its_cause(is_chained, import_model, monkeypatch):
    def fail(*arguments, **options):
        cause = OSError(f"403 Client Error. (Request ID: {'f' * 400})\n\nCannot access gated repo")
        if is_chained:
            raise FileNotFoundError("An error happened while locating the file.") from cause
        raise cause

    monkeypatch.setattr(huggingface_hub, "snapshot_download", fail)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    for function in (import_model, ulda.load):
        assert "403 Client Error. Cannot access gated repo" in refusal(function, "someone/gated")


def test_a_cuda_provider_that_did_not_load_is_not_reported(import_model, tmp_path, monkeypatch):
    path = write_graph(tmp_path / "a.onnx", f"{RGB_MAP} out", "out = Conv(image, rgb)")
    create_session, requested = onnxruntime.InferenceSession, []

    def fall_back_to_cpu(graph, options, providers):
        requested.extend(providers)
        return create_session(graph, options, providers=["CPUExecutionProvider"])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "InferenceSession", fall_back_to_cpu)
    assert not Session(path, "cuda:1", path).on_gpu
    assert requested[0] == ("CUDAExecutionProvider", {"device_id": 1, "use_tf32": 0})
    runtime = Runtime(torch.device("cuda", 0), "32")
    message = refusal(load_each_head, str(import_model(path)), None, False, runtime)
    assert "could not load its CUDA provider" in message


def test_importable_sources(source, tmp_path, monkeypatch):
    save_unet(unet := tmp_path / "unet")
    repositories = {"someone/unet": unet, "someone/model": source}
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda repo, name: repositories[repo] / name
    )
    importable = [unet, unet / "model.safetensors", "torchvision:fcn_resnet50", "someone/unet"]
    others = [source, ulda.load(source), "someone/model", "someone/missing", tmp_path / "missing"]
    assert all(map(is_importable_source, importable))
    assert not any(map(is_importable_source, others))


def write_colour_classifier(path, dataset, preprocess):
    """An ONNX file that gives each pixel the class with the nearest mean colour."""
    split = dataset.split("train")
    images, masks = map(np.stack, zip(*map(split.read, range(len(split))), strict=True))
    x = preprocess(images / 255)
    centres = np.stack([x[masks == index].mean(0) for index in range(len(CLASSES))]).astype("f")
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 17]> net (float[1,3,h,w] image) => '
        "(float[1,8,h,w] out) { out = Conv(image, weight, bias) }"
    )
    arrays = {"weight": 2 * centres[..., None, None], "bias": -(centres**2).sum(1)}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in arrays.items())
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    ("preprocess", "options"),
    [
        (lambda x: x, {"normalize": "none"}),
        (
            lambda x: (x[..., ::-1] - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
            {"normalize": "imagenet", "channel_order": "bgr"},
        ),
    ],
)
def test_a_clear_normalisation_is_selected(preprocess, options, scenes, tmp_path, capsys):
    dataset, runtime = open_dataset(scenes), Runtime.choose("cpu")
    path = write_colour_classifier(tmp_path / "a.onnx", dataset, preprocess)
    explicit = ulda.import_checkpoint(path, out=tmp_path / "explicit", classes=scenes, **options)
    for _ in range(2):
        selected = import_for_adaptation(path, dataset, tmp_path / "selected", runtime)
        assert ulda.load(selected).config == ulda.load(explicit).config
    assert f"Chose --normalize {options['normalize']}" in capsys.readouterr().err


def test_an_unclear_normalisation_is_refused_with_the_scores(scenes, tmp_path):
    dataset, runtime = open_dataset(scenes), Runtime.choose("cpu")
    path = write_colour_classifier(tmp_path / "a.onnx", dataset, lambda x: 255 * x)
    message = refusal(import_for_adaptation, path, dataset, tmp_path / "a", runtime)
    assert message.count("  --normalize") == 6 and "imagenet --channel-order bgr" in message
    assert not (tmp_path / "a").exists()
    assert import_for_adaptation(path, dataset, tmp_path / "a", runtime, normalize="none").exists()
