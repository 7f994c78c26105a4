"""The renderer's parameters. With all of them 0, it returns its input."""

from typing import NamedTuple

import torch
from torch import Tensor


class Parameter(NamedTuple):
    min_value: float = 0
    max_value: float = 1
    is_appearance: bool = False
    """Whether it sets how an effect appears, such as its colour. Severity does not scale those."""


_AMOUNT, _SIGNED = Parameter(), Parameter(-1, 1)
_CAST, _COLOR = Parameter(-1.5, 1), Parameter(-1.5, 1, is_appearance=True)

PARAMETERS = {
    # Surfaces
    "overcast": _AMOUNT,
    "materials": _AMOUNT,
    "paving": _AMOUNT,
    "wires": _AMOUNT,
    "ground_exposure": _SIGNED,
    "cover": _AMOUNT,
    "wet": _AMOUNT,
    # Ambient light
    "exposure": Parameter(-1.4, 0.3),
    "red": _CAST,
    "blue": _CAST,
    "falloff": _AMOUNT,
    "sky_exposure": _SIGNED,
    "sky_red": _CAST,
    "sky_blue": _CAST,
    "clouds": _AMOUNT,
    # Local light
    "lamps": _AMOUNT,
    "headlight": _AMOUNT,
    "windows": _AMOUNT,
    "signals": _AMOUNT,
    "glare": _AMOUNT,
    "lamp_red": _COLOR,
    "lamp_blue": _COLOR,
    # Air
    "haze": Parameter(0, 2),
    "air_brightness": Parameter(-1, 0.3, is_appearance=True),
    "air_red": _COLOR,
    "air_blue": _COLOR,
    "flakes": _AMOUNT,
    "streaks": _AMOUNT,
    "spray": _AMOUNT,
    "dust": _AMOUNT,
    "smoke": _AMOUNT,
    "flames": _AMOUNT,
    # Lens
    "blur": _AMOUNT,
    "motion": _AMOUNT,
    "drops": _AMOUNT,
    "windscreen": _AMOUNT,
    "dirt": _AMOUNT,
    # Sensor
    "gain": _AMOUNT,
    "contrast": _SIGNED,
    "saturation": _SIGNED,
    "crush": _AMOUNT,
    "noise": _AMOUNT,
    "compression": _AMOUNT,
}

MIN_VALUES, MAX_VALUES, IS_APPEARANCE = map(torch.tensor, zip(*PARAMETERS.values(), strict=True))


def build_vector(**values: float) -> Tensor:
    """The named parameters, with the rest at 0."""
    return torch.tensor([float(values.get(name, 0)) for name in PARAMETERS])


def find_active_parameters(conditions: Tensor) -> frozenset[str]:
    """The names of the parameters that are nonzero in any of `conditions` (..., P)."""
    is_active = conditions.reshape(-1, len(PARAMETERS)).any(0).tolist()
    return frozenset(name for name, active in zip(PARAMETERS, is_active, strict=True) if active)
