"""Prompt-driven instance normalisation (PIN) and the Text-Driven Rectifier (TDR)."""

import torch
from torch import Tensor, nn

EPSILON = 1e-5


def statistics(f: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and standard deviation for each image and channel, each of shape (N, C)."""
    f = f.float()
    mean = f.mean((2, 3), keepdim=True)
    variance = (f - mean).square().sum((2, 3)) / (f.shape[2] * f.shape[3] - 1)
    return mean.flatten(1), (variance + EPSILON).sqrt()


def _affine(f: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return torch.addcmul(shift[..., None, None], f, scale[..., None, None]).contiguous(
        memory_format=torch.channels_last
    )


def restyled(
    f: Tensor, mu: Tensor, sigma: Tensor, own: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """sigma * (f - mean(f)) / std(f) + mu. `own` is `statistics(f)`, if already known."""
    mean, std = own or statistics(f)
    scale = sigma / std
    return _affine(f, scale, mu - scale * mean)


def pin(f: Tensor, mu: Tensor, sigma: Tensor, own: tuple[Tensor, Tensor] | None = None) -> Tensor:
    return restyled(f, mu, sigma, own).relu_()


def rectified(g: Tensor, mu: Tensor, sigma: Tensor) -> Tensor:
    """g + sigma * (g - mean(g)) / std(g) + mu."""
    mean, std = statistics(g)
    scale = sigma / std
    return _affine(g, 1 + scale, mu - scale * mean)


class Rectifier(nn.Module):
    """From a prompt's embedding to the arguments of `rectified`: beta * mu~, beta * sigma~."""

    def __init__(self, text_width: int, channels: int) -> None:
        super().__init__()
        self.to_mu, self.to_sigma = (
            nn.Sequential(nn.Linear(text_width, channels), nn.ReLU(), nn.Linear(channels, channels))
            for _ in range(2)
        )
        self.beta = nn.Parameter(torch.full((channels,), 0.01))

    def forward(self, text: Tensor) -> tuple[Tensor, Tensor]:
        return self.beta * self.to_mu(text), self.beta * self.to_sigma(text).clamp(min=0)
