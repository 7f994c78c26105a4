"""A float16 export is checked with a GPU's rounding, on a dark frame too."""

import numpy as np
import onnx
import torch
from helpers import refusal
from torch import nn

import ulda
from ulda.exporting.half import halve, simulate_rounding
from ulda.models.onnx_session import Session

IMAGE = np.float32([[0.1, 0.2, 0.3, 0.4]])


def build_cancelling_graph():
    """Adds 1024 and subtracts it again, which in float16 rounds to whole numbers."""
    tail = " ".join(f"x{n + 1} = MatMul(x{n}, eye)" for n in range(9))
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18]> g (float[1, 4] image) => (float[1, 4] x9) '
        f"{{ a = MatMul(image, eye) b = Add(a, offset) x0 = Sub(b, offset) {tail} }}"
    )
    arrays = {"eye": np.eye(4, dtype="f"), "offset": np.float32([1024])}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in arrays.items())
    return model


def run_rounded(model):
    return Session(simulate_rounding(model).SerializeToString(), "cpu", "graph")(IMAGE)


def test_the_simulation_rounds_every_node():
    halve(model := build_cancelling_graph(), [IMAGE], tolerance=np.inf)
    assert not run_rounded(model).any()


def test_the_first_layers_stay_in_float32_where_rounding_needs_it():
    halve(model := build_cancelling_graph(), [IMAGE], tolerance=0.02)
    np.testing.assert_allclose(run_rounded(model), IMAGE, rtol=0.02)
    assert sum(node.output[0].endswith("/half") for node in model.graph.node) >= 9


class Cancelling(nn.Module):
    """Its last steps round to 1/128, which only matters on a dark frame."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Conv2d(3, 3, 1, bias=False) for _ in range(6)))
        for layer in self.layers:
            layer.weight.data = torch.eye(3)[..., None, None]

    def forward(self, x):
        return (self.layers(x) + 8).relu() - 8


def test_an_export_that_is_wrong_on_a_dark_frame_only_is_refused(tmp_path, monkeypatch):
    model = ulda.wrap(Cancelling(), classes="a,b,c", normalize="none")
    options = {"out": tmp_path / "a.onnx", "fp16": True, "size": "64x48"}
    assert "Leave out --fp16" in refusal(ulda.export, model, **options)
    monkeypatch.setattr("ulda.exporting.graph.DARK_GAIN", 1)
    assert ulda.export(model, **options).is_file()
