"""ONNX Runtime sessions."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ulda.errors import UldaError, gist, import_extra, reraise_out_of_memory

MOST_BYTES = 2**31 - 2**24
"""Of the weights in one file, which is one protobuf message."""
_CUDA = "CUDAExecutionProvider"
_TYPES = {"float": "float32", "double": "float64"}


def has_cuda() -> bool:
    return _CUDA in import_extra("onnxruntime", "export").get_available_providers()


def _threads() -> int:
    """0 leaves it to ONNX Runtime, which takes every core, even those denied to the process."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return allowed if allowed < (os.cpu_count() or 0) else 0


class Session:
    """On a GPU where `device` is one and ONNX Runtime can use it, and otherwise on the CPU."""

    def __init__(
        self, graph: Path | bytes, device: str, name: object, spinning: bool = True
    ) -> None:
        """Threads that are `spinning` start sooner, but keep other work off their cores."""
        ort = import_extra("onnxruntime", "export")
        providers: list[object] = ["CPUExecutionProvider"]
        kind, _, index = device.partition(":")
        if kind == "cuda" and has_cuda():  # a float32 graph runs in float32, as in PyTorch
            providers.insert(0, (_CUDA, {"device_id": int(index or 0), "use_tf32": 0}))
        options = ort.SessionOptions()
        options.intra_op_num_threads = _threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(spinning)))
        options.log_severity_level = 4
        try:
            self._session = ort.InferenceSession(graph, options, providers=providers)
            self.input, self.output = self._session.get_inputs()[0], self._session.get_outputs()[0]
        except Exception as error:  # ONNX Runtime's errors share no base class
            reraise_out_of_memory(error)
            raise UldaError(
                f"{name} is damaged or not an ONNX file that ONNX Runtime {ort.__version__} can "
                f"load ({gist(error)}). Export it again."
            ) from error
        # A provider that is listed but cannot load its libraries falls back to the CPU.
        self.on_gpu = _CUDA in self._session.get_providers()
        self._session.disable_fallback()  # or it could still move to the CPU after an error
        self.output_names = [output.name for output in self._session.get_outputs()]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        kind = self.input.type.removeprefix("tensor(").removesuffix(")")
        self.dtype = np.dtype(_TYPES.get(kind, kind))

    def run(self, x: np.ndarray, output_names: list[str]) -> list[Any]:
        """Those outputs, for an input that is cast to the graph's type."""
        feed = {self.input.name: np.ascontiguousarray(x, self.dtype)}
        return self._session.run(output_names, feed)

    def __call__(self, x: np.ndarray) -> Any:
        """The first output."""
        return self.run(x, [self.output.name])[0]
