"""Attention in bfloat16, on the processors where PyTorch's fused kernel is slow."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ulda.runtime.devices import Runtime

_PLAIN = {"attn_mask": None, "dropout_p": 0, "is_causal": False}


class UnfusedAttention(TorchFunctionMode):
    """Within it, attention with no mask is two matrix products for each head in turn."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention and _is_plain(args, kwargs):
            return _by_head(*args)
        return func(*args, **kwargs)


def _is_plain(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return (
        len(args) == 3
        and all(x.ndim == 4 and x.shape[1] == args[0].shape[1] for x in args)
        and all(name in _PLAIN and value == _PLAIN[name] for name, value in kwargs.items())
    )


def _by_head(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """All the heads' scores at once would take over a gigabyte on a large tile."""
    query = query * query.shape[3] ** -0.5
    key = key - key.mean(2, keepdim=True)  # the same softmax, from scores that round less
    heads = zip(query.unbind(1), key.unbind(1), value.unbind(1), strict=True)
    return torch.stack([(q @ k.mT).softmax(-1) @ v for q, k, v in heads], 2).transpose(1, 2)


def fastest_attention(runtime: Runtime) -> AbstractContextManager[Any]:
    """With AVX-512's bfloat16 and no AMX, as on Zen 5, the fused kernel is 2.5 times slower."""
    slow = torch.cpu._is_avx512_bf16_supported() and not torch.cpu._is_amx_tile_supported()
    applies = slow and runtime.device.type == "cpu" and runtime.precision == "bf16"
    return UnfusedAttention() if applies else nullcontext()
