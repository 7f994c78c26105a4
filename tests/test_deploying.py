"""Files for deployment: one size, labels, half precision; their speed; and running them lightly."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import Page, photo, refusal, save, write_video
from PIL import Image
from typer.testing import CliRunner

import ulda
from ulda import cli
from ulda.data.batch import to_tensor
from ulda.data.synthetic import draw_scene
from ulda.evaluation.caveats import trained_on_renderer
from ulda.exporting import graph
from ulda.exporting.folding import fold_resized_weights
from ulda.exporting.half import halve
from ulda.exporting.operators import unportable
from ulda.inference import arrays, decisions
from ulda.models.onnx_session import Session
from ulda.models.ops import resize_antialiased

FRAME = np.array(draw_scene(5, (96, 72))[0])
IMAGE = np.ascontiguousarray(to_tensor(FRAME[None]))
HEADER = '<ir_version: 9, opset_import: ["": 18]>'


@pytest.fixture(scope="module")
def export(student, tmp_path_factory):
    """Exports the student at 96x72. It is traced once, since that takes most of the time."""
    traced, folder, trace = [], tmp_path_factory.mktemp("deployed"), graph._graph

    def once(*args):
        traced[:] = traced or [trace(*args).SerializeToString()]
        return onnx.load_from_string(traced[0])

    def run(name, **options):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(graph, "_graph", once)
            return ulda.export(student, out=folder / name, size="96x72", **options)

    return run


@pytest.fixture(scope="module")
def files(export):
    return {
        "logits": export("logits.onnx"),
        "labels": export("labels.onnx", output="labels"),
        "half": export("half.onnx", fp16=True),
    }


def parsed(text, **weights):
    model = onnx.parser.parse_model(HEADER + text)
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model


def output_of(model, image):
    return Session(model.SerializeToString(), "cpu", "the graph")(image)


def test_labels_are_the_argmax_of_the_logits(files, student):
    session = onnxruntime.InferenceSession(files["labels"])
    [labels] = session.run(["labels"], {"image": np.repeat(IMAGE, 2, 0)})
    assert (labels.shape, labels.dtype) == ((2, 72, 96), np.int32)
    assert (labels[1] == ulda.load(student, precision=32).predict(FRAME)).mean() > 0.999
    model = ulda.load(files["labels"])
    assert (model.predict(FRAME) == labels[0]).all()
    assert (model.predict(FRAME.repeat(2, 0).repeat(2, 1))[::2, ::2] == labels[0]).mean() > 0.9
    assert "without --output labels" in refusal(model.logits, FRAME)


def test_half_precision_halves_the_file_and_keeps_its_ends(files):
    assert files["half"].stat().st_size < 0.6 * files["logits"].stat().st_size
    onnx.checker.check_model(files["half"], full_check=True)
    exact, half = (
        onnxruntime.InferenceSession(files[kind]).run(None, {"image": IMAGE})[0]
        for kind in ("logits", "half")
    )
    assert half.dtype == np.float32
    assert 0 < abs(half - exact).max() < 0.02 * abs(exact).max()


def test_what_would_overflow_stays_in_float32():
    model = parsed(
        """g (float[1, 4] image) => (float[1, 4] y) {
            small = MatMul(image, factor)  large = Mul(small, small)  y = Sqrt(large)
        }""",
        factor=1000.1 * np.eye(4, dtype="f"),
    )
    halve(model, [image := np.ones((1, 4), "f")], 0.02)
    types = {
        v.name: v.type.tensor_type.elem_type
        for v in onnx.shape_inference.infer_shapes(model).graph.value_info
    }
    assert (types["small/half"], types["large"]) == (
        onnx.TensorProto.FLOAT16,
        onnx.TensorProto.FLOAT,
    )
    np.testing.assert_allclose(output_of(model, image), 1000, rtol=1e-3)


def test_resized_weights_are_folded(tmp_path):
    model = parsed(
        """g (float[1, 1, 4, 4] image) => (float[1, 1, 4, 4] y) <float[1, 1, 4, 4] positions> {
            positions = Resize<mode = "cubic">(grid, , scales)  y = Add(image, positions)
        }""",
        grid=np.arange(4, dtype="f").reshape(1, 1, 2, 2),
        scales=np.float32([1, 1, 2, 2]),
    )
    expected = output_of(model, image := np.ones((1, 1, 4, 4), "f"))
    onnx.save(model, tmp_path / "a.onnx")
    assert unportable(tmp_path / "a.onnx") == ["cubic Resize"]
    fold_resized_weights(model)
    assert [node.op_type for node in model.graph.node] == ["Add"]
    assert (output_of(model, image) == expected).all()


@pytest.mark.parametrize("kind", ["logits", "labels", "half"])
def test_openvino_runs_a_graph_of_one_size(kind, files, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino.tools.ovc", None)  # importing it sends telemetry
    from openvino import Core

    assert unportable(files[kind]) == []
    compiled = Core().compile_model(files[kind], "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    found = compiled(IMAGE)[0][0]
    labels = found if kind == "labels" else found.argmax(0)
    assert (labels == ulda.load(files["logits"]).predict(FRAME)).mean() > 0.98


def test_a_file_of_labels_is_stressed_and_surveyed(files, student, scenes, tmp_path):
    models, report = [files["labels"], ulda.load(student, precision=32)], tmp_path / "a.html"
    exported, folder = ulda.stress(models, data=scenes, simulation=student, severity=1)[:2]
    assert exported.miou == pytest.approx(folder.miou, abs=0.1) and exported.flattered
    frames = scenes.parent / "night/images"
    found = ulda.eval(models, unlabelled=frames, report=report, json=tmp_path / "a.json")
    assert found.disagreement.value < 0.1 and "gives only labels" in Page(report).text
    assert [one.confidence is None for one in found.results] == [True, False]
    assert "without --output labels" in refusal(ulda.eval, files["labels"], unlabelled=frames)


def test_a_file_keeps_its_lineage_but_no_run(files):
    config = ulda.load(files["labels"]).config
    assert trained_on_renderer(config.model_copy(update={"method": "finetune"}))
    assert config.source["method"] == "ulda-plus"
    assert not config.run and "data_digest" not in config.model_dump_json()


def test_int8_of_one_size_with_labels(export, files, scenes):
    path = export("int8.onnx", int8=scenes, output="labels")
    assert path.stat().st_size < 0.5 * files["labels"].stat().st_size
    assert unportable(path) == []
    assert (
        ulda.load(path).predict(FRAME) == ulda.load(files["labels"]).predict(FRAME)
    ).mean() > 0.8


def test_a_graph_of_another_size_still_works_at_the_working_size(source, tmp_path):
    path, large = tmp_path / "a.onnx", np.array(Image.fromarray(FRAME).resize((288, 216)))
    fixed = ulda.load(ulda.export(source, out=path, size="288x216"))
    assert fixed.session.input.shape[1:] == [3, 216, 288]
    assert (fixed.predict(large) == ulda.load(source, precision=32).predict(large)).mean() > 0.999
    assert unportable(path) == []


def test_predict_takes_a_bit_depth(files, tmp_path):
    model, grey = ulda.load(files["labels"]), FRAME[..., 0]
    deep = save(tmp_path / "a.png", (grey / 255 * 4095).round().astype(np.uint16))
    shallow = save(tmp_path / "b.png", grey)
    assert (model.predict(deep, bit_depth=12) == model.predict(shallow)).mean() > 0.99


def test_wrong_labels_are_not_kept(export, files, monkeypatch):
    honest = Session.__call__
    monkeypatch.setattr(Session, "__call__", lambda *args: (honest(*args) + 1) % 8)
    assert "its labels differ" in refusal(export, "wrong.onnx", output="labels")
    assert not files["labels"].with_name("wrong.onnx").exists()


def test_options_that_do_not_go_together(export, scenes):
    assert "Give one of them" in refusal(export, "a.onnx", fp16=True, int8=scenes)
    assert "--format native" in refusal(export, "folder")
    assert "logits, labels" in refusal(export, "a.onnx", output="mask")
    assert "--fp16 are for ONNX" in refusal(export, "native", format="native", fp16=True)


@pytest.mark.parametrize("size", [(9, 13), (31, 50), (20, 7)])
def test_numpy_resizes_as_pytorch_does(size):
    logits = torch.randn(1, 5, 20, 27, generator=torch.Generator().manual_seed(0))
    assert (arrays.argmax(logits[0].numpy(), size) == decisions.argmax(logits, size).numpy()).all()
    pixels = photo(27, 20)
    for as_bytes, limit in ((False, 1e-5), (True, 1.01 / 255)):
        expected = resize_antialiased(to_tensor(pixels[None]), size, as_bytes)
        np.testing.assert_allclose(arrays.graph_input(pixels, size, as_bytes), expected, atol=limit)


def test_predicting_from_a_file_loads_no_pytorch_and_keeps_the_order(files, tmp_path):
    frames = [np.array(draw_scene(seed, (96, 72))[0]) for seed in range(5)]
    save(tmp_path / "a.png", FRAME)
    write_video(tmp_path / "b.mkv", range(5), frames=frames, codec="ffv1", pix_fmt="bgr0")
    code = """import sys; from ulda.cli import app
app(["predict", sys.argv[1], "a.png", "b.mkv", "--out", "out"], standalone_mode=False)
assert not {"torch", "timm"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code, files["logits"]], cwd=tmp_path, check=True)
    model = ulda.load(files["logits"])
    for index, frame in enumerate(frames):
        found = np.array(Image.open(tmp_path / f"out/masks/b/{index:06}.png"))
        assert (found == model.predict(frame)).all()


def test_bench_times_each_model_in_a_process_of_its_own(files, tmp_path):
    words = ["bench", str(files["labels"]), "--seconds=0", f"--json={tmp_path / 'a.json'}"]
    assert "96x72" in CliRunner().invoke(cli.app, words, catch_exceptions=False).output
    [result] = json.loads((tmp_path / "a.json").read_text())["results"]
    assert (result["model"], result["size"]) == (str(files["labels"]), [96, 72])
    assert 0 < result["ms"] <= result["ms_p95"]
    [here] = ulda.bench(ulda.load(files["labels"]), size="64x48", seconds=0)
    assert here.size == (64, 48)
    assert 10 < result["peak_mb"] < here.peak_mb / 2, "this process holds PyTorch too"
    assert "--overwrite" in refusal(ulda.bench, files["labels"], json=tmp_path / "a.json")
    assert "none.onnx does not exist" in refusal(ulda.bench, tmp_path / "none.onnx")
    assert "--seconds is -1" in refusal(ulda.bench, files["labels"], seconds=-1)
