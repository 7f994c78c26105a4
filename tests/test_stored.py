"""Model folders: damaged, newer, remote, imported, and as the first release wrote them."""

import json
import shutil
import zipfile
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
from helpers import ROOT, refusal
from PIL import Image
from safetensors.torch import load_file

import ulda

FORMAT_1, FORMAT_2 = (ROOT / f"tests/fixtures/format-{number}" for number in (1, 2))


@pytest.fixture
def folder(source, tmp_path):
    return shutil.copytree(source, tmp_path / "model")


def rewrite(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_adapted(before, after):
    """The head has learnt, the backbone is the same, and the stored simulation was kept whole."""
    old, new = (load_file(folder / "model.safetensors") for folder in (before, after))
    assert {key.split(".")[0] for key in old if not torch.equal(old[key], new[key])} == {"heads"}
    old, new = (load_file(folder / "simulation.safetensors") for folder in (before, after))
    torch.testing.assert_close({key: new[key] for key in old}, old)


@pytest.mark.parametrize("name", ["clip", "vit"])
def test_format_1_still_opens(name, tiny, tmp_path):
    """These files stand for what users have stored. Never regenerate them."""
    model, data = FORMAT_1 / name, FORMAT_1 / "dataset.yaml"
    mask = ulda.load(model, precision=32).predict(FORMAT_1 / "images/a.png")
    assert (mask == np.array(Image.open(FORMAT_1 / f"{name}.png"))).mean() > 0.999
    assert ulda.check(data).splits["train"].pixels == json.loads(
        (FORMAT_1 / "pixels.json").read_text()
    )
    assert_adapted(model, ulda.adapt(model, data, simulation=model, out=tmp_path, **tiny))


def test_format_1_styles_still_open(tiny, tmp_path):
    out = ulda.adapt(
        FORMAT_1 / "clip",
        FORMAT_1 / "dataset.yaml",
        simulation=FORMAT_1 / "styles",
        out=tmp_path,
        **tiny,
    )
    assert ulda.load(out).config.method == "ulda"


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("damage", ["missing", "cut", "flipped"])
def test_a_damaged_folder_is_refused_by_name(folder, name, damage):
    path = folder / name
    content = path.read_bytes()
    path.write_bytes(content[:-9] if damage == "cut" else content[:-2] + b"\x01\x02")
    if damage == "missing":
        path.unlink()
    assert name in refusal(ulda.load, folder)


def test_a_newer_or_mismatched_config_is_refused(folder):
    rewrite(folder, classes=json.loads((folder / "config.json").read_text())["classes"][1:])
    assert "does not describe the weights" in refusal(ulda.load, folder)
    rewrite(folder, format_version=4)
    assert "format 4" in refusal(ulda.load, folder)


def test_hub_ids_and_working_offline(source, monkeypatch, tmp_path, scenes):
    def download(repository, name):
        if repository != "someone/model":
            raise OSError("no route")
        return str(source / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    assert ulda.load("someone/model").config == ulda.load(source).config
    assert "someone/else" in refusal(ulda.load, "someone/else")
    assert "--weights" in refusal(ulda.train, scenes, out=tmp_path)


class Creates:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_import_runs_no_code(tmp_path):
    torch.save({"model_state": Creates(tmp_path / "ran")}, tmp_path / "a.pth")
    assert "could run code" in refusal(
        ulda.import_checkpoint, tmp_path / "a.pth", out=tmp_path / "out"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["a.pth"]


def test_import_reads_numpy_1_scalars_and_refuses_other_networks(tmp_path):
    path = tmp_path / "a.pth"
    content = {"model_state": {"fc.weight": torch.ones(1)}, "best_score": np.float64(1)}
    torch.save(content, tmp_path / "numpy-2.pth")
    with zipfile.ZipFile(tmp_path / "numpy-2.pth") as new, zipfile.ZipFile(path, "w") as old:
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core", b"numpy.core"))
    assert "does not hold DeepLabv3+" in refusal(ulda.import_checkpoint, path, out=tmp_path / "out")


@pytest.mark.parametrize(("name", "head"), [("vit", None), ("heads", "night"), ("heads", "fog")])
def test_format_2_still_opens(name, head, tiny, tmp_path):
    """As above. `heads` is a CLIPstyler model, with its stylised images."""
    model = FORMAT_2 / name
    mask = ulda.load(model, head=head, precision=32).predict(FORMAT_1 / "images/a.png")
    assert (mask == np.array(Image.open(FORMAT_2 / f"{head or name}.png"))).mean() > 0.999
    data = FORMAT_1 / "dataset.yaml"
    out = ulda.adapt(model, data, head=head, simulation=model, out=tmp_path, **tiny)
    assert_adapted(model, out)


def test_a_format_1_model_keeps_its_decoder_when_adapted(tiny, tmp_path):
    ulda.adapt(FORMAT_1 / "vit", FORMAT_1 / "dataset.yaml", method="finetune", out=tmp_path, **tiny)
    assert ulda.load(tmp_path).config.architecture["decoder"] == "stride-4"


@pytest.mark.parametrize("name", ["smp", "segformer", "onnx", "module"])
def test_format_3_still_opens(name, tmp_path):
    """As above, for imported networks."""
    model = ROOT / "tests/fixtures/format-3" / name
    mask = ulda.load(model, precision=32).predict(FORMAT_1 / "images/a.png")
    assert (mask == np.array(Image.open(model.with_suffix(".png")))).mean() > 0.999
    assert any(ulda.export(model, format="native", out=tmp_path).glob("model.*"))
