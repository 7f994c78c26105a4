"""The benchmark scripts run, and the steps that they time never read a value back."""

import shutil
from itertools import islice

import default_model
import gpu_check
import literal
import ranking
import speed
import torch
import workloads
from helpers import ROOT, photo

import ulda
from ulda.api.torch_models import open_segmenter
from ulda.data.batch import to_tensor
from ulda.runtime.devices import Runtime
from ulda.simulation.clip import Clip


def test_the_gpu_script_runs_on_a_cpu(capsys):
    assert gpu_check.main(["--device=cpu", "--precision=32", "--sizes=tiny", "--repeats=1"])
    shown = capsys.readouterr().out
    assert all(f"| {name} | ulda |" in shown for name in speed.WORK)
    assert "| predict | ulda int8 |" in shown
    assert "mIoU after distill" in shown
    assert "Frames a second" in shown


def test_the_gpu_script_notices_a_device_that_computes_otherwise(weights, tmp_path, monkeypatch):
    honest, errors = gpu_check.results, iter([1, 1.05, 1.2])  # the CPU, the device, mixed precision

    def faulty(bench):
        error = next(errors)
        return {name: error * value for name, value in honest(bench).items()}

    monkeypatch.setattr(gpu_check, "results", faulty)
    checks = gpu_check.check(
        tmp_path, workloads.SIZES["tiny"], {"device": "cpu", "weights": weights}
    )
    assert [value > limit for _, value, limit in islice(checks, 5)] == [True] * 5


def test_the_speed_script_measures_the_fits(capsys):
    speed.main(["--random-weights", "--sizes=tiny", "--repeats=1", "--only=convergence,scene"])
    assert "3 SGD steps reach" in capsys.readouterr().out


def test_the_default_model_script_times_each_way(capsys):
    default_model.main([str(ROOT / "tests/fixtures/format-2/vit"), "--size=96x72", "--repeats=1"])
    assert capsys.readouterr().out.count("x |") == 4


def test_the_baseline_predicts_as_ulda_does(source, weights):
    segmenter, images = open_segmenter(source, None)[0], to_tensor(photo(80, 64)[None])
    network = literal.Network(Clip(weights, Runtime.choose("cpu")).model.visual, segmenter.head)
    expected = network.logits(network.low_level(images), (64, 80))
    torch.testing.assert_close(segmenter(images), expected, rtol=1e-3, atol=1e-3)


def test_the_ranking_script_runs(source, adapted, scenes, tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(
        ranking.Albumentations, "__call__", lambda _, image, mask, *__: (~image, mask, None)
    )
    real = shutil.copytree(scenes.parent, tmp_path / "real") / scenes.name
    real.write_text(real.read_text().replace("fog:", "weather:"))
    prompts, fit = ranking.PROMPTS, tmp_path / "fit"
    ulda.preview(scenes, prompts=prompts, out=tmp_path / "a.png", save=fit, **tiny)
    inputs = ["--day", scenes, "--real", real, "--simulation", fit, "--pair", source, adapted]
    ranking.main([*map(str, [source, adapted, *inputs])])
    before, after = ulda.eval([source, adapted], data=real, splits="weather")
    assert capsys.readouterr().out.split()[-2] == f"{after.miou - before.miou:+.1f}"
