"""Having glibc reuse the memory of large tensors. It cannot be undone, so only the CLI does it."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4


def reuse_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, which then zeroes new pages for the next."""
    tuned = "malloc" in os.environ.get("GLIBC_TUNABLES", "") or any(
        name.startswith(("MALLOC_MMAP", "MALLOC_TRIM")) for name in os.environ
    )
    if platform.libc_ver()[0] == "glibc" and not tuned:
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, 2**30)
