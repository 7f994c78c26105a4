"""Random conditions that could occur. They owe nothing to language, which only chooses among them.

Effects go together as they do in the world: lamps come on as daylight fails, a camera short of
light is noisy, and what falls from the sky does so under clouds and wets or covers the ground.
"""

import numpy as np
import torch
from torch import Tensor

from ulda.runtime.seeding import keyed
from ulda.transforms.renderer.parameters import (
    MAX_VALUES,
    MIN_VALUES,
    build_vector,
)

Rng = np.random.Generator


def random_conditions(count: int, *key: int | str) -> Tensor:
    """Parameters of shape (count, P)."""
    rngs = (np.random.default_rng(keyed(*key, number)) for number in range(count))
    return torch.stack([_light(rng) + _weather(rng) for rng in rngs]).clamp(MIN_VALUES, MAX_VALUES)


def _sometimes(rng: Rng, share: float, low: float = 0.3, high: float = 1) -> float:
    return rng.uniform(low, high) * (rng.random() < share)


def _lamp_warmth(rng: Rng) -> float:
    """A street has orange sodium lamps, near 1, or white ones, near 0."""
    return rng.uniform(0.6, 1.1) if rng.random() < 0.5 else rng.uniform(-0.3, 0.6)


def _lamp_color(warmth: float) -> dict[str, float]:
    return {"lamp_red": 0.42 * warmth, "lamp_blue": -1.4 * warmth * abs(warmth) ** 0.5}


def _light(rng: Rng) -> Tensor:
    u = rng.uniform
    darkness = u(0.2, 1.35) if rng.random() < 0.4 else u(0, 0.08)
    # Street lights take over from the sky during twilight.
    night = float(np.clip((darkness - 0.35) / 0.4, 0, 1))
    lamp = _lamp_warmth(rng)
    # From blue shade to a low, red sun. Twilight is nearly always one or the other.
    sun = _sometimes(rng, 0.8 if darkness > 0.2 else 0.15, -0.4, 0.8) * (1 - night)
    cast, sky = sun + night * lamp * u(0.2, 1), sun * u(0, 1) + night * u(-0.4, 0.7)
    return build_vector(
        exposure=-darkness,
        overcast=night * u(0.5, 1),
        red=0.4 * cast,
        blue=-0.8 * cast,
        falloff=night * u(0, 0.4),
        sky_exposure=(1 - night) * darkness * u(0, 1) + night * u(-0.7, 0.1),
        sky_red=0.4 * sky,
        sky_blue=-0.5 * sky,
        clouds=_sometimes(rng, 0.5, 0, 0.8),
        lamps=night * _sometimes(rng, 0.93, 0.4),
        headlight=night * u(0.1, 1),
        windows=night * u(0.2, 1),
        signals=float(np.clip(3 * darkness - 0.3, 0, 1)) * u(0.3, 1),
        glare=_sometimes(rng, 0.12) * (1 - night),
        **_lamp_color(lamp),
        motion=night * u(0, 1),
        blur=night * u(0, 0.7),
        gain=night * u(0.1, 0.5),
        crush=night * u(0, 0.8),
        noise=night * u(0.2, 0.8) ** 2,
    )


def _weather(rng: Rng) -> Tensor:
    """Clear air, or one kind of trouble, or now and then two."""
    u = rng.uniform
    dull = build_vector(
        overcast=u(0.4, 1),
        exposure=-u(0, 0.1),
        sky_exposure=-u(0, 0.12),
        saturation=-u(0, 0.4),
        haze=u(0, 0.2),
        air_brightness=u(-0.15, 0.15),
    )
    tint = u(0.3, 1)
    fog = build_vector(haze=u(0.15, 0.9))
    rain = build_vector(
        wet=u(0.5, 1), streaks=_sometimes(rng, 0.5), drops=_sometimes(rng, 0.4, 0.6)
    )
    snow = build_vector(
        cover=u(0.8, 1), ground_exposure=-u(0, 0.6), wet=u(0, 0.35), flakes=_sometimes(rng, 0.6)
    )
    clouds = build_vector(clouds=u(0, 0.8))
    # Dust and smoke redden the light, and the air that it shines through.
    dust = build_vector(
        haze=u(0.4, 1),
        air_brightness=-u(0, 0.5),
        air_red=tint * u(0.3, 1),
        air_blue=-tint * u(0.6, 1.1),
        red=0.3 * tint,
        blue=-0.5 * tint,
        glare=_sometimes(rng, 0.3),
    )
    kinds = [
        dull + fog,
        dull + rain,
        dull + snow,
        dull + clouds,
        dust,
        build_vector(blur=1, motion=u(0, 1)),
    ]
    odds = np.array([3, 3, 3, 1, 2.5, 0.8])
    count = rng.choice(3, p=[0.3, 0.6, 0.1])
    picked = rng.choice(len(kinds), count, replace=False, p=odds / odds.sum())
    return sum((kinds[index] for index in picked), build_vector())
