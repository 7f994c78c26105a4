"""Random values as a pure function of per-sample keys, computed on the keys' device.

A value depends only on its sample's key, the name of its stream and its index. It is therefore the
same in any batch, in any process and after a resume, and sampling can be traced and captured.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

_MASK = 2**32 - 1
_GOLDEN_RATIO = 0x61C88647
_FRACTION_BITS = 23


def _hash_name(name: str) -> int:
    """32-bit FNV-1a, in plain Python so that `torch.compile` folds it to a constant."""
    state = 0x811C9DC5
    for character in name:
        state = ((state ^ ord(character)) * 0x01000193) & _MASK
    return state


def _mix_bits(x: Tensor) -> Tensor:
    """A bijection of 32-bit values. The multipliers are below 2**31, so int64 never overflows."""
    x = (x ^ (x >> 16)).mul_(0x21F0AAAD).bitwise_and_(_MASK)
    x = x.bitwise_xor_(x >> 15).mul_(0x735A2D97).bitwise_and_(_MASK)
    return x.bitwise_xor_(x >> 15)


def derive_keys(rng_keys: Tensor, stream: str) -> Tensor:
    """Keys for an independent stream. `rng_keys` are non-negative int64 values of any shape."""
    high = rng_keys >> 32
    low = _mix_bits((rng_keys ^ high ^ _hash_name(stream)) & _MASK)
    return low | ((high ^ (low >> 1)) << 32)


def sample_uniform(rng_keys: Tensor, stream: str, shape: Sequence[int] = ()) -> Tensor:
    """float32 values strictly between 0 and 1, of shape (N, *shape) for N keys.

    A call costs about 30 tensor operations whatever its size, so sample many values at once.
    """
    keys = derive_keys(rng_keys, stream)[:, None]
    counters = torch.arange(math.prod(shape), device=keys.device) * _GOLDEN_RATIO
    bits = _mix_bits((counters + (keys >> 32)).bitwise_xor_(keys).bitwise_and_(_MASK))
    fractions = ((bits >> (32 - _FRACTION_BITS)).float() + 0.5) / 2**_FRACTION_BITS
    return fractions.view(len(rng_keys), *shape)


def convert_to_normal(uniform: Tensor) -> Tensor:
    """Standard normal values from those of `sample_uniform`."""
    return (2 * uniform - 1).erfinv_() * math.sqrt(2)


def sample_normal(rng_keys: Tensor, stream: str, shape: Sequence[int] = ()) -> Tensor:
    return convert_to_normal(sample_uniform(rng_keys, stream, shape))


def convert_to_index(uniform: Tensor, count: int | Tensor) -> Tensor:
    """Integers from 0 to `count` - 1, from the values of `sample_uniform`."""
    return (uniform * count).long().clamp(max=count - 1)
