"""The optimisers that settings can name."""

from typing import Any

import torch

MOMENTUM = 0.9


def make_optimizer(
    name: str,
    groups: list[dict[str, Any]],
    weight_decay: float,
    betas: tuple[float, float] = (0.9, 0.999),
) -> torch.optim.Optimizer:
    if name == "sgd":
        # Fused, it leaves its momentum unset if float16's loss scaling skips the first step.
        fused = groups[0]["params"][0].is_cpu or None
        return torch.optim.SGD(groups, momentum=MOMENTUM, weight_decay=weight_decay, fused=fused)
    return torch.optim.AdamW(groups, betas=betas, weight_decay=weight_decay, fused=True)
