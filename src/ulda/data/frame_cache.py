"""Decoded frames at their working size: on the device, then memory-mapped, then not kept."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ulda.runtime.devices import to_device


class CachedFrame(NamedTuple):
    arrays: tuple[Tensor, ...]
    anchors: np.ndarray
    """(K, 2): the x and y of labelled pixels, with each class equally likely."""
    full_size: np.ndarray
    """The width and height before it was reduced."""


class _FileSpan(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype


class FrameCache:
    """Holds `memory_bytes` on `device`, and `disk_bytes` in an unnamed file in `directory`.

    Nothing is evicted: every epoch visits every frame, so a full cache keeps what it has.
    """

    def __init__(
        self,
        device: torch.device | None = None,
        memory_bytes: int = 0,
        disk_bytes: int = 0,
        directory: Path | None = None,
    ) -> None:
        self.device, self.directory = device, directory
        self.free_memory_bytes, self.free_disk_bytes = memory_bytes, disk_bytes
        if disk_bytes and directory:
            self.free_disk_bytes = min(disk_bytes, shutil.disk_usage(directory).free // 2)
        self.readers: list[object] = []
        """Kept alive, so that no other object gets an identity that is part of a key."""
        self._resident: dict[Hashable, CachedFrame] = {}
        self._mapped: dict[Hashable, tuple[list[_FileSpan], CachedFrame]] = {}
        self._file: IO[bytes] | None = None
        self._file_lock = threading.Lock()

    def load_frame(self, key: Hashable, decode_frame: Callable[[], CachedFrame]) -> CachedFrame:
        """Safe in any thread: it makes no call to the device."""
        if key in self._resident:
            return self._resident[key]
        if key not in self._mapped:
            return decode_frame()
        spans, frame = self._mapped[key]
        return frame._replace(arrays=tuple(map(self._map_span, spans)))

    def store_frame(self, key: Hashable, frame: CachedFrame) -> None:
        """Keep a frame if a limit allows it. Call it from the thread that uses the device."""
        if key in self._resident or key in self._mapped:
            return
        byte_count = sum(array.nbytes for array in frame.arrays)
        if byte_count <= self.free_memory_bytes:
            self.free_memory_bytes -= byte_count
            arrays = tuple(to_device(array, self.device) for array in frame.arrays)
            self._resident[key] = frame._replace(arrays=arrays)
        elif byte_count <= self.free_disk_bytes:
            self.free_disk_bytes -= byte_count
            spans = [self._append_array(array.numpy()) for array in frame.arrays]
            self._mapped[key] = spans, frame._replace(arrays=())

    def _append_array(self, array: np.ndarray) -> _FileSpan:
        if self._file is None:
            self._file = tempfile.TemporaryFile(dir=self.directory)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        with self._file_lock:
            offset = self._file.seek(0, 2)
            self._file.write(array.tobytes())
            self._file.flush()
        return _FileSpan(offset, array.shape, array.dtype)

    def _map_span(self, span: _FileSpan) -> Tensor:
        assert self._file
        if 0 in span.shape:  # a mapping cannot be empty
            return torch.from_numpy(np.empty(span.shape, span.dtype))
        with self._file_lock:  # `memmap` moves the file's position
            return torch.from_numpy(np.memmap(self._file, span.dtype, "c", span.offset, span.shape))
