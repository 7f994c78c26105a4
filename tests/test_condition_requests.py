import json
import shutil

import numpy as np
import pytest
import torch
from helpers import Page, photo, refusal, save, with_settings
from PIL import Image
from typer.testing import CliRunner

import ulda
from ulda.cli import app
from ulda.data.classes import CITYSCAPES_CLASSES, Class
from ulda.data.synthetic import CLASSES
from ulda.simulation import clip
from ulda.simulation.request import ConditionRequest
from ulda.simulation.scene.roles import (
    detect_horizon_from_labels,
    detect_horizon_from_pixels,
    find_roles,
)
from ulda.simulation.scene.settings import SceneSettings
from ulda.simulation.stored import Simulation


@pytest.fixture
def without_clip(monkeypatch):
    monkeypatch.setattr(clip._OpenClip, "__init__", None)
    monkeypatch.setattr(clip, "_tokenizer", None)


@pytest.fixture
def condition_file(tmp_path):
    (tmp_path / "dim.yaml").write_text("parameters: {exposure: [-0.6, -0.5]}")
    return tmp_path / "dim.yaml"


def test_a_request_lists_its_rows_inputs_and_record(condition_file, tmp_path):
    example = save(tmp_path / "photos/a.png", photo())
    request = ConditionRequest.parse(
        "wet=a wet road", ["sand=sandstorm", condition_file], " spray ", example.parent
    )
    assert [(p.name, p.text) for p in request.prompts] == [
        ("sand", "sandstorm"),
        ("dim", "dim"),
        ("wet", "a wet road"),
    ]
    assert request.input_files == (condition_file, example)
    record = json.loads(json.dumps(request.to_record()))
    assert (record["avoid"], record["example_digests"]) == (["spray"], list(request.seen_images))
    condition_file.write_text("parameters: {exposure: [-0.6, -0.4]}")
    changed = ConditionRequest.parse(conditions=condition_file).to_record()
    assert changed["conditions"]["dim"] != record["conditions"]["dim"]
    assert not ConditionRequest.parse()
    assert len(ConditionRequest.from_builtin_conditions().prompts) == 9


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"conditions": "nite"}, "neither built in nor a file"),
        ({"conditions": "fog", "prompts": "fog"}, "named 'fog'"),
        ({"conditions": ["a=fog", "a=snow"]}, "named 'a'"),
        ({"conditions": "fog", "avoid": "night"}, "Add --prompt"),
        ({"prompts": "fog", "avoid": " "}, "--avoid is empty"),
        ({"prompts": "fog", "examples": "missing.jpg"}, "missing.jpg does not exist"),
    ],
)
def test_a_bad_request_is_refused(options, expected):
    assert expected in refusal(ConditionRequest.parse, **options)


def test_conditions_need_no_clip(source, scenes, tiny, condition_file, tmp_path, without_clip):
    options = {"conditions": ["night", condition_file], **tiny}
    model = ulda.adapt(source, scenes, out=tmp_path / "model", **options)
    stored = Simulation.load(model)
    assert [p.name for p in ulda.load(model).config.prompts] == ["night", "dim"]
    assert stored.config.roles["sky"] == ("sky",) and stored.config.horizon
    assert -0.6 <= stored.tensors["scene.exposure"][1].min() < -0.59
    assert stored.config.shares[0] > stored.config.shares[1] and not stored.config.matches

    simulated = Simulation.load(ulda.simulate(source, scenes, out=tmp_path / "fit", **options))
    assert torch.equal(simulated.scene_parameters(), stored.scene_parameters())
    rendered = ulda.render(scenes, out=tmp_path / "rendered", **options)
    assert len(list(rendered.glob("images/**/night/*.png"))) == 7
    report = tmp_path / "report.html"
    scores = ulda.stress(
        source, data=scenes, simulation=model, conditions="night", severity=1, report=report, **tiny
    )
    assert [score.prompt for score in scores] == ["night"]
    assert "--condition night" in Page(report).text
    assert "fitted already" in refusal(
        ulda.render, scenes, simulation=model, out=tmp_path / "other", **options
    )


def test_conditions_mix_with_sentences(source, scenes, tiny, tmp_path):
    out = ulda.simulate(
        source, scenes, prompts="a foggy road", conditions="night", out=tmp_path, **tiny
    )
    stored = Simulation.load(out)
    assert (stored.config.matches, stored.config.interpretations) == ((None, 1), (None, "fog"))
    assert len(stored.tensors["styles.mu"]) == 2


def test_a_method_with_no_renderer_gets_a_conditions_sentence(
    source, scenes, tiny, condition_file, tmp_path
):
    options = {"method": "poda", "out": tmp_path / "fit", **tiny}
    assert "dim.yaml" in refusal(
        ulda.simulate, source, scenes, conditions=condition_file, **options
    )
    assert "--avoid" in refusal(ulda.simulate, source, scenes, prompts="fog", avoid="a", **options)
    [prompt] = Simulation.load(
        ulda.simulate(source, scenes, conditions="night", **options)
    ).config.prompts
    assert (prompt.name, prompt.text) == ("night", "driving at night")


def test_examples_are_recorded_as_not_zero_shot(source, scenes, tiny, tmp_path):
    example = next((scenes.parent / "night/images").iterdir())
    options = with_settings(tiny, scene__styled=0)
    fit = ulda.simulate(source, scenes, examples=example, out=tmp_path / "fit", **options)
    assert len(Simulation.load(fit).config.run["example_digests"]) == 1
    model = ulda.adapt(source, scenes, simulation=fit, out=tmp_path / "model", **options)
    assert not ulda.load(model).config.is_zero_shot
    assert ulda.eval(model, data=scenes, splits="night")[0].images == 2


def test_a_directory_of_images_is_previewed_and_its_fit_adapted_from(
    source, scenes, tiny, tmp_path
):
    images = shutil.copytree(scenes.parent / "train/images", tmp_path / "frames")
    arguments = ["preview", images, "--condition", "fog", "--out", tmp_path / "cli.png"]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 0
    assert Image.open(tmp_path / "cli.png").height > 2 * 270
    fit = tmp_path / "fit"
    ulda.preview(images, prompts="at night", out=tmp_path / "a.png", save=fit, **tiny)
    stored = Simulation.load(fit)
    assert not stored.config.classes and stored.find_roles(CLASSES)["sky"] == ("sky",)
    model = ulda.adapt(source, scenes, simulation=fit, out=tmp_path / "model", **tiny)
    assert ulda.load(model).config.prompts == stored.config.prompts


def test_the_horizon_follows_from_labels_or_pixels():
    def detect(rows, classes=CITYSCAPES_CLASSES):
        names = [c.name for c in classes]
        labels = torch.tensor([names.index(name) for name in rows]).view(1, 3, 1)
        return detect_horizon_from_labels(labels, classes, find_roles(classes, SceneSettings()))

    assert detect(["sky", "building", "car"]) is True
    assert detect(["building", "car", "road"]) is True
    assert detect(["road", "building", "terrain"]) is False
    assert detect(["person", "person", "car"]) is None
    indoor = [Class(name=name, text=name, color=(0, 0, 0)) for name in ("ceiling", "wall", "floor")]
    assert detect(["ceiling", "wall", "floor"], indoor) is False
    texture = torch.tensor(np.stack([photo(seed=seed) for seed in range(8)])).movedim(-1, 1) / 255
    assert not detect_horizon_from_pixels(texture)
    assert detect_horizon_from_pixels(
        texture.lerp(torch.ones(()), torch.linspace(1, 0, 32)[:, None])
    )


def test_a_study_takes_sets_of_conditions(source, scenes, tiny, condition_file, without_clip):
    study = {
        "data": {"scenes": str(scenes)},
        "sources": {"day": {"data": "scenes", "model": str(source)}},
        "targets": {"night": {"data": "scenes"}},
        "conditions": {"dark": ["night", "dim.yaml"]},
        "methods": {"ours": {"method": "ulda-plus"}},
    }
    (path := condition_file.with_name("study.yaml")).write_text(json.dumps(study))
    [measurement] = ulda.study(path, out=path.with_name("out"), **tiny).measurements
    assert [p.name for p in ulda.load(measurement.model).config.prompts] == ["night", "dim"]
