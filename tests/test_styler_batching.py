import pytest
import torch
import torch.nn.functional as F
from torchvision.transforms.v2 import functional as TF

import ulda
from ulda.models.timm_backbone import TimmBackbone
from ulda.runtime.devices import Runtime
from ulda.simulation.clip import VitClip
from ulda.simulation.styler.objective import Styler
from ulda.simulation.styler.patches import Patches, sample_patches, solve_homographies

CPU = Runtime.choose("cpu", 32)


def sample_images(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def test_a_patch_equals_torchvisions_crop_and_perspective():
    image = sample_images(1, 3, 50, 70)
    corners, moved = [[0, 0], [31, 0], [31, 31], [0, 31]], [[3, 7], [29, 0], [24, 26], [8, 30]]
    homography = solve_homographies(torch.tensor(moved), torch.tensor(corners))
    patches = Patches(32, torch.tensor([[[[38, 5]]]]), homography[None, None, None])
    expected = TF.perspective(TF.crop(image, 5, 38, 32, 32), corners, moved)
    torch.testing.assert_close(patches.extract(image, 0), expected, atol=1e-4, rtol=0)


def test_crops_reach_every_position_of_the_image_and_no_other():
    offsets = sample_patches(torch.arange(2), 20, 16, 130, 135).offsets
    assert offsets[..., 0].unique().tolist() == list(range(8))
    assert offsets[..., 1].unique().tolist() == list(range(3))


def test_the_resize_equals_bicubic_interpolation(weights):
    clip, images = VitClip(weights, CPU), sample_images(2, 3, 40, 300)
    expected = clip.images(F.interpolate(images, 224, mode="bicubic"))
    torch.testing.assert_close(clip.images(images), expected, atol=1e-4, rtol=0)


def test_an_image_is_optimised_as_it_is_alone(weights):
    content = TimmBackbone.pretrained("resnet18", weights).requires_grad_(False).eval()
    styler = Styler(VitClip(weights, CPU), content, 2, CPU)
    images, directions = sample_images(3, 3, 40, 48), sample_images(3, 32) - 0.5
    together = list(styler.optimise(images, directions, 2, [5, 6, 7]))
    alone = list(styler.optimise(images[1:2], directions[1:2], 2, [6]))
    for (losses, stylised), (expected_loss, expected_image) in zip(together, alone, strict=True):
        assert losses[1].item() == pytest.approx(expected_loss.item(), rel=1e-3)
        assert (stylised[1] - expected_image[0]).abs().mean() < 1e-3
    assert (together[1][1] - together[0][1]).abs().mean() > 1e-2


def test_the_gallery_does_not_depend_on_the_batch_size(source, scenes, tiny, tmp_path, monkeypatch):
    from ulda.io.images import read_image

    options = {"prompts": ["night", "fog"], "method": "clipstyler", **tiny}
    single = ulda.simulate(source, scenes, out=tmp_path / "single", **options)
    monkeypatch.setattr(Styler, "choose_batch_size", lambda *_: 3)
    batched = ulda.simulate(source, scenes, out=tmp_path / "batched", **options)
    paths = [path.relative_to(single) for path in single.glob("stylised/*/*.png")]
    assert len(paths) == 6
    for path in paths:
        assert abs(read_image(single / path).astype(int) - read_image(batched / path)).mean() < 0.5
