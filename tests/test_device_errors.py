"""Devices that cannot be used, TF32 settings, and errors that cross processes or libraries."""

import json
import sys

import onnxruntime
import pytest
import torch
from helpers import refusal
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import ulda
from ulda import cli
from ulda.errors import BelowThreshold
from ulda.models.onnx_session import Session
from ulda.runtime.devices import Runtime


@pytest.fixture
def one_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize("error_type", [RuntimeError, AssertionError])
def test_an_initialisation_error_keeps_its_cause(device, error_type, one_gpu, monkeypatch):
    def fail_to_initialise():
        raise error_type("The NVIDIA driver on your system is too old (found version 11040).")

    monkeypatch.setattr(torch.cuda, "_lazy_init", fail_to_initialise)
    message = refusal(Runtime.choose, device, 32)
    assert "driver on your system is too old" in message
    assert "--device cpu" in message


@pytest.mark.parametrize(
    ("capability", "architectures", "is_usable"),
    [
        ((6, 1), ["sm_75", "sm_80", "compute_120"], False),
        ((12, 0), ["sm_80", "sm_90a"], False),
        ((8, 9), ["sm_80", "sm_86", "sm_90"], True),
        ((12, 0), ["sm_90", "compute_90"], True),
        ((9, 0), ["gfx90a"], True),
    ],
)
def test_a_gpu_needs_kernels(capability, architectures, is_usable, one_gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: architectures)
    if is_usable:
        assert Runtime.choose("cuda").device == torch.device("cuda", 0)
    else:
        assert "capability {}.{}".format(*capability) in refusal(Runtime.choose, "cuda")


def test_mps_is_accepted_where_it_is_available(source, scenes, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    assert "Apple GPU" in refusal(Runtime.choose, "mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert Runtime.choose("mps").description() == "mps at precision 32"
    assert "--devices" in refusal(ulda.eval, source, data=scenes, device="mps", devices=2)


@pytest.fixture
def cudnn():
    yield torch.backends.cudnn
    torch.backends.cudnn.allow_tf32 = True


@pytest.mark.parametrize("operator_name", ["conv", "rnn"])
def test_the_callers_fp32_precision_is_restored(operator_name, cudnn):
    getattr(cudnn, operator_name).fp32_precision = "ieee"
    expected = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    with Runtime(torch.device("cuda", 0), "32").applied():
        assert cudnn.conv.fp32_precision == "ieee"
    assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == expected


def test_export_works_after_the_caller_sets_fp32_precision(source, cudnn, tmp_path):
    cudnn.conv.fp32_precision = "ieee"
    assert ulda.export(source, out=tmp_path / "model.onnx", size="96x72").is_file()


def test_below_threshold_crosses_processes_with_its_scores(source, scenes, tmp_path):
    json_path = tmp_path / "scores.json"
    with pytest.raises(BelowThreshold) as caught:
        ulda.eval(source, data=scenes, device="cpu", devices=2, fail_under=99, json=json_path)
    results = json.loads(json_path.read_text())["results"]
    assert [score.miou for score in caught.value.scores] == [row["miou"] for row in results] != []


@pytest.mark.parametrize(
    "error",
    [
        Fail("bfc_arena.cc:376 Failed to allocate memory for requested buffer of size 4096"),
        Fail("Available memory of 0 is smaller than requested bytes of 256"),
        Fail("Non-zero status code returned while running Conv node: std::bad_alloc"),
        Fail("CUBLAS failure 3: the resource allocation failed"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    ],
)
def test_an_allocation_failure_gets_the_memory_message(error, monkeypatch):
    def raise_error(**options):
        raise error

    monkeypatch.setattr(cli, "app", raise_error)
    monkeypatch.setattr(sys, "argv", ["ulda"])
    with pytest.raises(SystemExit, match="Out of memory"):
        cli.main()


def test_an_allocation_failure_while_loading_does_not_blame_the_file(monkeypatch):
    def fail_to_allocate(*arguments, **options):
        raise Fail("Exception during initialization: std::bad_alloc")

    monkeypatch.setattr(onnxruntime, "InferenceSession", fail_to_allocate)
    with pytest.raises(Fail):
        Session(b"", "cpu", "model.onnx")
