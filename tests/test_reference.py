"""With the real CLIP weights, in float32, we give the values that the authors' code gives."""

import json
import runpy

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import ulda
from ulda.config.settings import SimulateSettings
from ulda.data.batch import to_tensor
from ulda.io.images import read_image
from ulda.runtime.devices import Runtime
from ulda.simulation.alignment import Projectors
from ulda.simulation.clip import Clip
from ulda.simulation.prompts import class_phrase
from ulda.simulation.styles import Objective, SourceCrop

CAMVID_AS_CITYSCAPES = np.array([10, 2, 5, 0, 1, 8, 7, 4, 13, 11, 12, 255])


def relative_error(ours, theirs):
    return float((ours.flatten() - theirs.flatten()).norm() / theirs.norm())


@pytest.fixture(scope="module")
def maker(shared):
    return runpy.run_path(str(shared / "reference/make_checkpoint.py"))


@pytest.fixture(scope="module")
def official(shared):
    return load_file(shared / "reference/official.safetensors")


@pytest.fixture(scope="module")
def expected(shared):
    return json.loads((shared / "reference/stage1_losses.json").read_text())


@pytest.fixture(scope="module")
def model(maker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    torch.save(
        {"model_state": maker["model_state"](), "best_score": np.float64(0.5)}, folder / "a.pth"
    )
    return ulda.load(
        ulda.import_checkpoint(folder / "a.pth", out=folder / "model"), device="cpu", precision=32
    )


@pytest.fixture(scope="module")
def frame(shared, expected):
    folder = shared / "data/camvid/train"
    mask = np.array(Image.open(folder / "masks" / expected["image"]))
    return read_image(folder / "images" / expected["image"]), CAMVID_AS_CITYSCAPES[mask]


@pytest.fixture(scope="module")
def step(model, maker, official, expected, frame):
    runtime, prompts = Runtime.choose("cpu", 32), expected["prompts"]
    clip, backbone = Clip(None, runtime), model.segmenter.backbone
    image, mask = (np.ascontiguousarray(part[:352, :352]) for part in frame)
    crop = SourceCrop(
        backbone.low_level(backbone.normalised(to_tensor(image[None]))), torch.tensor(mask).long()
    )
    names = [model.classes[index].name for index in crop.present]
    class_texts = torch.zeros(6, 19, 1024)
    phrases = [class_phrase(name, prompt) for prompt in prompts for name in names]
    class_texts[:, crop.present] = clip.texts(phrases).view(6, len(names), -1)
    projectors = Projectors(6, 256, 1024)
    for j, layers in enumerate((projectors.first, projectors.second)):
        for d, layer in enumerate(layers):
            for name, value in layer.named_parameters():
                value.data = maker["seeded"](f"projector.{d}.{j}.{name}", list(value.shape))
    head = model.segmenter.head.requires_grad_(False)
    objective = Objective(
        backbone,
        head,
        clip,
        projectors,
        clip.texts(prompts),
        class_texts,
        SimulateSettings(),
        runtime,
    )
    mu, sigma = (
        official[key].reshape(6, 1, 256).clone().requires_grad_() for key in ("mu", "sigma")
    )
    losses = objective.backward([crop], mu, sigma)
    mean, std = crop.statistics
    values = {"prompt_embeddings": objective.prompts, "feature_mean": mean, "feature_std": std}
    return values | {"grad_mu": mu.grad, "grad_sigma": sigma.grad, "losses": losses, "names": names}


def test_logits_and_prediction(model, official, frame, shared):
    with torch.no_grad():
        logits = model.logits(frame[0])[..., ::8, ::8]
    assert relative_error(logits, official["logits"]) < 1e-4
    theirs = np.array(Image.open(shared / "reference/prediction.png"))
    assert (model.predict(frame[0]) == theirs).mean() > 0.9999


@pytest.mark.parametrize("key", ["prompt_embeddings", "feature_mean", "feature_std"])
def test_values(step, official, key):
    assert relative_error(step[key], official[key]) < 1e-4


def test_each_loss(step, expected):
    assert set(step["names"]) == set(expected["classes_present"])
    ours = {name: float(value) for name, value in step["losses"].items()}
    assert ours == pytest.approx(expected["losses"], rel=1e-4)


@pytest.mark.parametrize("key", ["grad_mu", "grad_sigma"])
def test_gradients(step, official, key):
    """Rounding flips a few ReLUs: our own gradients on one thread and on two differ by 2.1e-3 (mu)
    and 3.0e-3 (sigma). The bound is 1.7 times that. `test_stage1.py` checks them more tightly.
    """
    assert relative_error(step[key], official[key]) < 5e-3
