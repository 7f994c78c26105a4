"""One contract for every kind of network that users bring."""

import json

import networks
import numpy as np
import pytest
import torch
from helpers import photo, refusal, same_weights, save, with_settings
from PIL import Image
from safetensors.torch import load_file
from test_resume import interrupt_after_saves

import ulda
from ulda.data.synthetic import CLASSES, draw_scene

TRAINABLE = ["smp", "torchvision", "segformer", "upernet", "mask2former", "module"]
FRAME = np.array(draw_scene(3, (96, 80))[0])


class Brought:
    def __init__(self, name, folder):
        torch.manual_seed(0)
        self.name, self.folder, self.theirs = name, folder, folder / "theirs"
        self.theirs.mkdir()
        self.kind = kind = getattr(networks, name)(self.theirs)
        if name == "module":
            self.model = ulda.wrap(kind.source, **kind.options)
        else:
            self.model = ulda.import_checkpoint(kind.source, out=folder / "model", **kind.options)


@pytest.fixture(scope="module", params=[*TRAINABLE, "onnx"])
def brought(request, tmp_path_factory):
    return Brought(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def unchecked(tiny):
    """Random networks score near chance."""
    return with_settings(tiny, adapt__check=False, adapt__lr=0.003, checkpoint_every=2)


@pytest.fixture(scope="module")
def night(scenes, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("night")
    ulda.preview(scenes, prompts="night", out=folder / "a.png", save=folder / "fit", **tiny)
    return folder / "fit"


def agreement(model, kind, folder, pixels=FRAME):
    theirs = kind.mask(folder, pixels)
    assert len(np.unique(theirs)) > 1
    return (ulda.load(model).predict(pixels) == theirs).mean()


def test_it_gives_its_own_librarys_masks(brought):
    for pixels in (FRAME, np.array(draw_scene(4, (320, 160))[0])):
        assert agreement(brought.model, brought.kind, brought.theirs, pixels) >= 0.999


def test_it_is_scored_and_run_at_any_size(brought, scenes, tmp_path):
    model = ulda.load(brought.model)
    assert [c.name for c in model.classes] == list(CLASSES)
    for size in ((33, 47), (5, 3), (201, 97)):
        assert model.predict(photo(*size)).shape == size[::-1]
    [score] = ulda.eval(brought.model, data=scenes, splits="day", report=tmp_path / "a.html")
    assert score.images == 3 and 0 <= score.miou < 100
    [mask] = ulda.predict(brought.model, save(tmp_path / "a.png", FRAME), out=tmp_path / "out")
    assert np.array_equal(np.array(Image.open(mask)), model.predict(FRAME))


def native_state(folder):
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize("tune", ["all", "adapters"])
def test_it_is_adapted_and_comes_back_as_it_came(brought, tune, scenes, night, unchecked, tmp_path):
    options = with_settings(unchecked, tune=tune, batch_size=1, adapt__norm_momentum=0.1)
    job = {"simulation": night, "out": tmp_path / "adapted", **options}
    before = ulda.export(brought.model, format="native", out=tmp_path / "before")
    assert np.array_equal(*(brought.kind.mask(at, FRAME) for at in (before, brought.theirs)))
    if brought.name == "onnx":
        assert "not trained" in refusal(ulda.adapt, brought.model, scenes, **job)
        return
    adapted = ulda.adapt(brought.model, scenes, **job)
    after = ulda.export(adapted, format="native", out=tmp_path / "after")
    assert agreement(adapted, brought.kind, after) >= 0.999
    old, new = native_state(before), native_state(after)
    assert {k: v.shape for k, v in old.items()} == {k: v.shape for k, v in new.items()}
    inner = [k for k in old if "encoder" in k or "backbone" in k]
    assert any(not torch.equal(old[k], new[k]) for k in inner if old[k].ndim > 1)
    if (after / "config.json").exists():
        configs = [json.loads((at / "config.json").read_text()) for at in (after, brought.theirs)]
        for config in configs:
            config.get("backbone_config", {}).pop("dtype", None)  # which loading fills in
        assert configs[0] == configs[1]


def test_it_resumes_exactly(brought, scenes, unchecked, tmp_path, monkeypatch):
    if brought.name in ("onnx", "module"):
        pytest.skip("ONNX is not trained, and a module resumes as torchvision's does")
    job = {
        "method": "finetune",
        **with_settings(unchecked, tune="adapters" if brought.name == "smp" else "all"),
    }
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after_saves(patch, 1)
        ulda.adapt(brought.model, scenes, out=tmp_path / "broken", **job)
    resumed = ulda.adapt(brought.model, scenes, out=tmp_path / "broken", resume=True, **job)
    assert same_weights(resumed, ulda.adapt(brought.model, scenes, out=tmp_path / "whole", **job))


def test_it_is_exported_to_onnx(brought, tmp_path):
    if brought.name == "onnx":
        assert "already" in refusal(ulda.export, brought.model, out=tmp_path / "a.onnx")
        return
    size = "96x96" if brought.name in ("mask2former", "torchvision") else None
    exported = ulda.load(ulda.export(brought.model, out=tmp_path / "a.onnx", size=size))
    pixels = np.array(draw_scene(3, (96, 96) if size else (100, 75))[0])
    assert (
        exported.predict(pixels) == ulda.load(brought.model, precision=32).predict(pixels)
    ).mean() >= 0.999
