"""What goes wrong in importing and tuning other libraries' networks."""

import json
import shutil
from contextlib import suppress
from unittest.mock import Mock

import huggingface_hub
import networks
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import refusal, stripes, with_settings
from networks import Own, lively, mask_from, normalised
from PIL import Image
from safetensors.torch import load_file, save_file
from test_stored import Creates
from test_training import write_data

import ulda
from ulda.data.dataset import open_dataset
from ulda.data.synthetic import CLASSES, draw_scene, write_scenes
from ulda.evaluation.scoring import score
from ulda.io.images import read_photo

FRAME = np.array(draw_scene(3, (96, 64))[0])
KNOWN = {"classes": CLASSES, "normalize": "imagenet"}


@pytest.fixture(scope="module")
def smp(tmp_path_factory):
    torch.manual_seed(0)
    return networks.smp(tmp_path_factory.mktemp("smp"), "FPN", activation="softmax2d").source


@pytest.fixture(scope="module")
def segformer(tmp_path_factory):
    return networks.segformer(tmp_path_factory.mktemp("segformer")).source


@pytest.fixture
def bring(tmp_path):
    return lambda source, **given: ulda.load(
        ulda.import_checkpoint(source, out=tmp_path / "model", overwrite=True, **given),
        precision=32,
    )


def changed(folder, out, name="config.json", **changes):
    path = shutil.copytree(folder, out) / name
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return out


def test_nothing_is_guessed(smp, segformer, scenes, bring, tmp_path):
    assert "--classes" in refusal(bring, smp, normalize="imagenet")
    assert "--normalize" in refusal(bring, smp, classes=scenes)
    assert "predicts 8 classes, but 7" in refusal(bring, smp, classes=CLASSES[1:], normalize="none")
    assert "Divide" in refusal(bring, smp, classes=scenes, normalize="124,116,104/58,57,57")
    for bad in ("imagenett", "1,2/3", "0,0,0/0,0,0", "nan,0,0/1,1,1"):
        assert "Bad normalisation" in refusal(bring, smp, classes=scenes, normalize=bad)
    config = bring(smp, classes=scenes, normalize="0.1, 0.2, 0.3 / 1,1,2").config
    assert config.normalisation == {"mean": (0.1, 0.2, 0.3), "std": (1, 1, 2)}
    nameless = {str(n): f"LABEL_{n}" for n in range(8)}
    assert "--classes" in refusal(bring, changed(segformer, tmp_path / "a", id2label=nameless))
    (shutil.copytree(segformer, tmp_path / "b") / "preprocessor_config.json").unlink()
    assert "--normalize" in refusal(bring, tmp_path / "b")


def test_recorded_classes_keep_their_order(segformer, bring):
    assert tuple(c.name for c in bring(segformer, classes=CLASSES[::-1]).classes) == CLASSES
    shouted = bring(segformer, classes=", ".join(CLASSES[::-1]).upper())
    assert tuple(c.name.lower() for c in shouted.classes) == CLASSES
    assert bring(segformer, classes=["heaven", *CLASSES[1:]]).classes[0].name == "heaven"
    assert "records 'building' as class 1" in refusal(
        bring, segformer, classes=[*CLASSES[1:], "heaven"]
    )


def test_the_preprocessing_of_smps_hub_models_is_read(smp, bring, tmp_path):
    step = {"__class_fullname__": "Normalize", "mean": [127.5] * 3, "std": [51] * 3}
    steps = {"transform": {"transforms": [step | {"max_pixel_value": 1}]}}
    folder = shutil.copytree(smp, tmp_path / "a")
    (folder / "albumentations_config_eval.json").write_text(json.dumps(steps))
    found = bring(folder, classes=CLASSES).config.normalisation
    assert [*found["mean"], *found["std"]] == pytest.approx([0.5] * 3 + [0.2] * 3)


def test_albumentations_resize_is_not_antialiased(smp, bring, tmp_path):
    def resizing(name, interpolation):
        step = {"__class_fullname__": "Resize", "width": 96, "height": 64}
        steps = {"transform": {"transforms": [step | {"interpolation": interpolation}]}}
        folder = shutil.copytree(smp, tmp_path / name)
        (folder / "albumentations_config_eval.json").write_text(json.dumps(steps))
        return bring(folder, **KNOWN)

    # At a third of the size, a linear resize reads the middle pixel of each nine and no other.
    large = ~FRAME.repeat(3, 0).repeat(3, 1)
    large[1::3, 1::3] = FRAME
    linear = resizing("linear", 1)
    expected = linear.predict(FRAME)
    graphs = (
        ulda.load(ulda.export(linear, out=tmp_path / f"{size}.onnx", size=size))
        for size in (None, "96x64")
    )
    for model in (linear, *graphs):
        assert (model.predict(large)[1::3, 1::3] == expected).mean() > 0.999
    assert (resizing("area", 3).predict(large)[1::3, 1::3] == expected).mean() < 0.9


def test_weights_that_do_not_fit_are_not_made_up(smp, segformer, bring, tmp_path):
    assert "does not load" in refusal(bring, changed(smp, tmp_path / "stale", classes=5), **KNOWN)
    path = shutil.copytree(segformer, tmp_path / "headless") / "model.safetensors"
    tensors = {k: v.clone() for k, v in load_file(path).items() if "classifier" not in k}
    save_file(tensors, path, {"format": "pt"})
    assert "classifier" in refusal(bring, path.parent)


@pytest.mark.parametrize("library", ["smp", "segformer"])
def test_no_code_or_pickle_in_a_folder_is_run(library, request, bring, tmp_path):
    ran, code = tmp_path / "ran", {"AutoConfig": "own.Config", "AutoImageProcessor": "own.Steps"}
    folder = changed(
        request.getfixturevalue(library),
        tmp_path / "a",
        **{"auto_map": code} if library != "smp" else {},
    )
    (folder / "own.py").write_text(f"open({str(ran)!r}, 'w')")
    torch.save({"weight": Creates(ran)}, folder / "pytorch_model.bin")
    assert len(bring(folder, **KNOWN).classes) == 8
    (folder / "model.safetensors").unlink()
    assert "does not load" in refusal(bring, folder, **KNOWN)
    assert not ran.exists()


def test_a_hub_id_and_an_encoder_that_is_not_downloaded(smp, bring, tmp_path, monkeypatch):
    folder = changed(smp, tmp_path / "a", encoder_weights="imagenet")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: folder)
    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    native = ulda.export(bring("someone/network", **KNOWN), format="native", out=tmp_path / "b")
    config = json.loads((native / "config.json").read_text())
    assert (config["encoder_weights"], config["activation"]) == ("imagenet", "softmax2d")


def test_padding_does_not_shift_the_mask(smp, bring):
    model, pixels = bring(smp, **KNOWN), np.array(draw_scene(3, (100, 70))[0])
    padded = F.pad(normalised(pixels), (0, 28, 0, 26))
    expected = model.segmenter.network(padded)[0, :, :70, :100].argmax(0)
    assert (model.predict(pixels) == expected.numpy()).mean() > 0.999


def test_a_torchvision_training_checkpoint_with_an_aux_head(bring, tmp_path):
    from torchvision.models.segmentation import deeplabv3_mobilenet_v3_large

    network = deeplabv3_mobilenet_v3_large(weights_backbone=None, aux_loss=True)
    network.classifier[4] = torch.nn.Conv2d(256, 8, 1)
    state = {f"module.net.{key}": value for key, value in lively(network).state_dict().items()}
    state["module.criterion.weight"] = torch.ones(8)
    torch.save({"model": state, "epoch": 3}, path := tmp_path / "a.pth")
    model = bring("torchvision:deeplabv3_mobilenet_v3_large", checkpoint=path, **KNOWN)
    assert (model.predict(FRAME) == mask_from(network, FRAME)).mean() > 0.999
    assert "does not load" in refusal(bring, "torchvision:fcn_resnet50", checkpoint=path, **KNOWN)
    assert "fcn_resnet50" in refusal(bring, "torchvision:fcn", checkpoint=path, **KNOWN)
    assert "--checkpoint" in refusal(bring, "torchvision:fcn_resnet50", **KNOWN)
    assert "torchvision:NAME" in refusal(bring, path, **KNOWN)


def _enlarged(x):
    return F.interpolate(x, scale_factor=2, mode="bilinear")


@pytest.mark.parametrize(
    ("forward", "example", "normalize"),
    [
        (lambda own, x: _enlarged(own(x)[0]).argmax(1), torch.zeros(2, 3, 64, 96), "imagenet"),
        (
            lambda own, x: own((x.movedim(3, 1) / 255 - networks.MEAN) / networks.STD)[0].movedim(
                1, 3
            ),
            torch.zeros(1, 64, 96, 3, dtype=torch.uint8),
            None,
        ),
    ],
    ids=["labels for a batch of two", "NHWC bytes"],
)
def test_onnx_files_of_one_size(forward, example, normalize, bring, tmp_path):
    path = networks.write_onnx(tmp_path / "a.onnx", forward, example)
    assert "ulda import" in refusal(ulda.load, path)
    model = bring(path, classes=CLASSES, normalize=normalize)
    torch.manual_seed(0)
    expected = mask_from(lively(Own()), FRAME)
    assert (model.predict(FRAME) == expected).mean() > 0.999
    large = model.predict(Image.fromarray(FRAME).resize((288, 192)))
    assert (large[1::3, 1::3] == expected).mean() > 0.85
    if normalize is None:
        assert "takes bytes" in refusal(bring, path, **KNOWN)
    assert "classes" in refusal(
        lambda: bring(path, classes=CLASSES[:2], normalize="none").predict(FRAME)
    )


@pytest.mark.parametrize("activated", [False, True])
def test_one_channel_is_two_classes(activated):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(3, 1, 1, bias=False)
    network = torch.nn.Sequential(conv, torch.nn.Sigmoid()) if activated else conv
    mask = ulda.wrap(network, classes=["a", "b"], normalize="imagenet", precision=32).predict(FRAME)
    assert 0 < mask.mean() < 1
    assert (mask == (conv(normalised(FRAME))[0, 0] > 0).numpy()).all()


def test_wrapping_leaves_the_module_alone_and_knows_libraries(smp):
    import segmentation_models_pytorch

    network = segmentation_models_pytorch.from_pretrained(str(smp)).train()
    assert ulda.wrap(network, **KNOWN).config.backbone == "smp:FPN"
    network.segmentation_head[0] = torch.nn.Conv2d(128, 2, 1)
    assert ulda.wrap(network, classes=["a", "b"], normalize="none").config.backbone == "module:FPN"
    assert network.training and all(p.requires_grad for p in network.parameters())
    assert "--size" in refusal(ulda.wrap, torch.nn.Flatten(), **KNOWN)


def test_a_graph_that_is_exact_at_one_size_only_is_refused(tmp_path):
    kind = networks.smp(tmp_path, "PSPNet", psp_out_channels=8)
    model = ulda.import_checkpoint(kind.source, out=tmp_path / "model", **KNOWN)
    assert "--size" in refusal(ulda.export, model, out=tmp_path / "a.onnx")


@pytest.fixture(scope="module")
def trained(scenes):
    torch.manual_seed(0)
    network, split = Own(), open_dataset(scenes).split("train")
    images, masks = zip(*map(split.read, range(len(split))), strict=True)
    x, y = torch.cat([normalised(one) for one in images]), torch.tensor(np.stack(masks)).long()
    optimizer = torch.optim.Adam(network.parameters(), 0.03)
    for _ in range(80):
        optimizer.zero_grad()
        F.nll_loss(network(x)[0].log(), y[:, ::2, ::2]).backward()
        optimizer.step()
    return network.eval()


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ({"classes": CLASSES[::-1]}, "near chance"),
        ({"classes": [CLASSES[n] for n in (1, 0, *range(2, 8))]}, "is the data's"),
        ({"normalize": "none"}, "with --normalize imagenet"),
    ],
)
def test_a_wrong_order_or_normalisation_stops_adapt(trained, mistake, said, scenes, tiny, tmp_path):
    model = ulda.wrap(trained, **KNOWN | mistake)
    assert said in refusal(ulda.adapt, model, scenes, prompts="fog", out=tmp_path / "a", **tiny)
    assert not (tmp_path / "a").exists()


def test_the_check_does_no_needless_work(trained, tiny, tmp_path, monkeypatch):
    data = write_scenes(tmp_path / "data", train=20, held_out=1, size=(96, 72))
    model = ulda.wrap(trained, **KNOWN | {"normalize": "none"})
    monkeypatch.setattr("ulda.evaluation.sanity.score", scoring := Mock(wraps=score))
    monkeypatch.setattr("ulda.data.checks.IMAGES_READ_BEFORE_TRAINING", 0)
    monkeypatch.setattr("ulda.data.samples.read_photo", reading := Mock(wraps=read_photo))
    refusal(ulda.adapt, model, data, method="finetune", out=tmp_path / "a", **tiny)
    networks = [model.segmenter for model in scoring.call_args.args[0]]
    variants = [(n.normalisation["mean"], n.probed.channel_order) for n in networks]
    assert len(variants) == len(set(variants)) == 6
    assert len({call.args[0] for call in reading.call_args_list}) == 8


def test_the_check_does_not_announce_the_sizes_that_it_only_tries(trained, tiny, tmp_path, capsys):
    data = write_scenes(tmp_path / "data", train=2, held_out=1, size=(400, 300))
    model = ulda.wrap(trained, **KNOWN | {"normalize": "none"})
    with suppress(ulda.UldaError):
        ulda.adapt(model, data, method="finetune", out=tmp_path / "a", **tiny)
    said = capsys.readouterr().err
    assert "Scoring train" in said and "200x150" not in said


def test_two_processes_tune_a_network_with_a_spare_part(trained, scenes, tiny, tmp_path):
    job = {"method": "finetune", **with_settings(tiny, adapt__optimizer="sgd", adapt__lr=0.001)}
    one, two = (
        ulda.adapt(ulda.wrap(trained, **KNOWN), scenes, out=tmp_path / str(n), devices=n, **job)
        for n in (1, 2)
    )
    torch.testing.assert_close(
        *(load_file(at / "model.safetensors") for at in (one, two)), rtol=1e-3, atol=2e-5
    )
    before, after = ulda.eval([ulda.wrap(trained, **KNOWN), two], data=scenes, splits="day")
    assert after.miou > 0.9 * before.miou
    assert "ulda.wrap" in refusal(ulda.adapt, two, scenes, out=tmp_path / "again", **job)
    assert ulda.load(ulda.export(two, out=tmp_path / "a.onnx")).predict(FRAME).shape == (64, 96)


@pytest.mark.parametrize("backbone", ["clip-rn50", "dinov2-s", "timm:resnet18"])
def test_our_backbones_are_tuned_too(backbone, scenes, tiny, tmp_path):
    def backbone_of(folder):
        return {
            k: v for k, v in load_file(folder / "model.safetensors").items() if "heads" not in k
        }

    frozen, whole = (
        ulda.train(scenes, out=tmp_path / tune, backbone=backbone, **with_settings(tiny, tune=tune))
        for tune in ("head", "all")
    )
    options = with_settings(tiny, tune="adapters")
    adapted = ulda.adapt(frozen, scenes, prompts="fog", out=tmp_path / "adapters", **options)
    before, *others = map(backbone_of, (frozen, whole, adapted))
    moved = [{k for k in before if not torch.equal(before[k], other[k])} for other in others]
    assert all(other.keys() == before.keys() for other in others)
    assert any(k.endswith("bias") for k in moved[0])
    assert moved[1] and all(before[k].ndim > 1 for k in moved[1])
    assert "own network" in refusal(ulda.export, adapted, format="native", out=tmp_path / "a")


def test_a_wrapped_transformers_network_keeps_its_classes_and_state_dict(segformer, tmp_path):
    import transformers

    network = transformers.AutoModelForSemanticSegmentation.from_pretrained(segformer)
    model = ulda.wrap(network, classes=CLASSES[::-1], normalize="imagenet")
    assert tuple(c.name for c in model.classes) == CLASSES
    state = torch.load(ulda.export(model, format="native", out=tmp_path) / "model.pth")
    torch.testing.assert_close(state, dict(network.state_dict()))


def test_the_users_options_reach_the_native_processor(segformer, bring, tmp_path):
    model = bring(segformer, normalize="none", size="96x32")
    native = ulda.export(model, format="native", out=tmp_path / "native")
    steps = json.loads((native / "preprocessor_config.json").read_text())
    assert (steps["size"], steps["image_std"]) == ({"height": 32, "width": 96}, [1, 1, 1])


class Bright(torch.nn.Module):
    """Class 1 wherever the image is bright, by way of `steps`."""

    def __init__(self, steps=lambda x: x):
        super().__init__()
        self.steps, self.conv = steps, torch.nn.Conv2d(3, 2, 1, bias=False)
        self.conv.weight.data = torch.tensor([[0.0] * 3, [99] * 3])[..., None, None]
        self.count = torch.nn.Parameter(torch.tensor(3), requires_grad=False)

    def forward(self, x):
        return self.steps(self.conv(x.sub_(0.002)))


def only_48x32(x):
    assert x.shape[2:] == (32, 48)
    return x


ODD_NETWORKS = {
    "drops a remainder": Bright(lambda x: F.interpolate(F.avg_pool2d(x, 32), scale_factor=32)),
    "needs large images": Bright(lambda x: x + 0 * F.avg_pool2d(x, 100).sum()),
    "reshapes with view": Bright(lambda x: x.view(len(x), -1).view(x.shape)),
}


@pytest.mark.parametrize("name", [*ODD_NETWORKS, "traced"])
def test_odd_modules_give_the_right_mask(name):
    network = ODD_NETWORKS.get(name) or torch.fx.symbolic_trace(Bright())
    model, pixels = ulda.wrap(network, classes="a,b", normalize="none"), np.zeros((95, 50, 3), "u1")
    pixels[64:] = 255
    assert (model.predict(pixels) == pixels[..., 0] // 255).all()


def test_a_perfect_network_of_one_size_is_adapted_though_a_class_is_rare(tiny, tmp_path):
    masks = [stripes(0, int(n == 0), width=48) for n in range(40)]
    data, names = write_data(tmp_path / "data", masks), ["class 0", "class 1"]
    assert "--size" in refusal(ulda.wrap, Bright(only_48x32), classes=names, normalize="none")
    model = ulda.wrap(Bright(only_48x32), classes=names, normalize="none", size=(48, 32))
    out = ulda.adapt(
        model, data, method="finetune", out=tmp_path / "a", **with_settings(tiny, crop=32)
    )
    assert not load_file(out / "model.safetensors")["networks.0.conv.weight"].equal(
        Bright().conv.weight
    )
