"""Frames of another size than training's, mosaics, tiles, and the same in exported graphs."""

import json
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import ROOT, cut_crop, photo, refusal, with_settings
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from test_training import write_data

import ulda
from ulda.data.crops import Crops
from ulda.data.dataset import open_dataset
from ulda.data.synthetic import draw_scene, write_scenes
from ulda.exporting import graph
from ulda.inference import decisions
from ulda.inference import model as inference
from ulda.models.ops import resize_antialiased, resize_portably

FRAME = draw_scene(5, (96, 72))[0]
quick = settings(max_examples=25, deadline=None, derandomize=True)


def enlarged(times):
    return np.array(FRAME.resize((round(96 * times), round(72 * times)), Image.Resampling.BICUBIC))


def seen_sizes(model, pixels):
    """The heights and widths that reach the real network."""
    sizes = []
    with model.segmenter.backbone.register_forward_pre_hook(
        lambda _, inputs: sizes.append(tuple(inputs[0].shape[2:]))
    ):
        assert model.predict(pixels).shape == pixels.shape[:2]
    return sizes


@pytest.fixture(scope="module")
def vit(scenes, tiny, tmp_path_factory):
    options = with_settings(tiny, train__steps=10) | {"recipe": "standard"}
    return ulda.train(scenes, out=tmp_path_factory.mktemp("vit"), backbone="dinov2-s", **options)


@pytest.fixture(scope="module")
def exported(source, tmp_path_factory):
    return ulda.export(source, out=tmp_path_factory.mktemp("onnx") / "a.onnx")


def edited(folder, out, **changes):
    path = shutil.copytree(folder, out) / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return out


@pytest.mark.parametrize("stored", [False, True])
def test_a_frame_of_any_size_is_seen_as_in_training(vit, stored, capsys):
    model = ulda.load(
        ROOT / "tests/fixtures/format-1/vit" if stored else vit, scales=1, precision=32
    )
    for times in (0.5, 1, 4, 11):
        assert seen_sizes(model, enlarged(times)) == [(72, 96)]
    assert seen_sizes(model, enlarged(1.1)) == [(79, 106)]
    small, large = model.predict(FRAME), model.predict(enlarged(3))
    assert (large[1::3, 1::3] == small).mean() > 0.9
    assert capsys.readouterr().err.count("camera frame") == 1


def test_a_mosaic_keeps_its_scale_and_gets_no_closer_look(vit, capsys):
    assert seen_sizes(ulda.load(vit), enlarged(4)) == [(90, 120), (72, 96)]
    assert seen_sizes(ulda.load(vit, mosaic=True), enlarged(4)) == [(288, 384)]
    assert seen_sizes(ulda.load(vit, mosaic=True, scales="1,1.5"), enlarged(2)) == [
        (216, 288),
        (144, 192),
    ]
    assert len(seen_sizes(ulda.load(vit, mosaic=True), enlarged(15))) == 4
    assert "in tiles. It is taken for a mosaic" in capsys.readouterr().err


def test_every_tile_is_resized_as_the_whole_image_is(vit, tmp_path):
    folder = edited(vit, tmp_path / "a", scale=0.5, least_side=300, tile=256, scales=[1])
    sizes = seen_sizes(ulda.load(folder), photo(1200, 600))
    # At 600x300, three by two parts, with a margin of 16 on their inner sides.
    assert sizes == [(166, 216), (166, 232), (166, 216)] * 2


@quick
@given(st.integers(1, 900), st.integers(1, 900))
def test_tiles_are_small_and_cover_the_image(source, width, height):
    class BrightestChannel(inference.Model):
        def coarse_logits(self, pixels, size, shared, edits):
            assert pixels[..., 0].size <= 256**2
            return torch.tensor(pixels).permute(2, 0, 1)[None] - torch.arange(3)[:, None, None] / 4

    real = ulda.load(source, mosaic=True)
    model = BrightestChannel("", real.config.model_copy(update={"tile": 256}), real.progress)
    assert (model.predict(photo(width, height)) == photo(width, height).argmax(2)).all()


def test_few_classes_at_a_time_give_the_same_mask(source, monkeypatch):
    model = ulda.load(source, precision=32)
    whole = model.predict(enlarged(2))
    monkeypatch.setattr(decisions, "MOST_LOGITS", 8 * 3 * whole.size)
    assert (model.predict(enlarged(2)) == whole).mean() > 0.9999


@quick
@given(st.integers(1, 200), st.integers(1, 60))
def test_a_graphs_antialiasing_is_pytorchs(length, count):
    x = torch.rand(1, 2, length, 3, generator=torch.Generator().manual_seed(0))
    size, x = (count, 5), (255 * x).round() / 255
    torch.testing.assert_close(resize_portably(x, size), resize_antialiased(x, size))
    ours, theirs = (way(x, size, True) for way in (resize_portably, resize_antialiased))
    assert (ours != theirs).float().mean() < 0.01


def test_the_graph_sizes_frames_itself_with_no_antialiased_resize(source, exported):
    nodes = onnx.load(exported).graph.node
    assert not any(a.name == "antialias" and a.i for node in nodes for a in node.attribute)
    session, model = onnxruntime.InferenceSession(exported), ulda.load(source, precision=32)
    for pixels in map(enlarged, (0.6, 1, 5.3)):
        image = pixels.transpose(2, 0, 1)[None] / np.float32(255)
        [logits] = session.run(None, {"image": image})
        np.testing.assert_allclose(logits, model.logits(pixels), atol=2e-3 * abs(logits).max())
    assert "again with --mosaic" in refusal(ulda.load, exported, mosaic=True)


def test_a_stored_graph_gets_the_default_too():
    stored = ROOT / "tests/fixtures/format-2"
    folder, file = (ulda.load(stored / n, head="fog", precision=32) for n in ("heads", "fog.onnx"))
    for times in (1, 4):
        assert (file.predict(enlarged(times)) == folder.predict(enlarged(times))).mean() > 0.97
    folder, file = (
        ulda.load(stored / n, head="fog", precision=32, mosaic=True) for n in ("heads", "fog.onnx")
    )
    assert (file.predict(enlarged(4)) == folder.predict(enlarged(4))).mean() > 0.999


def test_an_export_for_one_size(source, tmp_path):
    path = ulda.export(source, out=tmp_path / "a.onnx", size="96x72")
    assert onnxruntime.InferenceSession(path).get_inputs()[0].shape[1:] == [3, 72, 96]
    fixed, model = ulda.load(path), ulda.load(source, precision=32)
    assert (fixed.predict(FRAME) == model.predict(FRAME)).mean() > 0.999
    assert (fixed.predict(enlarged(3)) == model.predict(enlarged(3))).mean() > 0.95
    assert "640x360" in refusal(ulda.export, source, out=tmp_path / "b.onnx", size="big")


def test_an_export_whose_input_became_float16(exported, tmp_path):
    model = onnx.load(exported)
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    model.graph.input[0].name = "half"
    model.graph.node.insert(0, onnx.helper.make_node("Cast", ["half"], ["image"], to=1))
    onnx.save(model, tmp_path / "a.onnx")
    masks = [ulda.load(path).predict(FRAME) for path in (exported, tmp_path / "a.onnx")]
    assert np.equal(*masks).mean() > 0.99


def test_weights_over_the_limit_of_one_file_are_refused(source, tmp_path, monkeypatch):
    monkeypatch.setattr(graph, "MOST_BYTES", 1000)
    assert "2 GB" in refusal(ulda.export, source, out=tmp_path / "a.onnx")


def test_large_frames_are_trained_and_predicted_smaller(tiny, tmp_path):
    data = write_scenes(tmp_path / "data", train=1, held_out=1, size=(1280, 1024))
    model = ulda.load(ulda.train(data, out=tmp_path / "out", **tiny))
    assert (model.config.scale, model.config.scales) == (0.5, (1,))
    for side in (2000, 700, 300):
        assert seen_sizes(model, photo(side, side)) == [(512, 512)]
    mosaic = ulda.load(tmp_path / "out", mosaic=True)
    sizes = [seen_sizes(mosaic, photo(side, side))[0][0] for side in (1600, 700, 300)]
    assert sizes == [800, 512, 300]


def test_adapting_on_sharper_frames_keeps_the_working_size(source, tiny, tmp_path):
    data = write_scenes(tmp_path / "data", train=2, held_out=1, size=(384, 288))
    config = ulda.load(
        ulda.adapt(source, data, method="finetune", out=tmp_path / "a", **tiny)
    ).config
    assert (config.scale, config.least_side) == (0.25, 72)


def test_training_sees_frames_of_mixed_sizes_at_one(tmp_path):
    masks = [np.kron(np.eye(2, dtype=np.uint8), np.ones((n, n), np.uint8)) for n in (20, 160)]
    crops = Crops(
        open_dataset(write_data(tmp_path, masks)).split("train"), 0, (40, 40), side=40, flip=False
    )
    assert all((cut_crop(crops, number)[1] == masks[0]).all() for number in range(2))
