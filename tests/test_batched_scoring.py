"""Scoring in batches, which a GPU does, forced on the CPU and traced on fake CUDA tensors."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import ROOT, photo, refusal
from PIL import Image
from torch._subclasses.fake_tensor import FakeTensorMode

import ulda
from ulda.data.dataset import open_dataset
from ulda.data.synthetic import write_scenes
from ulda.evaluation import batching, scoring
from ulda.evaluation.domains import Domain
from ulda.evaluation.metrics import count_confusions
from ulda.inference.torch_model import TorchModel
from ulda.io.images import pixel_digest
from ulda.runtime.devices import Runtime

CPU = Runtime.choose("cpu", 32)


@pytest.fixture(scope="module")
def domain(tmp_path_factory):
    """Eleven frames of two interleaved sizes."""
    dataset = open_dataset(
        write_scenes(tmp_path_factory.mktemp("sizes"), train=11, held_out=1, size=(96, 72))
    )
    split = dataset.split("train")
    for sample in split.samples[::3]:
        for path in (sample.image, sample.mask):
            Image.open(path).crop((0, 0, 80, 72)).save(path)
    return Domain("train", dataset, split)


@pytest.fixture
def assert_equal_scores(monkeypatch):
    """Compares batched with unbatched scoring, and returns the first model's batch sizes."""

    def compare(models, domain):
        expected_scores, batch_sizes = scoring.score(models, domain, CPU), []
        run_network = models[0]._run_network

        def record_batch_size(images, *arguments):
            batch_sizes.append(len(images))
            return run_network(images, *arguments)

        monkeypatch.setattr(models[0], "_run_network", record_batch_size)
        monkeypatch.setattr(batching, "MAX_BATCH_SIZE", 4)
        monkeypatch.setattr(scoring, "BATCHES_PER_TRANSFER", 2)
        for module in (batching, scoring):
            monkeypatch.setattr(module, "is_batching_faster", lambda runtime: True)
        for actual, expected in zip(
            scoring.score(models, domain, CPU), expected_scores, strict=True
        ):
            assert actual == expected
            np.testing.assert_array_equal(actual.confusion, expected.confusion)
            np.testing.assert_array_equal(actual.frame_miou, expected.frame_miou)
        return batch_sizes

    return compare


class PixelClassifier(torch.nn.Module):
    def __init__(self, class_count, preprocess):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.preprocess = torch.nn.Conv2d(3, class_count, 1), preprocess

    def forward(self, images):
        return self.conv(self.preprocess(images))


def wrap_classifier(domain, preprocess=torch.clone):
    names = [c.name for c in domain.dataset.classes][::-1]
    network = PixelClassifier(len(names), preprocess)
    return ulda.wrap(network, classes=names, normalize="imagenet", device="cpu")


def test_batches_give_equal_scores(source, domain, assert_equal_scores):
    models = [ulda.load(source, precision=32) for _ in range(2)] + [wrap_classifier(domain)]
    seen_images = (pixel_digest(domain.frame(4).image),)
    models[1].config = models[1].config.model_copy(update={"seen_images": seen_images})
    assert assert_equal_scores(models, domain) == [4, 4, 3]


def test_tiled_batches_give_equal_scores(source, domain, assert_equal_scores):
    model = ulda.load(source, precision=32)
    model.sizing = replace(model.sizing, tile=64)
    assert len(assert_equal_scores([model], domain)) > 3


def test_each_frame_keeps_its_feature_edits(source, domain, assert_equal_scores):
    def scale_features(image, mask, classes, seed):
        return image, mask, {"layer1": lambda features: features * (1 + seed)}

    edited_domain = replace(domain, condition=scale_features)
    assert assert_equal_scores([ulda.load(source, precision=32)], edited_domain) == [1] * 11


def test_an_imported_network_is_verified_once(domain, assert_equal_scores):
    assert assert_equal_scores([wrap_classifier(domain)], domain) == [4, 1, 1, 4, 3]


def exhaust_memory_on_batches(images):
    if len(images) > 1:
        raise torch.OutOfMemoryError("CUDA out of memory")
    return images


@pytest.mark.parametrize(
    "preprocess",
    [
        lambda images: images - images.mean((0, 2, 3), keepdim=True),
        lambda images: images.reshape(1, 3, *images.shape[2:]),
        lambda images: images[:1],
        exhaust_memory_on_batches,
    ],
)
def test_a_network_that_rejects_batches_runs_single_frames(preprocess, domain, assert_equal_scores):
    batch_sizes = assert_equal_scores([wrap_classifier(domain, preprocess)], domain)
    assert batch_sizes[0] == 4
    assert set(batch_sizes[1:]) == {1}


def test_non_finite_logits_are_refused(domain):
    model = wrap_classifier(domain)
    model.segmenter.network.conv.bias.fill_(torch.nan)
    assert "not finite" in refusal(scoring.score, [model], domain, CPU)


@pytest.mark.parametrize("is_cpu", [True, False])
@pytest.mark.parametrize("class_count", [2, 19, 255])
def test_confusions_equal_a_histogram(class_count, is_cpu, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", is_cpu)
    rng = np.random.default_rng(0)
    truth = rng.choice([*range(class_count), 255], (3, 20, 45)).astype(np.uint8)
    labels = rng.integers(0, class_count, truth.shape, np.uint8)
    matrices = count_confusions(torch.from_numpy(truth), torch.from_numpy(labels), class_count)
    for matrix, true_mask, mask in zip(matrices, truth, labels, strict=True):
        expected = np.zeros((256, class_count), np.int64)
        np.add.at(expected, (true_mask, mask), 1)
        np.testing.assert_array_equal(matrix, expected[:class_count])


@pytest.mark.parametrize("tile", [3072, 64])
@pytest.mark.parametrize("kind", ["resnet", "vit"])
def test_scoring_and_prediction_read_nothing_back_from_a_gpu(kind, tile, source, monkeypatch):
    """A fake tensor has no values, so reading one raises, as does mixing devices."""
    real_model = ulda.load(source if kind == "resnet" else ROOT / "tests/fixtures/format-2/vit")
    config, segmenter = real_model.config, copy.deepcopy(real_model.segmenter)
    dataset = type("Dataset", (), {"classes": config.classes[::-1], "origin": "data"})
    images = np.stack([photo(96, 72, seed) for seed in range(3)])
    batch = scoring.FrameBatch(
        range(3), images, images[..., 0].copy(), None, np.zeros((3, 1), bool)
    )
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    model = TorchModel("model", config, segmenter, CPU)
    model.runtime = Runtime(torch.device("cuda", 0), "32")
    model.sizing = replace(model.sizing, tile=tile, scales=(1, 0.5, 0.25))
    with FakeTensorMode(allow_non_fake_inputs=True):
        for module in segmenter.modules():
            for tensors in (module._parameters, module._buffers):
                for name, tensor in tensors.items():
                    if tensor is not None:
                        tensors[name] = torch.empty(
                            tensor.shape, dtype=tensor.dtype, device="cuda:0"
                        )
        [(matrices, logit_sum)] = scoring.count_batch([model], dataset, batch)
        monkeypatch.setattr(model, "require_finite", lambda logits: None)
        maps = model.labels(images[0]), *model.confident(images[0])
    assert model._accepts_batches
    assert matrices.shape == (3, len(config.classes), len(config.classes))
    assert [tensor.shape for tensor in maps] == [(72, 96)] * 3
    assert all(tensor.is_cuda for tensor in (matrices, logit_sum, *maps))
