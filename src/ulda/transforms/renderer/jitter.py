"""Augmentation of a condition's parameters, for training."""

import torch
from torch import Tensor

from ulda.runtime.random_values import convert_to_normal
from ulda.transforms.renderer.parameters import PARAMETERS, build_vector

# name: (probability, min_value, max_value, standard deviation) of an offset for any condition
_SCENE_OFFSETS = {
    "materials": (1, 0, 1, 0),
    "paving": (0.3, 0.5, 1, 0),
    "wires": (0.5, 0.4, 1, 0),
    "ground_exposure": (0, 0, 0, 0.2),
    "red": (0, 0, 0, 0.03),
    "blue": (0, 0, 0, 0.04),
    "blur": (0.4, 0, 0.8, 0),
    "dirt": (0.04, 0.3, 0.8, 0),
    "contrast": (0, 0, 0, 0.2),
    "saturation": (0, 0, 0, 0.15),
    "noise": (0.3, 0, 0.3, 0),
    "compression": (0.5, 0.2, 1, 0),
}
# At night a camera exposes for the lit road alone. These are the largest offsets that it causes.
_NIGHT_OFFSETS = {
    "exposure": -0.4,
    "lamps": 0.4,
    "headlight": 0.4,
    "ground_exposure": 0.7,
    "gain": 0.25,
    "contrast": 0.8,
    "saturation": 0.2,
    "crush": 0.5,
}
JITTERED_PARAMETERS = frozenset({*_SCENE_OFFSETS, "lamp_red", "lamp_blue"})
NIGHT_PARAMETERS = frozenset(_NIGHT_OFFSETS)
_LAMPS = list(PARAMETERS).index("lamps")


class ParameterJitter(torch.nn.Module):
    """Varies each parameter's strength, the materials, the lamps' colour and the camera."""

    UNIFORM_ROWS = 6
    table: Tensor

    def __init__(self) -> None:
        super().__init__()
        rows = [
            *(build_vector(**{k: v[n] for k, v in _SCENE_OFFSETS.items()}) for n in range(4)),
            build_vector(**_NIGHT_OFFSETS),
            build_vector(haze=1),
            build_vector(lamp_red=1),
            build_vector(lamp_blue=1),
            build_vector(red=0.5),
            build_vector(blue=0.4),
        ]
        self.register_buffer("table", torch.stack(rows), persistent=False)

    def sample_scales(self, uniform: Tensor) -> Tensor:
        """Factors (N, P) for the severity, from `uniform` (N, UNIFORM_ROWS, P)."""
        thinning = uniform[:, 5, :1]
        return (0.8 + 0.35 * uniform[:, 0]) * (1 - 0.6 * thinning.pow(4) * self.table[5])

    def forward(self, conditions: Tensor, uniform: Tensor, strength: Tensor) -> Tensor:
        """`strength` (N, 1) scales the offsets. The result is not clamped."""
        probability, low, high, deviation, night_offsets, haze, *colors = self.table
        lamp_red, lamp_blue, red, blue = colors
        _, enabled, amount, normal, night_amount, scalars = uniform.unbind(1)
        _, is_sodium, warmth, is_recolored, clearing = scalars[:, :5, None].unbind(1)
        lamps = conditions[:, _LAMPS, None]
        offsets = (enabled < probability) * low.lerp(high, amount)
        offsets = offsets.addcmul(deviation, convert_to_normal(normal))

        # A street has orange sodium lamps, of warmth near 1, or white ones, near 0.
        warmth = torch.where(is_sodium < 0.5, 0.6 + 0.5 * warmth, 0.9 * warmth - 0.3)
        red_shift = 0.42 * warmth - (conditions * lamp_red).sum(1, keepdim=True)
        blue_shift = -1.4 * warmth * warmth.abs().sqrt() - (conditions * lamp_blue).sum(1, True)
        shifts = red_shift * lamp_red.addcmul(lamps, red) + blue_shift * lamp_blue.addcmul(
            lamps, blue
        )
        offsets = offsets.addcmul(shifts, is_recolored < 0.7)

        at_night = night_amount * night_offsets - conditions.clamp(max=0.5) * haze * (
            0.5 + 0.5 * clearing
        )
        return conditions.addcmul(strength, offsets.addcmul((2.5 * lamps).clamp(max=1), at_night))
