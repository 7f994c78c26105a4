"""Which black regions at a frame's edge are a border."""

import pytest
import torch

from ulda.data.borders import find_border

Y, X = torch.meshgrid(torch.linspace(-1, 1, 48), torch.linspace(-1, 1, 85), indexing="ij")


def find_border_of(is_black):
    return find_border(0.5 * (~is_black).expand(1, 3, -1, -1))[0, 0].bool()


@pytest.mark.parametrize(
    "is_black",
    [
        X > 0.8,
        Y.abs() > 0.8,
        X.hypot(Y) > 1.2,
        Y.abs() > 0.8 + 0.21 * X**2,
        X.hypot(Y - 0.5) > 1.45,
    ],
    ids=["one bar", "letterbox", "fisheye", "undistorted", "off-centre fisheye"],
)
def test_bars_and_corners_are_a_border(is_black):
    assert find_border_of(is_black).equal(is_black)


def test_a_large_black_object_in_one_corner_is_no_border():
    assert not find_border_of((X < -0.1) & (Y > -0.2)).any()
