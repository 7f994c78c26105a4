from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import ROOT
from torch._subclasses import FakeTensorMode

from ulda.data.batch import THUMBNAIL, Batch, to_tensor
from ulda.data.blank_frames import is_blank
from ulda.data.classes import IGNORE
from ulda.data.dataset import open_dataset
from ulda.data.duplicates import distinct
from ulda.data.synthetic import CLASSES, draw_scene, write_scenes
from ulda.evaluation.domains import Domain
from ulda.simulation.conditions import SimulatedCondition
from ulda.simulation.stored import Simulation
from ulda.transforms.condition_files import BUILTIN_CONDITIONS, load_condition
from ulda.transforms.conditions import RenderConditions
from ulda.transforms.renderer.constants import Constants
from ulda.transforms.renderer.layout import Scenery
from ulda.transforms.renderer.parameters import PARAMETERS, build_vector
from ulda.transforms.renderer.render import render_conditions
from ulda.transforms.renderer.resampling import downsample_mean, upsample_bilinear
from ulda.transforms.renderer.role_estimation import estimate_roles

ROLES = {
    "sky": ["sky"],
    "ground": ["road", "sidewalk"],
    "road": ["road"],
    "foliage": ["vegetation"],
    "buildings": ["building"],
    "vehicles": ["car"],
    "signs": ["pole"],
}
STREET = Scenery.of(ROLES, CLASSES)


def build_batch(count, size=(128, 96)):
    images, masks = map(np.array, zip(*(draw_scene(n, size) for n in range(count)), strict=True))
    return Batch(to_tensor(images), torch.tensor(masks).long(), torch.arange(count))


def build_transform(names=BUILTIN_CONDITIONS, scenery=STREET, **options):
    conditions = torch.stack([load_condition(name).sample_parameters(32, 0) for name in names])
    return RenderConditions(conditions, scenery, **options)


def test_transform_runs_on_fake_cuda_tensors():
    transform, batch = build_transform(probability=0.7), build_batch(2)
    with FakeTensorMode():
        transform._apply(lambda x: torch.empty(x.shape, dtype=x.dtype, device="cuda"))
        tensors = (torch.empty(x.shape, dtype=x.dtype, device="cuda") for x in batch[:3])
        result = transform.transform_batch(Batch(*tensors))
    assert (result.images.device.type, result.images.shape) == ("cuda", batch.images.shape)


def render_static(transform, batch):
    return transform.renderer.render_static(batch, transform.sample_parameters(batch.rng_keys))


@pytest.mark.parametrize("scenery", [STREET, Scenery(horizon=False)], ids=["street", "no horizon"])
def test_static_path_matches_the_per_sample_path(scenery):
    transform, batch = build_transform(scenery=scenery, probability=0.8), build_batch(24)
    batch.images[:3, :, :12] = 0
    images, labels = render_static(transform, batch)
    expected = transform.transform_batch(batch)
    assert (images - expected.images).abs().mean((1, 2, 3)).max() < 1e-4
    assert (labels != expected.labels).float().mean() < 1e-4


def test_transform_traces_as_one_graph_and_does_not_recompile():
    transform, batch = build_transform(probability=0.7), build_batch(2)
    compiled = torch.compile(transform.transform_batch, fullgraph=True, backend="eager")
    compiled(batch)
    batch = batch._replace(rng_keys=batch.rng_keys + 7)
    with torch.compiler.set_stance("fail_on_recompile"):
        images = compiled(batch).images
    assert (images - transform.transform_batch(batch).images).abs().mean() < 1e-4


@pytest.mark.parametrize("size", [(360, 480), (33, 9), (1, 1)])
def test_cpu_resampling_equals_the_library_kernels(size):
    x = torch.rand(2, 3, 32, 48, generator=torch.Generator().manual_seed(0))
    expected = F.interpolate(x, size, mode="bilinear")
    torch.testing.assert_close(upsample_bilinear(x, size), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        downsample_mean(expected, 2), F.avg_pool2d(expected, 2, ceil_mode=True)
    )


def render_vector(batch, scenery=STREET, **values):
    return render_conditions(batch, scenery, build_vector(**values).expand(len(batch.images), -1))


def build_border(kind, height=96, width=128):
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    if kind == "bars":
        return (y < 12) | (y >= height - 12)
    return torch.hypot(x - (width - 1) / 2, y - (height - 1) / 2) > 0.5 * width


def test_grey_frames_stay_grey_beside_colour_frames():
    batch = build_batch(12)
    batch.images[:6] = batch.images[:6].mean(1, keepdim=True)
    transform = build_transform(["night", "sandstorm", "fire"])
    for images in (transform.transform_batch(batch).images, render_static(transform, batch)[0]):
        chroma = images.amax(1) - images.amin(1)
        assert chroma[:6].max() == 0
        assert chroma[6:].mean() > 0.05


@pytest.mark.parametrize("kind", ["bars", "fisheye"])
def test_black_border_stays_black_and_the_scene_gets_fog(kind):
    batch, border = build_batch(2), build_border(kind)
    expected = render_vector(batch, haze=1.5).images
    batch.images[..., border], batch.labels[:, border] = 0, IGNORE
    images = render_vector(batch, haze=1.5).images
    assert images[..., border].max() == 0
    assert (images - expected)[..., ~border].abs().mean() < 0.03


def test_border_of_a_crop_with_a_lifted_black_level_is_unchanged():
    batch, border = build_batch(2), build_border("fisheye")
    batch.images[..., border] = 0
    frames = batch.get_frames()._replace(windows=torch.tensor([[0, 0, 0.5, 0.5]] * 2))
    crop = 0.1 + 0.8 * batch.images[..., :48, :64]
    batch = Batch(crop, batch.labels[:, :48, :64], batch.rng_keys, frames)
    is_unchanged = (render_vector(batch, haze=1.5).images == crop).all(1)
    assert is_unchanged[:, border[:48, :64]].all()
    assert is_unchanged[:, ~border[:48, :64]].float().mean() < 0.01


def test_black_object_at_the_edge_gets_fog():
    batch = build_batch(1)
    batch.images[..., 60:, :24] = 0
    batch.labels[:] = IGNORE
    assert render_vector(batch, haze=1.5).images[..., 60:, :24].min() > 0.2


@pytest.mark.parametrize("kind", ["bars", "fisheye"])
def test_duplicate_filter_excludes_the_border(kind):
    rng = np.random.default_rng(0)
    views = 190 + rng.integers(0, 30, (6, 4, 4, 1)).repeat(24, 1).repeat(32, 2).repeat(2, 0)
    frames = (views + rng.integers(0, 3, (12, 96, 128, 3))).astype(np.uint8)
    frames[:, build_border(kind).numpy()] = 0
    assert np.array_equal(list(distinct(frames, 0.15)), frames[::2])
    assert not any(map(is_blank, frames))


@pytest.mark.parametrize("name", ["dirt", "flames", "smoke", "glare", "haze"])
def test_ignored_labels_are_those_whose_pixels_hide_the_scene(name):
    batch = build_batch(6)
    result = render_vector(batch, **{name: PARAMETERS[name].max_value})
    is_ignored = result.labels != batch.labels
    assert (result.labels[is_ignored] == IGNORE).all()
    assert 0 < is_ignored.float().mean() < 0.6
    # The frame's thumbnail is held constant, so that only the hidden pixels differ.
    darker = batch._replace(images=0.7 * batch.images, frames=batch.get_frames())
    response = render_vector(darker, **{name: PARAMETERS[name].max_value}).images - result.images
    response = response.abs().mean(1)
    assert response[is_ignored].mean() < 0.2 * response[~is_ignored].mean()


def test_clean_samples_keep_their_pixels_and_labels():
    batch, transform = build_batch(8), build_transform(["fire"], probability=0.5)
    is_clean = ~transform.sample_parameters(batch.rng_keys)["is_rendered"]
    assert 0 < is_clean.sum() < 8
    for images, labels in (transform.transform_batch(batch)[:2], render_static(transform, batch)):
        assert torch.equal(images[is_clean], batch.images[is_clean])
        assert torch.equal(labels[is_clean], batch.labels[is_clean])
        assert (labels[~is_clean] != batch.labels[~is_clean]).any()


def test_overcast_removes_a_shadow_from_the_road():
    batch = build_batch(1, (256, 192))
    batch.images[:], batch.labels[:] = 0.5, CLASSES.index("road")
    batch.images[..., 120:160, 60:140] = 0.25
    images = render_vector(batch, overcast=1).images
    assert images[..., 125:155, 70:130].mean() > 0.8 * images[..., 125:155, 170:230].mean()


def test_snow_is_white_beside_the_road_and_has_dark_tracks_on_it():
    batch = build_batch(8)
    luma = render_vector(batch, cover=1).images.mean(1)
    road, sidewalk = (luma[batch.labels == CLASSES.index(name)] for name in ("road", "sidewalk"))
    assert sidewalk.median() > 0.75
    assert road.quantile(0.05) < 0.55 < 0.8 < road.quantile(0.8)


def test_synthetic_scores_ignore_occluded_labels(tmp_path):
    stored = Simulation.load(ROOT / "tests/fixtures/simulation-2")
    tensors = {"scene.exposure": torch.zeros(2, 1), "scene.dirt": torch.ones(2, 1)}
    dataset = open_dataset(write_scenes(tmp_path, 1, 1, (128, 96)))
    clean = Domain("train", dataset, dataset.split("train"))
    truth = clean.under(SimulatedCondition(replace(stored, tensors=tensors), 0)).frame(0).truth
    is_changed = truth != clean.frame(0).truth
    assert is_changed.any()
    assert (truth[is_changed] == IGNORE).all()


@pytest.mark.parametrize("name", BUILTIN_CONDITIONS)
def test_label_outline_that_the_image_lacks_is_not_drawn(name):
    labels = torch.full((4, 192, 256), CLASSES.index("building"))
    labels[:, 96:], labels[:, 110:160, 100:160] = CLASSES.index("road"), CLASSES.index("person")
    batch = Batch(torch.full((4, 3, 192, 256), 0.5), labels, torch.arange(4))
    images = build_transform([name], severity=1).transform_batch(batch).images
    steps = images[..., 115:155, :].diff(dim=3).abs().mean((0, 1, 2))
    assert steps[[99, 159]].mean() < 2 * steps[80:180].mean() + 0.002


def test_snow_does_not_cover_a_small_object_on_the_ground():
    batch = build_batch(4, (256, 192))
    batch.images[:], batch.labels[:] = 0.4, CLASSES.index("sidewalk")
    window = (..., slice(130, 150), slice(120, 128))
    batch.images[:, 0][window], batch.images[:, 1][window] = 0.7, 0.25  # the same luma
    batch.labels[window] = CLASSES.index("person")
    images = render_vector(batch, cover=1).images
    assert (images[:, 0] - images[:, 1])[window].mean() > 0.2
    assert images[..., 130:150, 20:60].mean() > 0.75


def test_roles_are_estimated_without_labels():
    batch = build_batch(8, THUMBNAIL[::-1])
    estimates = estimate_roles(batch.images, torch.zeros(8, 1, *THUMBNAIL), Constants()) > 0.5
    expected = STREET.maps(batch.labels)
    sky, ground = estimates[:, :1], estimates[:, 1:2]
    assert min(expected["sky"][sky].mean(), expected["ground"][ground].mean()) > 0.8
    assert sky[expected["sky"] > 0].float().mean() > 0.75
    assert ground[expected["road"] > 0].float().mean() > 0.75


def test_vehicle_lights_appear_inside_the_only_labelled_box():
    batch = build_batch(4, (256, 192))
    batch.labels[:] = IGNORE
    batch.labels[:, 110:150, 40:100] = CLASSES.index("car")
    lights = (render_vector(batch, signals=1).images - batch.images).amax(1) > 0.3
    assert lights[:, 110:150, 40:100].any((1, 2)).all()
    assert lights[:, 100:160, 25:115].sum() == lights.sum()
