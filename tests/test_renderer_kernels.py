import pytest
import torch
import torch.nn.functional as F

from ulda.data.batch import THUMBNAIL, subsample_labels
from ulda.transforms.renderer.curves import apply_curve, build_curve_inputs
from ulda.transforms.renderer.layout import Scenery
from ulda.transforms.renderer.render import Renderer
from ulda.transforms.renderer.resampling import upsample_bilinear


def sample_maps(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def test_each_sample_uses_its_own_curve():
    x, exponents = sample_maps(3, 3, 40, 40) ** 2.2, torch.tensor([0.4, 0.5, 0.75]).view(3, 1, 1, 1)
    error = apply_curve(x, build_curve_inputs() ** exponents) - x**exponents
    assert error[x > 1e-5].abs().max() < 0.1 / 255


def test_gamma_round_trip_keeps_every_8_bit_level():
    levels, inputs = torch.arange(256.0).view(1, 1, 1, -1), build_curve_inputs()
    result = apply_curve(apply_curve(levels / 255, inputs**2.2), 255 * inputs ** (1 / 2.2))
    assert (result - levels).abs().max() < 0.25


def test_curve_clamps_inputs_outside_its_range():
    x = torch.tensor([-torch.inf, -1, 0, 5, 1e30, torch.inf, torch.nan]).view(1, 1, 1, -1)
    *values, for_nan = apply_curve(x, build_curve_inputs()).flatten().tolist()
    assert values == [2**-23] * 3 + [4] * 3
    assert for_nan in values


@pytest.mark.parametrize("input_width", [48, 96, 100])
@pytest.mark.parametrize("rows", [slice(None), slice(0, 1), slice(23, 60)])
def test_upsampled_rows_equal_those_of_the_library_kernel(input_width, rows):
    x = sample_maps(2, 3, 32, input_width)
    expected = F.interpolate(x, (75, 200), mode="bilinear")[:, :, rows]
    torch.testing.assert_close(upsample_bilinear(x, (75, 200), rows), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("size", [(360, 480), (512, 512), (33, 9), (1, 1)])
def test_label_thumbnail_equals_nearest_interpolation(size):
    labels = (256 * sample_maps(2, *size)).byte()
    expected = F.interpolate(labels[:, None], THUMBNAIL, mode="nearest-exact")[:, 0]
    assert torch.equal(subsample_labels(labels), expected.long())


def test_noise_is_standard_normal_and_uncorrelated_between_keys():
    noise = Renderer(Scenery(), frozenset()).sample_noise(torch.arange(64))["noise"]
    assert noise.mean(1).abs().max() < 0.03
    assert (noise.std(1) - 1).abs().max() < 0.03
    assert (noise.corrcoef() - torch.eye(64)).abs().max() < 0.04
