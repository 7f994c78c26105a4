"""Dry runs, subsets, the user's own methods, and what a study must not reuse or leave unsaid."""

import json
import re
import shutil
import sys
from importlib import metadata
from pathlib import Path

import networks
import pytest
import yaml
from helpers import ROOT, TINY, refusal, same_weights, with_settings
from typer.testing import CliRunner

import ulda
from ulda import cli
from ulda.methods import Method, Section, registry

EXAMPLE = re.findall(r"```python\n(.*?)```", (ROOT / "docs/studies.md").read_text("utf-8"), re.S)[0]


@pytest.fixture(autouse=True)
def isolate_registry(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_external_methods", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    Path("dimming.py").write_text(EXAMPLE)


@pytest.fixture
def write_study(source, scenes):
    def write(name="study.yaml", **changes):
        content = {
            "recipe": "quick",
            "settings": TINY,
            "data": {"scenes": str(scenes)},
            "sources": {"day": {"data": "scenes", "model": str(source)}},
            "targets": {"night": {"data": "scenes"}},
            "methods": {"Source": {"method": "source"}},
        }
        Path(name).write_text(yaml.safe_dump(content | changes, sort_keys=False))
        return name

    return write


def test_the_manuals_method_runs_from_a_file_and_as_an_instance(source, scenes, tiny):
    def adapt(out, method, strength, **options):
        settings = with_settings(tiny, dimming__strength=strength)
        return ulda.adapt(source, scenes, method=method, out=out, **settings, **options)

    first = adapt("first", "dimming.py:Dimming", 0.9)
    config = ulda.load(first).config
    assert (config.method, config.run["settings"]["dimming"]) == ("dimming", {"strength": 0.9})
    assert same_weights(first, adapt("instance", type(registry.find_method("dimming"))(), 0.9))
    assert not same_weights(first, adapt("weaker", "dimming.py:Dimming", 0.1))
    adapt("first", "dimming.py:Dimming", 0.9, resume=True)
    Path("dimming.py").write_text(EXAMPLE.replace("(1 -", "(2 -"))
    assert "method has changed" in refusal(adapt, "first", "dimming.py:Dimming", 0.9, resume=True)


def test_a_study_redoes_only_the_method_that_was_edited(write_study):
    rows = {"Control": {"method": "finetune"}}
    rows["Mine"] = {"method": "dimming", "settings": {"dimming.strength": 0.9}}
    path = write_study(methods=rows)
    Path("dimming.py").write_text(EXAMPLE + "def unused():\n    import dimming_helper\n")
    Path("dimming_helper.py").write_text("GAIN = 1\n")
    options = {"out": "out", "method": "dimming.py:Dimming"}
    assert "Unknown method 'dimming'" in refusal(ulda.study, path, out="out")
    assert ulda.study(path, **options).rows == ["Control", "Mine"]
    assert ulda.study(path, dry_run=True, **options).estimated_seconds == 0
    Path("dimming_helper.py").write_text("GAIN = 2\n")
    assert [run.row for run in ulda.study(path, dry_run=True, **options).pending_runs] == ["Mine"]


def test_a_study_file_runs_no_code(write_study):
    Path("dimming.py").write_text("open('ran', 'w').close()\n" + EXAMPLE)
    path = write_study(methods={"Mine": {"method": "dimming.py:Dimming"}})
    assert "Unknown method" in refusal(ulda.study, path, out="out")
    assert not Path("ran").exists()


def test_an_entry_point_registers_a_module(monkeypatch):
    Path("dimming.py").rename("dimming_plugin.py")
    entry_point = metadata.EntryPoint("dimming", "dimming_plugin:Dimming", "ulda.methods")
    monkeypatch.setattr(metadata, "entry_points", lambda group: metadata.EntryPoints([entry_point]))
    assert type(registry.find_method("dimming")).__module__ == "dimming_plugin"
    assert registry.create_settings().flat()["dimming.strength"] == 0.5


def test_a_faulty_method_is_refused():
    class Clashing(Section):
        key, stages = "adapt", ("adapt",)

    def define(**attributes):
        return type("Mine", (Method,), {"name": "mine", "simulates": False} | attributes)()

    for method, expected in (
        ("dimming.py:Dim", "no subclass"),
        ("absent.py:Dimming", "Cannot read absent.py"),
        ("absent_module:Dimming", "did not load"),
        (define(name="ulda"), "one of its own"),
        (define(simulates=True), "no simulate()"),
        (define(sections=(Clashing,)), "reserved"),
    ):
        assert expected in refusal(registry.resolve_method, method)


def test_a_dry_run_lists_shared_runs_once_and_every_missing_input():
    plan = ulda.study(ROOT / "studies/paper/table-1.yaml", dry_run=True, data="acdc=absent")
    stages = [run.stage for run in plan.runs]
    assert [stages.count(stage) for stage in ("train", "simulate", "adapt")] == [1, 10, 13]
    assert any("acdc.vision.ee.ethz.ch" in message for message in plan.missing_inputs)
    assert plan.estimated_seconds > 0
    assert not Path("runs").exists()


def test_only_selects_rows(write_study):
    path = write_study(methods={"Source": {"method": "source"}, "Control": {"method": "finetune"}})
    output = CliRunner().invoke(cli.app, ["study", path, "--dry-run", "--only", "con*"]).output
    assert "1 of 1 runs remain" in output
    assert ulda.study(path, out="out", only="source").rows == ["Source"]
    assert not list(Path("out/runs").glob("finetune-*"))
    assert "matches no row" in refusal(ulda.study, path, dry_run=True, only="Contr")


def test_a_model_that_is_imported_again_is_scored_again(write_study, scenes):
    networks.smp(Path("network").absolute())
    path = write_study(
        sources={"day": {"data": "scenes", "model": "imported"}},
        settings=TINY | {"adapt.check": False},
        methods={"Source": {"method": "source"}, "Control": {"method": "finetune"}},
    )
    for count, normalize in enumerate(("imagenet", "none"), 1):
        options = {"classes": scenes, "normalize": normalize, "size": "64x64", "overwrite": True}
        model = ulda.import_checkpoint("network", out="imported", **options)
        [expected] = ulda.eval(model, data=scenes, splits="night")
        assert (
            ulda.study(path, out="out", resume=True).cell("Source", "night").mean == expected.miou
        )
        assert len(list(Path("out/runs/scores").iterdir())) == 2 * count


def test_a_study_warns_and_marks_as_eval_does(write_study, source, scenes):
    data, model = (
        shutil.copytree(scenes.parent, Path("data")),
        shutil.copytree(source, Path("model")),
    )
    for kind in ("images", "masks"):
        shutil.copy(data / f"train/{kind}/000.png", data / f"night/{kind}/copy.png")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"unlabelled_frames": 5}))
    path = write_study(
        "a>b).yaml", data={"scenes": "data"}, sources={"day": {"data": "scenes", "model": "model"}}
    )
    results = ulda.study(path, out="out")
    markdown = Path("out/a>b).md").read_text("utf-8")
    assert "Source (not zero-shot)" in markdown and not results.cells[0].zero_shot
    assert "are in 'train' too" in markdown and "was trained on images" in markdown
    assert "](a%3Eb%29-chart.png)" in markdown


def test_a_target_may_be_some_frames_and_some_classes(write_study, source, scenes):
    [name, *_] = [entry.name for entry in ulda.load(source).classes]
    target = {"data": "scenes", "images": "night/*/00[01].png", "classes": name}
    [run] = ulda.study(write_study(targets={"night": target}), out="out").measurements
    assert (run.images, run.miou) == (2, run.iou[name])
