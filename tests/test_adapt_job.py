"""`ulda adapt` as the whole job: import, teacher, real frames, control, scores and verdict."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch
import yaml
from helpers import Page, flags, refusal, same_weights, save, with_settings
from typer.testing import CliRunner

import ulda
from ulda import cli
from ulda.data.synthetic import draw_scene
from ulda.evaluation.intervals import Estimate
from ulda.models.checkpoints import Checkpoints
from ulda.reports.verdict import format_verdict
from ulda.runtime.schedule import Schedule, Stage
from ulda.simulation.stored import Simulation
from ulda.transforms import RandomCondition
from ulda.transforms.condition_files import BUILTIN_CONDITIONS


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    torch.manual_seed(0)
    directory = tmp_path_factory.mktemp("network")
    smp.Unet("tu-test_resnet", 3, None, decoder_channels=(4, 4, 4), classes=8).save_pretrained(
        directory
    )
    return directory


@pytest.fixture(scope="module")
def options(tiny):
    """Random weights are near chance, so the check cannot choose their normalisation."""
    changes = {"score__enabled": True, "score__synthetic_frames": 1, "adapt__check": False}
    return with_settings(tiny, **changes) | {"normalize": "imagenet"}


@pytest.fixture(scope="module")
def target(scenes, tmp_path_factory):
    """Two labelled night frames, whose classes are listed in another order than the source's."""
    directory = tmp_path_factory.mktemp("target")
    for seed in (201, 202):
        for kind, image in zip(
            ("images", "masks"), draw_scene(seed, (96, 72), "night"), strict=True
        ):
            save(directory / kind / f"{seed}.png", image)
    classes = yaml.safe_load(scenes.read_text())["classes"][::-1]
    splits = {"train": {"images": "images", "masks": "masks"}}
    (directory / "dataset.yaml").write_text(yaml.safe_dump({"classes": classes, "splits": splits}))
    return directory


def test_one_command_ends_with_a_verdict_and_a_native_network(network, scenes, options, tmp_path):
    out = tmp_path / "robust"
    words = ["adapt", str(network), str(scenes), f"--out={out}", "--control", *flags(options)]
    output = CliRunner().invoke(cli.app, words, catch_exceptions=False).stdout
    config, scores = ulda.load(out).config, json.loads((out / "scores.json").read_text())
    assert [prompt.name for prompt in config.prompts] == list(BUILTIN_CONDITIONS)
    shares = Simulation.load(out).config.shares
    assert shares == RandomCondition().simulation.config.shares and sum(shares) == pytest.approx(1)
    assert shares[0] == max(shares)
    assert config.is_zero_shot and not (out / ".resume").exists()
    assert output.splitlines()[-len(scores["verdict"]) :] == scores["verdict"]
    assert scores["verdict"][4].startswith("Daytime") and scores["verdict"][4].endswith("on: day.")
    assert scores["verdict"][1].strip() in Page(out / "report.html").text
    assert scores["provenance"]["command"].startswith(f"ulda adapt {network} {scenes} --out")

    real = [row for row in scores["results"] if not row["synthetic"]]
    assert [row["model"] for row in real] == [str(network), str(out / "control"), str(out)] * 3
    assert len(scores["results"]) == len(real) + 3 * len(BUILTIN_CONDITIONS)
    expected = ulda.eval(out, data=scenes, precision=32)
    assert [row["miou"] for row in real[2::3]] == [score.miou for score in expected]

    control = ulda.adapt(network, scenes, method="finetune", out=tmp_path / "control", **options)
    assert same_weights(control, out / "control") and not same_weights(control, out)
    exported = ulda.export(out, format="native", out=tmp_path / "native")
    assert same_weights(exported, out / "native")
    assert isinstance(smp.from_pretrained(out / "native"), smp.Unet)
    assert "with no image of them" in (out / "native/ULDA.md").read_text()


def test_held_out_frames_change_no_weight_and_cannot_fail_the_run(
    network, scenes, options, tmp_path, capsys
):
    data = shutil.copytree(scenes.parent, tmp_path / "data")
    shutil.rmtree(data / "fog")
    (frame := data / "night/images/001.png").write_bytes(frame.read_bytes()[:200])
    job = options | {"conditions": "night"}
    damaged = ulda.adapt(network, data, out=tmp_path / "a", **job)
    messages = capsys.readouterr().err
    assert "'fog' will not be scored" in messages and "001.png" in messages
    assert same_weights(damaged, ulda.adapt(network, scenes, out=tmp_path / "b", **job))
    stale = refusal(ulda.adapt, network, data, out=tmp_path / "b", resume=True, **job)
    assert "held out data or scoring has changed" in stale


def test_a_run_that_fails_in_scoring_can_finish_without_it(
    network, scenes, options, tmp_path, monkeypatch
):
    def exhaust_memory(*_):
        raise MemoryError

    monkeypatch.setattr("ulda.api.verdict.Verdict.write_files", exhaust_memory)
    job = {"method": "finetune", "out": tmp_path, "resume": True}
    with pytest.raises(MemoryError):
        ulda.adapt(network, scenes, **job, **options)
    ulda.adapt(network, scenes, **job, **with_settings(options, score__enabled=False))
    assert (tmp_path / "native").is_dir() and not (tmp_path / "scores.json").exists()


def test_real_frames_are_used_recorded_and_resumed(
    network, scenes, target, options, tmp_path, monkeypatch, capsys
):
    save(tmp_path / "footage/blank.png", np.zeros((72, 96, 3), np.uint8))
    for seed in (301, 302, 303):
        save(tmp_path / f"footage/{seed}.png", draw_scene(seed, (96, 72), "night")[0])
    job = options | {"unlabelled": tmp_path / "footage", "labelled": target, "conditions": "night"}
    job |= {"control": True}
    unbroken = ulda.adapt(network, scenes, out=tmp_path / "unbroken", **job)
    config = ulda.load(unbroken).config
    assert (config.unlabelled_frames, config.labelled_frames, config.is_zero_shot) == (3, 2, False)
    teacher, control = (ulda.load(unbroken / name).config for name in ("teacher", "control"))
    assert (teacher.backbone, teacher.labelled_frames, control.is_zero_shot) == (
        "dinov2-b",
        2,
        True,
    )
    for card in ("README.md", "native/ULDA.md"):
        text = (unbroken / card).read_text()
        assert "3 unlabelled frame(s)" in text and "2 labelled frame(s)" in text
        assert "no image of them" not in text
    assert "not zero-shot" in json.loads((unbroken / "scores.json").read_text())["verdict"][-1]
    assert "whole run: " in capsys.readouterr().err
    ulda.eval(unbroken, data=target, splits="train")
    assert "trained on" in capsys.readouterr().err

    save_checkpoint, interruption_count = Checkpoints.save, 0

    def save_then_interrupt(checkpoints, stage, state):
        save_checkpoint(checkpoints, stage, state)
        if state:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_then_interrupt)
    while not (tmp_path / "resumed/config.json").exists():
        try:
            ulda.adapt(network, scenes, out=tmp_path / "resumed", resume=True, **job)
        except KeyboardInterrupt:
            interruption_count += 1
    assert interruption_count == 4  # the teacher's two stages, the network and the control
    assert all(
        same_weights(unbroken / x, tmp_path / "resumed" / x) for x in ("", "teacher", "control")
    )


def test_labelled_frames_need_no_teacher_and_are_inherited(source, scenes, target, tiny, tmp_path):
    job = {"conditions": "night", **tiny}
    first = ulda.adapt(source, scenes, labelled=target, out=tmp_path / "a", **job)
    assert not (first / "teacher").exists()
    assert not same_weights(first, ulda.adapt(source, scenes, out=tmp_path / "b", **job))
    taught = ulda.adapt(source, scenes, teacher=first, labelled=target, out=tmp_path / "c", **job)
    assert ulda.load(taught).config.labelled_frames == 2


def test_a_finished_teacher_outlives_an_early_interruption(
    source, scenes, tiny, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("ulda.api.teacher._remove_styles", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ulda.adapt(source, scenes, conditions="fog", teacher="auto", out=tmp_path, **tiny)
    assert (tmp_path / ".resume/state/teacher-source/model.safetensors").is_file()


def test_the_verdict_compares_like_with_like_and_marks_seen_frames(
    network, scenes, options, tmp_path
):
    content = yaml.safe_load(scenes.read_text())
    night = {kind: str(scenes.parent / path) for kind, path in content["splits"]["night"].items()}
    (labelled := tmp_path / "night.yaml").write_text(
        yaml.safe_dump(content | {"splits": {"night": night}})
    )
    job = {"method": "finetune", "labelled": labelled, "scales": "1,1.5", **options}
    out = ulda.adapt(network, scenes, out=tmp_path / "out", **job)
    scores = json.loads((out / "scores.json").read_text())
    assert {tuple(row["scales"]) for row in scores["results"]} == {(1, 1.5)}
    assert [line.split()[0] for line in scores["verdict"] if "inflated" in line] == ["night"]


def test_bad_options_are_refused_and_leave_nothing(network, source, scenes, target, tiny, tmp_path):
    def get_refusal(model=source, **changes):
        return refusal(ulda.adapt, model, scenes, out=tmp_path / "out", **tiny | changes)

    (tmp_path / "cut.mp4").write_text("not a video")
    assert "--normalize would have no effect" in get_refusal(normalize="imagenet")
    assert "--normalize" in get_refusal(network)
    assert "--teacher none" in get_refusal(unlabelled=target / "images", teacher="none")
    assert "cut.mp4" in get_refusal(unlabelled=tmp_path / "cut.mp4")
    assert "Leave out --control" in get_refusal(method="finetune", control=True)
    assert "source data already" in get_refusal(labelled=scenes)
    assert "nowhere" in get_refusal(labelled=tmp_path / "nowhere")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("interval", "daytime_splits", "expected"),
    [
        ((-3, -1), ["val"], "Daytime got worse, on: val."),
        ((-5, 1), ["val"], "Daytime did not get clearly worse, on: val."),
        ((-3, -1), [], "No held-out split shows daytime, so a loss by day would go unnoticed."),
    ],
)
def test_the_verdict_on_daytime_follows_the_interval(interval, daytime_splits, expected):
    change = SimpleNamespace(miou=Estimate(-2, interval))
    fields = {"split": "val", "images": 9, "synthetic": False, "zero_shot": True}
    group = [SimpleNamespace(miou=x, change_from=lambda _: change, **fields) for x in (60, 58)]
    _, row, daytime = format_verdict([group], daytime_splits)
    assert row.startswith("  val (9 frames): 60.0 -> 58.0") and daytime == expected


def test_a_measured_pace_corrects_the_later_stages_of_its_workload():
    schedule = Schedule()
    stages = [Stage("a", 10, "Bar", "x"), Stage("b", 20, "Bar", "x"), Stage("c", 5)]
    with schedule.plan_stages(stages):
        schedule.start_stage("a")
        with schedule.plan_stages([Stage("b", 1000)]):  # an inner run
            schedule.start_stage("b")
            assert schedule.estimate_remaining_seconds("Bar", 30, 12) == 12 + 3 * 20 + 5
    assert schedule.estimate_remaining_seconds("Bar", 30, 12) is None
