import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import PROMPTS, ROOT, refusal, with_settings
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import ulda
from ulda.data.batch import Batch, to_tensor
from ulda.data.classes import CITYSCAPES_CLASSES, IGNORE, Class
from ulda.data.crops import Crops
from ulda.data.dataset import open_dataset
from ulda.data.synthetic import CLASSES, draw_scene, write_scenes
from ulda.runtime.devices import Runtime
from ulda.simulation.clip import Clip
from ulda.simulation.prompts import parse_prompts, require_english
from ulda.simulation.scene.embeddings import TEMPLATE_COUNT
from ulda.simulation.scene.prior import random_conditions
from ulda.simulation.scene.roles import VIEW_TEXTS, detect_horizon_from_embeddings, find_roles
from ulda.simulation.scene.settings import SceneSettings
from ulda.simulation.stored import Simulation
from ulda.transforms.conditions import RenderConditions
from ulda.transforms.renderer.layout import Scenery
from ulda.transforms.renderer.parameters import MAX_VALUES, MIN_VALUES, PARAMETERS, build_vector
from ulda.transforms.renderer.render import render_conditions

PICTURE, MASK = draw_scene(0, (200, 150))
IMAGES, LABELS = to_tensor(np.array(PICTURE)[None]), torch.tensor(np.array(MASK))[None].long()
FRAME = Batch(IMAGES, LABELS, torch.arange(1))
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
NIGHT = build_vector(exposure=-1, sky_exposure=-0.4, lamps=1, headlight=1, falloff=0.4, gain=0.3)


def render(batch, scenery, conditions, seeds):
    return render_conditions(
        batch._replace(rng_keys=torch.tensor(seeds)), scenery, conditions
    ).images


def rendered(condition, batch=FRAME, scenery=STREET, seed=0):
    return render(batch, scenery, condition[None], [seed])


@pytest.fixture(scope="module")
def real_clip():
    return Clip(None, Runtime.choose())


def test_zero_changes_nothing():
    assert torch.equal(rendered(build_vector()), IMAGES)


def test_severity_runs_from_the_clean_frame():
    renderers = [RenderConditions(NIGHT[None, None], STREET, severity=s) for s in (0, 0.3, 0.6, 1)]
    batch = FRAME.select_rows([0] * 8)._replace(rng_keys=torch.arange(8))
    changes = [(r.transform_batch(batch).images - IMAGES).abs().mean() for r in renderers]
    assert 0 == changes[0] < changes[1] < changes[2] < changes[3]


@pytest.mark.parametrize(
    "scenery", [STREET, Scenery(), Scenery(horizon=False)], ids=["street", "no roles", "no horizon"]
)
@pytest.mark.parametrize("size", [(150, 200), (33, 9), (1, 1)])
def test_any_parameters_give_a_picture(scenery, size):
    coins = torch.rand(6, len(MIN_VALUES), generator=torch.Generator().manual_seed(0))
    batch = FRAME._replace(
        images=IMAGES[..., : size[0], : size[1]], labels=LABELS[:, : size[0], : size[1]]
    )
    pictures = render(
        batch.select_rows([0] * 6),
        scenery,
        torch.where(coins < 0.5, MIN_VALUES, MAX_VALUES),
        range(6),
    )
    assert 0 <= pictures.min() <= pictures.max() <= 1


def test_every_parameter_has_an_effect():
    mild = torch.full((len(PARAMETERS),), 0.1)
    before = rendered(mild)
    for name in PARAMETERS:
        assert (rendered(mild + build_vector(**{name: 0.2})) != before).any(), name


def test_an_image_does_not_depend_on_the_rest_of_its_batch():
    conditions = random_conditions(12, 0)
    together = render(FRAME.select_rows([0] * 12), STREET, conditions, range(12))
    alone = torch.cat([rendered(one, seed=seed) for seed, one in enumerate(conditions)])
    assert (together - alone).abs().mean() < 1e-4


@pytest.mark.parametrize("number", range(4))
def test_a_crop_shows_its_part_of_the_rendered_frame(number, tmp_path):
    split = open_dataset(write_scenes(tmp_path, 1, 1, (200, 150))).split("train")
    [crop] = Crops(split, 0, (80, 80)).batches([number], 1, torch.device("cpu"))
    left, top = (crop.get_frames().windows[0, :2] * torch.tensor([200, 150])).round().int().tolist()
    image, labels = split.read(0)
    frames = [
        Batch(
            to_tensor(image[None, :, ::step].copy()),
            torch.tensor(labels[None, :, ::step].copy()).long(),
            torch.arange(1),
        )
        for step in (1, -1)
    ]
    window = (..., slice(top, top + 80), slice(left, left + 80))
    [frame] = [one for one in frames if torch.equal(one.images[window], crop.images)]
    wanted = rendered(NIGHT, frame)[window]
    as_if_whole = rendered(NIGHT, crop._replace(frames=None))
    assert (rendered(NIGHT, crop) - wanted).abs().mean() < 0.3 * (as_if_whole - wanted).abs().mean()


def test_a_label_edge_that_the_image_lacks_is_not_drawn():
    grey, labels = torch.full((1, 3, 200, 200), 0.5), torch.full((1, 200, 200), 1)
    labels[:, 100:] = CLASSES.index("road")
    labels[:, 120:170, 80:120] = 6
    picture = rendered(
        build_vector(ground_exposure=-1, falloff=0.5), Batch(grey, labels, torch.arange(1))
    )
    steepest = max(picture.diff(dim=dim).abs().max() for dim in (2, 3))
    assert steepest < 0.1 * (picture.max() - picture.min())


def test_with_no_mask_the_night_sky_is_still_darker_than_the_ground():
    picture = rendered(NIGHT, FRAME._replace(labels=torch.full_like(LABELS, IGNORE)))[0].mean(0)
    sky, road = (picture[LABELS[0] == CLASSES.index(name)].median() for name in ("sky", "road"))
    assert sky < road


def test_without_a_horizon_there_is_no_sky_no_distance_and_no_lamp():
    grey = FRAME._replace(images=torch.full_like(IMAGES, 0.4))
    overhead = replace(STREET, horizon=False)
    hazy = build_vector(haze=0.6, falloff=0.5, sky_exposure=-1, clouds=1)
    even = torch.cat([rendered(hazy, grey, overhead, seed) for seed in range(8)])
    assert (even[..., :50, :].mean() - even[..., 100:, :].mean()).abs() < 0.02
    lamps = build_vector(exposure=-1, lamps=1)
    assert rendered(lamps, grey, overhead).max() < 0.6 < rendered(lamps, grey).max()


def test_the_transform_takes_every_form_of_image(adapted, tmp_path):
    ulda.load_transform(adapted).save(tmp_path)
    transform, results = ulda.load_transform(tmp_path, p=1, prompt=PROMPTS[0]), []
    tensor = v2.functional.to_image(PICTURE)
    for image, mask in (
        (PICTURE, MASK),
        (np.array(PICTURE), np.array(MASK)),
        (tensor, tv_tensors.Mask(MASK)),
        (IMAGES, LABELS),
    ):
        torch.manual_seed(0)
        out, same = transform(image, mask)
        assert same is mask
        assert type(out) is type(image)
        results.append(v2.functional.to_dtype(v2.functional.to_image(out), scale=True).squeeze(0))
    assert all((result - results[0]).abs().max() < 2 / 255 for result in results)
    assert (results[0] - IMAGES).abs().mean() > 0.01
    assert torch.equal(ulda.load_transform(adapted, p=0)(IMAGES, LABELS)[0], IMAGES)
    assert "before normalising" in refusal(transform, IMAGES * 4 - 2, LABELS)


def test_a_format_1_simulation_keeps_its_roles_and_renders(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/format-2/vit", tmp_path / "old")
    content = json.loads((folder / "simulation.json").read_text())
    (folder / "simulation.json").write_text(json.dumps(content | {"sky": ["sky"]}))
    old = Simulation.load(folder)
    assert (old.config.format_version, old.config.roles["sky"]) == (1, ("sky",))
    assert (
        old.build_renderer(CLASSES, prompt=0, severity=1).transform_batch(FRAME).images - IMAGES
    ).abs().mean() > 0.005


def test_a_preview_can_be_adapted_from(source, scenes, tiny, tmp_path):
    options = with_settings(
        tiny, scene__sky="sky", scene__ground="road,sidewalk", scene__horizon="false"
    )
    picture = Image.open(
        ulda.preview(
            scenes, prompts=PROMPTS, out=tmp_path / "a.png", save=tmp_path / "fit", **options
        )
    )
    assert picture.height > 3 * 270
    scenery = Simulation.load(tmp_path / "fit").build_renderer(CLASSES).scenery
    assert (scenery.roles["ground"], scenery.horizon) == (STREET.roles["ground"], False)
    model = ulda.load(
        ulda.adapt(source, scenes, simulation=tmp_path / "fit", out=tmp_path / "out", **tiny)
    )
    assert [prompt.text for prompt in model.config.prompts] == PROMPTS


def test_an_unmatched_sentence_stops_the_run_and_leaves_nothing(
    source, scenes, tiny, tmp_path, monkeypatch
):
    monkeypatch.setattr("ulda.simulation.scene.fit.MIN_MATCH", 1)
    job = {"prompts": "driving past elephants", "out": tmp_path / "out"}
    checked = with_settings(tiny, simulate__check_prompts=True)
    message = refusal(ulda.adapt, source, scenes, **job, **checked)
    assert "elephants" in message
    assert "--set simulate.check_prompts=false" in message
    assert "English" in refusal(
        ulda.simulate, source, scenes, **job | {"prompts": "Fahren bei Nacht"}, **checked
    )
    assert len(Simulation.load(ulda.simulate(source, scenes, **job, **tiny)).config.matches) == 1


def test_short_english_passes_and_other_languages_do_not():
    english = "fog|dusk|haze|sleet|blizzard|sandstorm|sodium lamps|Lens flare|café at night|drizzle"
    require_english(parse_prompts(english.split("|")))
    for text in ("Fahren bei Nacht", "conduire la nuit", "niebla", "夜间驾驶", "вождение ночью"):
        assert "English" in refusal(require_english, parse_prompts(text))


def test_the_roles_follow_from_class_names():
    others = [
        "Sky",
        "asphalt",
        "footpath",
        "lane markings",
        "cone",
        "forklift",
        "cell",
        "tumour",
        "bicyclist",
    ]
    classes = [
        *CITYSCAPES_CLASSES,
        *(Class(name=name, text=name, color=(0, 0, 0)) for name in others),
    ]
    roles = find_roles(classes, SceneSettings())
    assert roles["sky"] == ("sky", "Sky")
    assert roles["ground"] == (
        "road",
        "sidewalk",
        "terrain",
        "asphalt",
        "footpath",
        "lane markings",
    )
    assert roles["road"] == ("road", "asphalt", "lane markings")
    assert (roles["foliage"], roles["buildings"]) == (("vegetation",), ("building",))
    assert {"car", "truck", "bus"} <= {*roles["vehicles"]}


def test_real_clip_tells_a_street_from_other_views(real_clip):
    anchors = real_clip.texts(list(VIEW_TEXTS), TEMPLATE_COUNT)
    views = ["a motorway", "a forest track", "drone footage of farmland", "an office", "a kitchen"]
    verdicts = [
        detect_horizon_from_embeddings(real_clip.texts([view], 5), anchors) for view in views
    ]
    assert verdicts == [True, True, False, False, False]


def test_real_clip_makes_night_dark_fog_flat_and_fire_red(tmp_path):
    data = write_scenes(tmp_path / "data", train=4, held_out=1)
    prompts = {"night": "driving at night", "fog": "driving in fog", "fire": "driving through fire"}
    ulda.preview(
        data, prompts=prompts, out=tmp_path / "a.png", save=tmp_path / "fit", recipe="quick"
    )
    torch.manual_seed(0)
    batch = IMAGES.expand(8, -1, -1, -1), LABELS.expand(8, -1, -1)
    night, fog, fire = (
        ulda.load_transform(tmp_path / "fit", p=1, prompt=name)(*batch)[0] for name in prompts
    )
    assert night.mean() < 0.8 * min(IMAGES.mean(), fog.mean())
    assert fire[:, 0].mean() > 1.2 * fire[:, 2].mean()
    assert fog.diff().abs().mean() < IMAGES.diff().abs().mean()


def test_a_format_2_simulation_still_opens():
    """The files stand for what users have stored. Never regenerate them."""
    stored = Simulation.load(ROOT / "tests/fixtures/simulation-2")
    assert (stored.config.horizon, len(stored.config.shares)) == (False, 2)
    assert (stored.build_renderer(CLASSES).transform_batch(FRAME).images != IMAGES).any()


def test_prompts_are_drawn_by_their_shares():
    conditions = torch.stack([NIGHT, build_vector()])[:, None]
    renderer = RenderConditions(conditions, STREET, weights=torch.tensor([0.0, 1]), severity=1)
    batch = FRAME.select_rows([0] * 6)._replace(rng_keys=torch.arange(6))
    assert torch.equal(renderer.transform_batch(batch).images, batch.images)


def test_training_varies_a_night_towards_deep_shadows_and_leaves_fog_soft():
    def mean_contrast(condition):
        drawn = RenderConditions(condition[None, None], STREET).sample_parameters(
            torch.arange(100)
        )["conditions"]
        assert ((drawn >= MIN_VALUES) & (drawn <= MAX_VALUES)).all()
        return (drawn @ build_vector(contrast=1)).mean()

    assert mean_contrast(NIGHT) > 0.3
    assert abs(mean_contrast(build_vector(haze=0.8))) < 0.05
