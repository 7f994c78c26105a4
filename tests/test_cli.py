import inspect
import json
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, flags

import ulda
from ulda import cli
from ulda.api.options import FitOptions


@pytest.fixture
def run(monkeypatch, capsys):
    """Run a command here. Returns its exit code or error message, and its standard output."""

    def command(*words):
        monkeypatch.setattr(sys, "argv", ["ulda", *map(str, words)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code, capsys.readouterr().out

    return command


def test_help_and_check_load_no_torch(scenes):
    for words in (["adapt", "--help"], ["check", scenes]):
        command = [sys.executable, "-X", "importtime", "-m", "ulda", *words]
        assert (
            " torch"
            not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
        )


@pytest.mark.parametrize("command", cli.app.registered_commands, ids=lambda c: c.callback.__name__)
def test_each_command_offers_what_its_function_does(command):
    name = command.callback.__name__.replace("evaluate", "eval")
    offered = set(inspect.signature(getattr(ulda, name)).parameters)
    if "options" in offered:
        offered = offered - {"options"} | FitOptions.__optional_keys__
    assert set(inspect.signature(command.callback).parameters) == offered


def test_the_demo(run, tiny, tmp_path, monkeypatch):
    code, shown = run("demo", "--out", tmp_path, *flags(tiny))
    assert code == 0
    assert "night" in shown
    assert len(json.loads((tmp_path / "scores.json").read_text())["results"]) == 9
    assert f"{tmp_path / 'fast.onnx'} takes" in shown
    assert (tmp_path / "report.html").exists()
    assert "--overwrite" in run("demo", "--out", tmp_path)[0]
    monkeypatch.setattr("ulda.api.demo.EXPORT_PACKAGES", ["not_installed"])
    code, shown = run("demo", "--out", tmp_path, "--overwrite", *flags(tiny))
    assert code == 0
    assert f"{tmp_path / 'fast'} takes" in shown


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["train", "no/such.yaml"], "no/such.yaml does not exist"),
        (["train", "citiscapes:."], "cityscapes"),
        (["train", "DATA", "--set", "simulate.step=3"], "Did you mean 'simulate.steps'"),
        (["train", "DATA", "--set", "crop=big"], "'big'"),
        (["train", "DATA", "--set", "crop"], "KEY=VALUE"),
        (["train", "DATA", "--config", "none.yaml"], "none.yaml"),
        (["train", "DATA", "--steps", "0"], "--steps"),
        (["train", "DATA", "--recipe", "fast"], "quick, standard, paper"),
        (["train", "DATA", "--backbone", "vgg"], "clip-rn50"),
        (["train", "DATA", "--backbone", "timm:resnet5o"], "Did you mean"),
        (["train", "DATA", "--device", "cuda:99"], "--device cpu"),
        (["train", "DATA", "--scales", "1;0.5"], "1,0.5"),
        (["train", "DATA", "--weights", "nowhere"], "hf download"),
        (["adapt", "MODEL", "DATA", "--method=ulda"], "No prompt"),
        (["adapt", "MODEL", "DATA", "--prompt", "fog", "--prompt", " "], "Prompt 2 is empty"),
        (["adapt", "MODEL", "DATA", "--prompt", "thick fog " * 40], "too long for CLIP"),
        (["adapt", "MODEL", "DATA", "--prompt", "fog", "--weights", "nowhere"], "resnet50_clip"),
        (["adapt", "./gone", "DATA", "--prompt", "fog"], "gone does not exist"),
        (["simulate", "MODEL", "DATA", "--prompt", "fog", "--method", "finetune"], "no simulation"),
        (["predict", "MODEL", "gone.jpg"], "gone.jpg does not exist"),
        (["import", "gone.pth"], "gone.pth"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(run, source, scenes, tmp_path, words, said):
    names = {"MODEL": source, "DATA": scenes}
    message, _ = run(*(names.get(word, word) for word in words), "--out", tmp_path / "out")
    assert said in message
    assert "\n" not in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("option", ["--data", "--split", "--severity"])
def test_stress_drops_no_repeated_option(run, option):
    assert f"takes one {option}" in run("stress", "model", option, "1", f"{option}=0.5")[0]


def exhaust_cpu(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)


def exhaust_gpu(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


@pytest.mark.parametrize("exhaust", [exhaust_cpu, exhaust_gpu])
def test_an_imported_network_that_runs_out_of_memory_says_so(run, exhaust, tmp_path, monkeypatch):
    monkeypatch.setattr("ulda.models.imported.OnnxGraph.output", exhaust)
    model, image = (ROOT / "tests/fixtures" / at for at in ("format-3/onnx", "format-1/images"))
    assert run("predict", model, image, "--out", tmp_path)[0].startswith("Error: Out of memory.")


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("ulda.models.folder.empty_backbone", ["export", "MODEL"]),
        ("ulda.models.imported.Smp.read", ["import", "SMP"]),
        ("torch.load", ["import", "FILE"]),
    ],
)
def test_weights_that_do_not_fit_are_not_called_damaged(
    run, step, words, source, tmp_path, monkeypatch
):
    (tmp_path / "config.json").write_text('{"_model_class": "Unet"}')
    torch.save({}, tmp_path / "model.pth")
    monkeypatch.setattr(step, exhaust_cpu)
    names = {"MODEL": source, "SMP": tmp_path, "FILE": tmp_path / "model.pth"}
    message, _ = run(*(names.get(word, word) for word in words), "--out", tmp_path / "a.onnx")
    assert message.startswith("Error: Out of memory.")


def test_ulda_refuses_other_backbones_by_name(run, scenes, tiny, tmp_path):
    model = ulda.train(scenes, backbone="dinov2-s", out=tmp_path / "a", **tiny)
    assert (
        "dinov2-s"
        in run("adapt", model, scenes, "--prompt=fog", "--method=ulda", "--out", tmp_path / "b")[0]
    )


def test_check_fails_on_a_problem_in_any_split(run, scenes, tmp_path):
    assert run("check", scenes)[0] == 0
    broken = (
        scenes.read_text()
        .replace(": train/", f": {scenes.parent}/train/")
        .replace(", masks: train", "")
    )
    (tmp_path / "dataset.yaml").write_text(broken)
    assert "3 problem(s)" in run("check", tmp_path)[0]
