"""Random draws keyed by what they are for, so that resuming a run changes none of them."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def keyed(*key: int | str) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7])


def generator(*key: int | str) -> torch.Generator:
    return torch.Generator().manual_seed(keyed(*key))


def seed_generators(*key: int | str, device: torch.device | None = None) -> None:
    """Seed what samples from PyTorch's global state: initialisation and dropout."""
    torch.default_generator.manual_seed(keyed(*key))
    if device and device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(keyed(*key))
    elif device and device.type == "mps":
        torch.mps.manual_seed(keyed(*key))


@contextmanager
def seeded(*key: int | str, device: torch.device | None = None) -> Iterator[None]:
    """Seed the global generators, then restore them."""
    with torch.random.fork_rng([device] if device and device.type == "cuda" else []):
        seed_generators(*key, device=device)
        yield
