"""The renderer's constant tensors: filter matrices and procedural textures."""

from functools import cache
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ulda.data.batch import THUMBNAIL
from ulda.runtime.random_values import sample_normal
from ulda.transforms.renderer.curves import build_curve_inputs
from ulda.transforms.renderer.ops import GAMMA, linear_step
from ulda.transforms.renderer.resampling import (
    compute_pixel_centers,
    upsample_bilinear,
)

COARSE_SIZE = (THUMBNAIL[0] // 2, THUMBNAIL[1] // 2)
NOISE_FIELDS = {
    "coarse_clouds": (5, 4),
    "fine_clouds": (14, 10),
    "wall_light": (5, 9),
    "mottle": (20, 30),
    "wire_curves": (5, 3),
    "rooms": (9, 14),
    "shops": (4, 10),
    "banks": (4, 5),
    "smears": (6, 8),
}
"""Smooth noise of unit variance over the frame, with these numbers of lattice rows and columns."""
NOISE_LATTICE = (20, 30)
GROUND_TEXTURE_SIDE = 16
"""In ground units. The bottom of a frame is about one unit from the camera."""
DCT_BLOCK = 8
_BLUR_RADII = (1, 2, 4, 12)
_TEXTURE_SIZE = 512
_NORMAL_NOISE_SIZE = 2**20
_CPU = torch.device("cpu")


class Constants(nn.Module):
    """Buffers that are shared between instances, and are never written."""

    y: Tensor
    x: Tensor
    normal_noise: Tensor
    noise_rows: Tensor
    noise_columns: Tensor
    dct_basis: Tensor
    dct_steps: Tensor
    paired_dct_basis: Tensor
    paired_inverse_dct_basis: Tensor
    linear_curve: Tensor
    level_curve: Tensor
    log2_curve: Tensor
    paving_texture: Tensor
    snow_texture: Tensor
    water_texture: Tensor
    turbulence_texture: Tensor
    clump_texture: Tensor
    flake_texture: Tensor
    streak_texture: Tensor
    droplet_texture: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, tensor in _build_constants().items():
            self.register_buffer(name, tensor, persistent=False)

    def blur(self, maps: Tensor, radius: int, *, to_coarse: bool = False) -> Tensor:
        """The box filter, truncated at the edges, of maps of the thumbnail's or the coarse size.

        `radius` is in thumbnail pixels. `to_coarse` also halves the size of a thumbnail.
        """
        kind = "coarse" if maps.shape[2] != THUMBNAIL[0] else "halving" if to_coarse else "plain"
        rows, columns = (self._buffers[f"{kind}_{axis}_{radius}"] for axis in ("rows", "columns"))
        return rows @ maps @ columns  # type: ignore[operator]

    def blur_horizontally(self, maps: Tensor, radius: int) -> Tensor:
        return maps @ self._buffers[f"plain_columns_{radius}"]  # type: ignore[operator]

    def blur_vertically(self, maps: Tensor, radius: int) -> Tensor:
        return self.get_buffer(f"plain_rows_{radius}") @ maps


@cache
def _build_constants() -> dict[str, Tensor]:
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
        return _build_matrices() | _build_curves() | _build_textures()


def _build_matrices() -> dict[str, Tensor]:
    y, x = (compute_pixel_centers(count, _CPU) for count in THUMBNAIL)
    frequencies = torch.arange(DCT_BLOCK)
    basis = F.normalize((torch.pi / DCT_BLOCK * frequencies[:, None] * (frequencies + 0.5)).cos())
    return {
        "y": y[:, None],
        "x": x[None],
        **_build_box_filters(),
        "normal_noise": sample_normal(torch.arange(1), "noise", [_NORMAL_NOISE_SIZE])[0],
        "noise_rows": _build_noise_upsamplers(y, 0),
        "noise_columns": _build_noise_upsamplers(x, 1).mT.contiguous(),
        "dct_basis": basis,
        # Two blocks at a time, because a CPU multiplies by a matrix of 8 columns slowly.
        "paired_dct_basis": torch.block_diag(basis.T, basis.T),
        "paired_inverse_dct_basis": torch.block_diag(basis, basis),
        "dct_steps": 255 * 0.06 * (0.3 + (frequencies[:, None] + frequencies) / 6),
    }


def _build_curves() -> dict[str, Tensor]:
    inputs = build_curve_inputs()
    return {
        "linear_curve": inputs.clamp(min=1e-4) ** GAMMA,
        "level_curve": GAMMA * (inputs + 0.04).log(),
        "log2_curve": inputs.clamp(1e-7, 1).log2(),
    }


def _build_box_filters() -> dict[str, Tensor]:
    filters = {}
    for radius, (axis, size) in product(
        _BLUR_RADII, zip(("rows", "columns"), THUMBNAIL, strict=True)
    ):
        distances = (torch.arange(size)[:, None] - torch.arange(size)).abs()
        plain = F.normalize((distances <= radius).float(), p=1)
        halving = plain.unflatten(0, (-1, 2)).mean(1)
        coarse = halving.unflatten(1, (-1, 2)).sum(2)
        for kind, matrix in {"plain": plain, "halving": halving, "coarse": coarse}.items():
            filters[f"{kind}_{axis}_{radius}"] = matrix if axis == "rows" else matrix.T.contiguous()
    return filters


def _compute_interpolation_matrix(positions: Tensor, cell_count: int) -> Tensor:
    positions = (positions[:, None] * cell_count - 0.5).clamp(0, cell_count - 1)
    return (1 - (positions - torch.arange(cell_count)).abs()).clamp(min=0)


def _build_noise_upsamplers(positions: Tensor, axis: int) -> Tensor:
    matrices = [
        F.pad(_compute_interpolation_matrix(positions, n), (0, NOISE_LATTICE[axis] - n))
        for n in (shape[axis] for shape in NOISE_FIELDS.values())
    ]
    return 1.5**0.5 * torch.stack(matrices)  # linear interpolation leaves 2/3 of the variance


def _build_noise(name: str, row_count: float, column_count: float) -> Tensor:
    """A texture of unit variance, from a lattice of the given size."""
    lattice = sample_normal(torch.arange(1), name, (1, round(row_count), round(column_count)))
    texture = upsample_bilinear(
        F.interpolate(lattice, scale_factor=2, mode="bicubic"), [_TEXTURE_SIZE] * 2
    )
    return texture[0, 0] / texture.std()


def _build_ground_noise(**frequencies: tuple[float, float]) -> Tensor:
    """One channel for each pair of frequencies, along and across the road, per ground unit."""
    side = GROUND_TEXTURE_SIDE
    return torch.stack([_build_noise(k, side * a, side * b) for k, (a, b) in frequencies.items()])


def _build_textures() -> dict[str, Tensor]:
    octaves = [_build_noise(f"octave {n}", 10 * 2**n, 12 * 2**n) for n in range(5)]
    turbulence = torch.stack([0.58**n * octave for n, octave in enumerate(octaves)]).sum(0)
    billows = torch.stack([0.62**n * octave.abs() for n, octave in enumerate(octaves)]).sum(0)
    flakes = torch.stack(
        [
            opacity * linear_step(_build_noise(f"flakes {count}", 0.8 * count, count), low, low + 1)
            for count, low, opacity in ((230, 1.4, 0.65), (150, 2, 1), (70, 2.4, 0.8))
        ]
    )
    streaks = torch.stack(
        [linear_step(_build_noise(f"streaks {n}", n, 14 * n), 1.4, 3.2) for n in (11, 18)]
    )
    droplets = _build_noise("droplets", 70, 85) + 0.5 * octaves[0]
    return {
        "paving_texture": _build_ground_noise(patches=(2, 2.5), lines=(0.2, 14), blocks=(1.5, 1.5)),
        "snow_texture": _build_ground_noise(lanes=(0.15, 3), ruts=(0.25, 16), drifts=(12, 14)),
        "water_texture": _build_ground_noise(puddles=(2, 2.5), ripples=(24, 8)),
        "turbulence_texture": torch.stack(
            [(x - x.mean()) / x.std() for x in (turbulence, billows.flip(0, 1))]
        ),
        "clump_texture": (
            0.6 * _build_noise("clumps", 220, 170) + 0.6 * octaves[3] + 0.5 * octaves[1]
        )[None],
        "flake_texture": flakes.amax(0, keepdim=True),
        "streak_texture": 0.4 * streaks.amax(0, keepdim=True),
        "droplet_texture": torch.stack(
            [linear_step(droplets, 1, 1.6), *torch.gradient(droplets.clamp(min=0.6))]
        ),
    }
