"""ulda as a library: its arguments, its messages, and its host process."""

import inspect
import json
import pickle
import shutil
import subprocess
import sys

import huggingface_hub
import numpy as np
import pytest
import torch
from helpers import PROMPTS, ROOT, photo, refusal, stripes, write_video
from PIL import Image
from torchvision.transforms.functional import to_tensor

import ulda
from ulda.runtime import launching
from ulda.runtime.devices import Runtime

FUNCTIONS = [name for name in ulda.__all__ if inspect.isfunction(getattr(ulda, name))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function_names_a_bad_argument(name):
    function = getattr(ulda, name)
    first = next(iter(parameters := inspect.signature(function).parameters))
    required = [
        k for k, p in parameters.items() if p.default is p.empty and p.kind != p.VAR_KEYWORD
    ]
    assert f"Did you mean '{first}'" in refusal(function, **{f"{first}x": 1})
    assert f"got {first}=3.5" in refusal(function, **dict.fromkeys([first, *required], 3.5))
    assert "too many" in refusal(function, *[None] * 9)
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"prompts": ["fog", None]}, "a list (each item a string)"),
        ({"prompts": {"fog": 1}}, "a dict from a string to a string"),
        ({"overwrite": "no"}, "True or False"),
        ({"steps": True}, "a whole number"),
        ({"seed": None}, "seed=None"),
        ({"settings": 3}, "settings=3"),
        ({"out": b"out"}, "a string or a path"),
        ({"prompt": "fog"}, "Did you mean 'prompts'"),
    ],
)
def test_a_wrong_type_is_explained(change, said):
    assert said in refusal(ulda.adapt, "model", "data", **{"out": "out"} | change)


def test_generators_and_numpy_numbers_are_taken(source, scenes, tiny, tmp_path):
    assert "'out'" in refusal(ulda.train, scenes)
    out = ulda.train(scenes, out=tmp_path, seed=np.int64(3), steps=np.int64(2), **tiny)
    assert ulda.load(out).config.run["seed"] == 3
    scores = ulda.eval(iter([source]), data=scenes, splits=(name for name in ["day", "fog"]))
    assert [score.split for score in scores] == ["day", "fog"]


def test_a_mask_must_hold_class_indices(adapted):
    transform, mask = ulda.load_transform(adapted, p=1), stripes(0, 3, 255)
    for wrong in (to_tensor(Image.fromarray(mask)), mask / 255):
        assert "ToTensor" in refusal(transform, photo(), wrong)
    assert "value 26, but there are 8" in refusal(transform, photo(), stripes(7, 26))
    assert "NoneType" in refusal(transform, photo(), None)
    results = []
    for same in (mask, torch.tensor(mask).float()):
        torch.manual_seed(0)
        results.append(transform(photo(), same)[0])
    assert np.array_equal(*results)


def test_a_hub_error_is_shortened_between_words(monkeypatch):
    def failing(*args):
        raise OSError("unreachable " * 60)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", failing)
    quoted = refusal(ulda.load, "nobody/nothing").partition("(")[2].partition(")")[0]
    assert set(quoted.split()) == {"unreachable", "..."}


def test_a_simulation_of_other_classes_is_blamed(source, scenes, tiny, tmp_path):
    other = ROOT / "tests/fixtures/format-1/vit"
    for message in (
        refusal(ulda.eval, source, data=scenes, simulation=other),
        refusal(ulda.adapt, source, scenes, simulation=other, out=tmp_path, **tiny),
    ):
        assert f"The simulation {other} was fitted with other classes" in message
        assert "YAML" not in message


def test_the_report_has_the_runs_warnings(source, scenes, tmp_path, capsys):
    data = shutil.copytree(scenes.parent, tmp_path / "data") / scenes.name
    data.write_text(data.read_text().replace("day/", "train/"))
    ulda.eval(source, data=data, splits="day", report=tmp_path / "a.html")
    assert "inflates its score" in capsys.readouterr().err
    assert "inflates its score" in (tmp_path / "a.html").read_text()


def test_names_that_are_not_utf_8_are_escaped(source, scenes, tmp_path):
    data = shutil.copytree(scenes.parent, tmp_path / "d\udce9")
    for path in list(data.glob("day/*/*.png")):
        path.rename(path.with_name(f"caf\udce9{path.name}"))
    ulda.eval(source, data=data, splits="day", json=tmp_path / "a.json", report=tmp_path / "a.html")
    assert r"d\xe9" in json.loads((tmp_path / "a.json").read_bytes())["results"][0]["data"]
    assert r"caf\xe9000.png" in (tmp_path / "a.html").read_text("utf-8")
    (data / "day/images/caf\udce9001.png").write_text("not a picture")
    ulda.check(data, json=tmp_path / "b.json", sheet=tmp_path / "b.png")
    assert r"caf\xe9001.png" in json.loads((tmp_path / "b.json").read_bytes())["problems"][0]
    assert r"caf\xe9001.png" in refusal(ulda.predict, source, data / "day/images", out=tmp_path)


def test_an_interactive_slurm_shell_is_not_a_launched_job(source, scenes, monkeypatch):
    """`srun -n 2 --pty bash` sets all of these, but starts one shell."""
    [alone] = ulda.eval(source, data=scenes, splits="day")
    shell = {"NTASKS": "2", "NNODES": "1", "STEP_ID": "0", "PROCID": "0", "JOB_NAME": "bash"}
    for key, value in shell.items():
        monkeypatch.setenv(f"SLURM_{key}", value)
    started = []

    def spawn(runtime, devices, work):
        started.append(devices)
        return work(device=runtime)

    monkeypatch.setattr(launching, "_spawn", spawn)
    for devices in (1, 2):
        assert ulda.eval(source, data=scenes, splits="day", devices=devices) == [alone]
    assert started == [2]


# In a new process, where ulda's own imports count. Other libraries' imports are not ours to judge.
HOST_SCRIPT = """
import json, logging, os, random, sys, threading, warnings
import av, lightning_fabric, numpy, onnxruntime, onnxscript, open_clip, PIL.Image, timm, torch
import rich.progress, torch.onnx, torch._dynamo

def state():
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    return {
        "filters": list(warnings.filters),
        "levels": {name: getattr(loggers[name], "level", 0) for name in known},
        "environment": dict(os.environ),
        "random": (random.getstate(), numpy.random.get_state()[1].tolist()),
        "torch random": torch.get_rng_state().tolist(),
        "tf32": (torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32),
        "threads": (torch.get_num_threads(), sum(not t.daemon for t in threading.enumerate())),
        "modes": (torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled()),
        "limits": (PIL.Image.MAX_IMAGE_PIXELS, av.logging.get_level(), os.getcwd()),
    }

known = ["", *logging.root.manager.loggerDict]
before = state()
import ulda

data, prompts, options = json.loads(sys.argv[1])
ulda.check(data, sheet="sheet.png")
ulda.train(data, out="source", backbone="timm:resnet18", **options)
ulda.adapt("source", data, prompts=prompts, out="adapted", **options)
ulda.eval("adapted", data=data, splits="day", simulation="adapted", report="a.html")
ulda.predict(ulda.export("adapted", out="a.onnx"), ["sheet.png", "a.mp4"], out="masks")
ulda.load_transform("adapted")
changed = [key for key, value in state().items() if value != before[key]]
assert not changed, changed
"""


def test_calls_leave_the_host_as_it_was(scenes, tiny, tmp_path):
    write_video(tmp_path / "a.mp4", [0, 1])
    inputs = json.dumps([scenes, PROMPTS[:1], tiny], default=str)
    subprocess.run([sys.executable, "-c", HOST_SCRIPT, inputs], cwd=tmp_path, check=True)


def test_precision_32_turns_off_tf32_only_while_it_works():
    assert torch.backends.cudnn.allow_tf32
    with Runtime(torch.device("cuda", 0), "32").applied():
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32
