"""One contract for every backbone, and the rearranged convolutions."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import photo, refusal, save
from hypothesis import given, settings
from hypothesis import strategies as st
from random_weights import write_timm

import ulda
from ulda.data.dataset import open_dataset
from ulda.exporting import int8, quantising
from ulda.exporting.operators import unportable
from ulda.exporting.rounding import LARGEST, compensated
from ulda.models.catalogue import pretrained_backbone
from ulda.models.convolutions import conv3x3, resized_conv
from ulda.models.onnx_session import Session
from ulda.models.ops import resize
from ulda.models.timm_backbone import TimmBackbone
from ulda.runtime.progress import Progress

sides = st.integers(1, 30)
quick = settings(max_examples=40, deadline=None, derandomize=True)


def assert_same_function(ours, plain, height, width):
    torch.manual_seed(0)
    inputs = [
        torch.randn(shape, requires_grad=True) for shape in ((2, 3, height, width), (4, 3, 3, 3))
    ]
    results = ours(*inputs), plain(*inputs)
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    weights = torch.randn_like(results[1])
    torch.testing.assert_close(
        *(torch.autograd.grad(r, inputs, weights) for r in results), rtol=1e-3, atol=1e-3
    )


@quick
@given(sides, sides, st.sampled_from([1, 2, 3, 6, 12, 18]))
def test_dilated_conv(height, width, rate):
    assert_same_function(
        lambda x, w: conv3x3(x, w, dilation=rate),
        lambda x, w: F.conv2d(x, w, None, 1, rate, rate),
        height,
        width,
    )


@quick
@given(sides, sides, st.tuples(*[sides | st.integers(129, 200)] * 2))
def test_resized_conv(height, width, size):
    assert_same_function(
        lambda x, w: resized_conv(x, w, size),
        lambda x, w: F.conv2d(resize(x, size), w, padding=1),
        height,
        width,
    )


def test_our_vit_pass_is_timms(weights):
    backbone, images = pretrained_backbone("dinov2-s", weights), torch.randn(2, 3, 70, 70)
    expected = backbone.network.forward_intermediates(
        images, indices=4, norm=True, intermediates_only=True
    )
    torch.testing.assert_close(list(backbone(images, {})[1:]), expected)


def test_a_variant_is_built_from_the_name_given(tmp_path):
    name = "vit_base_patch32_clip_quickgelu_224.openai"
    shared = timm.get_pretrained_cfg(name).hf_hub_id.partition("/")[2]
    write_timm(tmp_path / shared, embed_dim=16, depth=1, num_heads=2)
    network = pretrained_backbone(f"timm:{name}", tmp_path).network
    assert type(network.blocks[0].mlp.act).__name__ == "QuickGELU"


@pytest.mark.parametrize("side", [32, 64])
def test_edits_get_channels_first_from_a_channels_last_network(side):
    sizes = {"depths": (1, 1, 1, 1), "dims": (8, 16, 24, 32)}
    backbone, images, seen = (
        TimmBackbone("mambaout_femto", sizes, [0] * 3, [1] * 3),
        torch.randn(1, 3, side, side),
        [],
    )
    same = backbone(images, {"layer3": lambda f: seen.append(f) or f})
    backbone(images, {"layer1": lambda f: seen.append(f) or f})
    expected = backbone.network.forward_intermediates(images, intermediates_only=True)
    torch.testing.assert_close([*seen, same[-1]], [expected[2], expected[0], expected[3]])


@pytest.mark.parametrize("name", ["dinov2-b", "dinov2-l"])
def test_larger_dinov2_names_find_their_weights(name, weights):
    assert name[-1] == pretrained_backbone(name, weights).name.split("_")[1][0]


@pytest.fixture(scope="module", params=["clip-rn50", "dinov2-l", "timm:resnet18"])
def folder(request, tmp_path_factory, scenes, tiny):
    out = tmp_path_factory.mktemp("backbone")
    ulda.train(scenes, out=out / "source", backbone=request.param, scales="1,0.5", **tiny)
    return ulda.adapt(out / "source", scenes, prompts="fog", out=out / "adapted", **tiny)


@pytest.fixture(scope="module")
def exported(folder):
    return ulda.export(folder, out=folder.parent / "onnx" / "model.onnx")


@pytest.mark.parametrize("size", [(630, 600), (33, 47), (5, 3), (1, 200)])
def test_any_size_in_pytorch_and_onnx(folder, exported, size):
    mask = ulda.load(folder, precision=32).predict(photo(*size))
    assert (mask.shape, mask.dtype) == (size[::-1], np.uint8)
    assert (ulda.load(exported).predict(photo(*size)) == mask).mean() > 0.999


def test_the_export_is_one_file_that_describes_itself(folder, exported):
    assert list(exported.parent.iterdir()) == [exported]
    session = onnxruntime.InferenceSession(exported)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == [c.name for c in ulda.load(folder).classes]
    assert json.loads(metadata["scales"]) == [1, 0.5]
    for batch in (1, 3):
        [logits] = session.run(None, {"image": np.zeros((batch, 3, 50, 61), np.float32)})
        assert logits.shape == (batch, 8, 50, 61)
    assert b"site-packages" not in exported.read_bytes()
    assert "export again" in refusal(ulda.load, exported, scales="1")


def test_eval_and_predict_take_the_export(folder, exported, scenes, tmp_path):
    ours, theirs = ulda.eval([folder, exported], data=scenes, splits="day", precision=32)
    assert theirs.miou == pytest.approx(ours.miou, abs=0.05)
    [mask] = ulda.predict(exported, save(tmp_path / "a.png", photo()), out=tmp_path / "out")
    assert mask.is_file()


def test_mixed_precision_trains_and_predicts(folder, scenes, tiny, tmp_path):
    out = ulda.adapt(
        folder, scenes, prompts="fog", out=tmp_path, steps=1, **tiny | {"precision": "bf16"}
    )
    with torch.no_grad():
        full, half = (ulda.load(out, precision=p).logits(photo()) for p in ("32", "bf16"))
    assert 0 < (full - half).norm() < 0.1 * full.norm()


def test_an_export_that_disagrees_is_not_kept(source, tmp_path, monkeypatch):
    honest = Session.__call__
    monkeypatch.setattr(Session, "__call__", lambda *args: 1.1 * honest(*args))
    assert "was not kept" in refusal(ulda.export, source, out=tmp_path / "a.onnx")
    assert not list(tmp_path.iterdir())


def test_int8_is_close(folder, exported, scenes, tmp_path):
    path = ulda.export(folder, out=tmp_path / "int8.onnx", int8=scenes)
    image = open_dataset(scenes).split("day").read(0)[0]
    exact, rounded = (ulda.load(one).logits(image) for one in (exported, path))
    assert 0 < (exact - rounded).norm() < 0.2 * exact.norm()
    assert list(tmp_path.iterdir()) == [path]
    graph = onnx.load(path).graph
    by_token = any(node.op_type == "DynamicQuantizeLinear" for node in graph.node)
    assert by_token == ulda.load(folder).config.backbone.startswith("dinov2")
    made = {name: node for node in graph.node for name in node.output}
    weights = [made.get(node.input[1]) for node in graph.node if node.op_type == "Conv"]
    assert not any(w and w.input[0] in made for w in weights), "a weight is taken for an activation"
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    exact = [shapes[n.input[1]] for n in graph.node if n.op_type == "Conv" and n.input[1] in shapes]
    assert sum(shape[1] == 3 for shape in exact) >= 2, "the stem is exact at both scales"
    weights = [t for t in graph.initializer if t.data_type == onnx.TensorProto.INT8 and t.dims[1:]]
    assert len(weights) >= 16  # as many as the ViT's blocks have, and the others have more


def test_an_int8_file_that_scores_worse_is_not_kept(adapted, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(quantising, "quantise", lambda exact, path, *_: shutil.copy(exact, path))
    monkeypatch.setattr(int8, "labelled_miou", lambda _, scores=[60, 59, 50, 47]: scores.pop(0))
    message = refusal(ulda.export, adapted, out=tmp_path / "a.onnx", int8=scenes)
    assert "47.0 mIoU against 50.0 on 3 simulated frames" in message
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("portable", [False, True])
def test_one_huge_token_does_not_spoil_the_others(portable, tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        layer (float[1, 50, 32] image) => (float[1, 50, 8] y) { y = MatMul(image, weight) }
    """)
    random = np.random.default_rng(0)
    x, weight = (random.normal(size=shape).astype("f") for shape in ((1, 50, 32), (32, 8)))
    x[0, 0] *= 500
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    onnx.save(model, tmp_path / "exact.onnx")
    quantising.quantise(
        tmp_path / "exact.onnx", tmp_path / "int8.onnx", [{"image": x}], Progress(), portable
    )
    assert portable == (unportable(tmp_path / "int8.onnx") == [])
    [y] = onnxruntime.InferenceSession(tmp_path / "int8.onnx").run(None, {"image": x})
    assert 1e-3 < np.abs(y - x @ weight)[0, 1:].mean() < 0.15


@pytest.mark.parametrize("channels", [20, 150])
def test_rounding_errors_cancel_on_correlated_inputs(channels):
    torch.manual_seed(0)
    x = torch.randn(500, 4) @ torch.randn(4, channels) + 0.1 * torch.randn(500, channels)
    x[:, 3] = 0
    weights = (30 * torch.randn(channels, 40)).clamp(-LARGEST, LARGEST)
    whole = compensated(weights, x.T @ x)
    assert whole.equal(whole.round().clamp(-LARGEST, LARGEST))
    assert (x @ (whole - weights)).norm() < 0.5 * (x @ (weights.round() - weights)).norm()
