"""The capture's logic, on a CPU emulation of CUDA graphs that replays recorded operations."""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import torch
from helpers import same_weights, with_settings
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import ulda
from ulda.runtime.progress import Progress
from ulda.training.capture import CapturedFunction
from ulda.training.trainer import Trainer


class EmulatedGraph(TorchDispatchMode):
    """Like a CUDA graph, it reuses the recorded tensors and runs no Python code again."""

    replay_count = 0

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        outputs = operation(*args, **(kwargs or {}))
        self.calls.append((operation, args, kwargs or {}, outputs))
        return outputs

    @torch.no_grad()
    def replay(self):
        EmulatedGraph.replay_count += 1
        for operation, args, kwargs, outputs in self.calls:
            if operation.is_view or torch.Tag.inplace_view in operation.tags:
                continue
            results = tree_leaves(operation(*args, **kwargs))
            for static, result in zip(tree_leaves(outputs), results, strict=True):
                if isinstance(static, torch.Tensor):
                    static.copy_(result)


@pytest.fixture(autouse=True)
def emulate_cuda(monkeypatch):
    @contextmanager
    def capture(graph, **_):
        with graph:
            yield

    replacements = {
        "CUDAGraph": EmulatedGraph,
        "graph": capture,
        "default_generators": [Mock()],
        "current_device": lambda: 0,
        "get_rng_state": torch.get_rng_state,
        "set_rng_state": torch.set_rng_state,
    }
    replacements |= dict.fromkeys(["stream", "device"], nullcontext)
    names = ["Stream", "current_stream", "get_sync_debug_mode", "set_sync_debug_mode"]
    for name, replacement in (replacements | dict.fromkeys(names, Mock())).items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    EmulatedGraph.replay_count = 0


def test_captured_steps_train_as_eager_ones(source, scenes, tiny, tmp_path, monkeypatch, capsys):
    job = {"method": "noise", "steps": 7, **with_settings(tiny, adapt__dropout=0)}
    eager = ulda.adapt(source, scenes, out=tmp_path / "eager", **job)
    monkeypatch.setattr(Trainer, "_is_captured", True)
    captured = ulda.adapt(source, scenes, out=tmp_path / "captured", **job)
    assert "eager mode" not in capsys.readouterr().err
    assert EmulatedGraph.replay_count == 2 * (2 + 5)  # two graphs, each checked twice
    assert same_weights(eager, captured)


@pytest.mark.parametrize(
    ("compute_scale", "cause"),
    [
        (lambda x: float(x.sum()), "not permitted"),
        (lambda x: sum(x.tolist()), "differs from eager mode"),
    ],
)
def test_a_function_that_cannot_be_replayed_runs_eagerly(compute_scale, cause, capsys):
    function = CapturedFunction(lambda x: x * compute_scale(x), "The network", Progress())
    results = [function(torch.tensor([float(value)])).item() for value in range(1, 6)]
    assert results == [1, 4, 9, 16, 25]
    message = capsys.readouterr().err
    assert message.count("The network runs in eager mode") == 1 and cause in message


def test_the_check_leaves_no_trace_in_the_state():
    total = torch.zeros(1)
    function = CapturedFunction(lambda x: x + 0 * total.add_(x), "It", Progress(), [total])
    for value in range(1, 6):
        function(torch.tensor([float(value)]))
    assert EmulatedGraph.replay_count == 5
    assert total.item() == 15 + 2  # unlike CUDA, the emulation also executes while it captures
