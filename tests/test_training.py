import json
import math
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import yaml
from helpers import PROMPTS, cut_crop, refusal, same_weights, save, stage2, stripes, with_settings
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file
from torchvision.transforms.v2 import functional as v2

import ulda
from ulda.config.settings import LoopSettings
from ulda.data.batch import Batch
from ulda.data.crops import Crops
from ulda.data.dataset import open_dataset
from ulda.methods import METHODS
from ulda.methods.ulda import RectifiedStyle
from ulda.models.catalogue import pretrained_backbone
from ulda.runtime.distributed import World
from ulda.training import feature_cache
from ulda.training.finetuning import Finetuning
from ulda.training.losses import segmentation_loss
from ulda.transforms.color import ColorJitter


def write_data(root, masks, classes=2):
    for number, mask in enumerate(masks):
        save(root / f"images/{number}.png", np.dstack([mask] * 3))
        save(root / f"masks/{number}.png", mask)
    split = {"images": "images", "masks": "masks"}
    entries = [{"name": f"class {n}", "values": [n]} for n in range(classes)]
    content = {"classes": entries, "ignore": [255], "splits": {"train": split, "val": dict(split)}}
    (root / "dataset.yaml").write_text(yaml.safe_dump(content))
    return root


def test_training_learns(source, scenes):
    losses = [float(row.split(",")[1]) for row in (source / "log.csv").read_text().split()[1:]]
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize("method", METHODS)
def test_each_method_changes_the_head_alone_and_sees_no_target(
    method, source, scenes, tiny, tmp_path
):
    data = shutil.copytree(
        scenes.parent, tmp_path / "data", ignore=shutil.ignore_patterns("night", "fog", "day")
    )
    shot = scenes.parent / "night/images/000.png" if METHODS[method].one_shot else None
    job = {"prompts": PROMPTS * METHODS[method].simulates, "method": method, "target_image": shot}
    out = ulda.adapt(source, data, out=tmp_path / "out", **job, **tiny)
    before, after = (load_file(folder / "model.safetensors") for folder in (source, out))
    changed = {key.split(".")[0] for key in before if not torch.equal(before[key], after[key])}
    assert changed == {"heads"}
    config = json.loads((out / "config.json").read_text())
    assert [p["text"] for p in config["prompts"]] == PROMPTS * METHODS[method].simulates
    assert config["heads"] == (PROMPTS if method in ("poda", "clipstyler") else ["default"])
    assert (config["method"], config["source"]["method"]) == (method, "source")
    control = ulda.adapt(source, scenes, method="finetune", out=tmp_path / "control", **tiny)
    assert same_weights(out, control) == (method == "finetune")


@pytest.mark.parametrize("method", ["ulda", "ulda-plus"])
def test_a_stored_simulation_gives_the_same_model(method, source, scenes, tiny, tmp_path):
    job = {"prompts": PROMPTS, "method": method, **tiny}
    stored = ulda.simulate(source, scenes, out=tmp_path / "stage1", **job)
    reused = ulda.adapt(source, scenes, simulation=stored, out=tmp_path / "reused", **tiny)
    assert same_weights(reused, ulda.adapt(source, scenes, out=tmp_path / "whole", **job))
    other = job | {"prompts": "snow", "simulation": stored}
    assert "other prompts" in refusal(ulda.adapt, source, scenes, out=tmp_path / "other", **other)


def test_the_rectifier_is_trained(source, scenes, tiny, tmp_path, monkeypatch):
    seen, forward = [], RectifiedStyle.forward

    def watched(self, *inputs):
        seen.append([p.detach().clone() for p in self.rectifier.parameters()])
        return forward(self, *inputs)

    monkeypatch.setattr(RectifiedStyle, "forward", watched)
    ulda.adapt(
        source,
        scenes,
        prompts="fog",
        method="ulda",
        out=tmp_path,
        **with_settings(tiny, adapt__weight_decay=0),
    )
    assert not any(map(torch.equal, seen[0], seen[-1]))


def test_the_seed_decides_the_run(scenes, tiny, tmp_path):
    state = torch.get_rng_state()
    a, b, c = (
        ulda.train(scenes, out=tmp_path / str(n), seed=seed, **tiny)
        for n, seed in enumerate((1, 1, 2))
    )
    assert same_weights(a, b)
    assert not same_weights(a, c)
    assert torch.equal(state, torch.get_rng_state())


def test_the_paper_recipe_runs(scenes, tiny, tmp_path):
    options = tiny | {"recipe": "paper"}
    model = ulda.train(
        scenes, backbone="clip-rn50", out=tmp_path / "a", tensorboard=True, **options
    )
    out = ulda.adapt(model, scenes, prompts=PROMPTS, method="ulda", out=tmp_path / "b", **options)
    assert json.loads((out / "config.json").read_text())["run"]["settings"]["adapt"]["lr"] == 0.01
    assert any((model / "tensorboard").glob("events.*"))


@pytest.mark.parametrize(
    ("classes", "backbone"), [(2, "clip-rn50"), (200, "clip-rn50"), (2, "dinov2-s")]
)
def test_awkward_data_trains(classes, backbone, tiny, tmp_path):
    """Mixed and odd sizes, an image under the crop, ignored images, and a batch of one."""
    speck = stripes(255, width=100, height=100)
    speck[51, 51] = 1
    masks = [
        stripes(0, classes - 1, width=630, height=600),
        stripes(0, 1, width=21, height=17),
        stripes(255),
        speck,
    ]
    data, options = (
        write_data(tmp_path / "data", masks, classes),
        with_settings(tiny, batch_size=1, simulate__images=7),
    )
    model = ulda.train(data, backbone=backbone, out=tmp_path / "a", **options)
    [score] = ulda.eval(
        ulda.adapt(model, data, prompts="fog", out=tmp_path / "b", **options), data=data
    )
    assert math.isfinite(score.miou)
    assert len(score.iou) == classes


def test_bad_data_stops_training_before_its_first_step(tiny, tmp_path):
    data = write_data(tmp_path / "data", [stripes(0, 1), stripes(0, 9)])
    assert "masks/1.png" in refusal(ulda.train, data, out=tmp_path / "out", **tiny)
    data = write_data(tmp_path / "data", [stripes(255), stripes(255)])
    assert "Every pixel" in refusal(ulda.train, data, out=tmp_path / "out", **tiny)
    assert not (tmp_path / "out").exists()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(8, 150), st.integers(8, 150), st.integers(0, 1000), st.floats(0.5, 1))
def test_crops_keep_labels_on_their_pixels(tmp_path_factory, width, height, number, zoom):
    mask = stripes(0, 200, width=width, height=height)
    mask[: height // 2] = 200 - mask[: height // 2]
    split = open_dataset(write_data(tmp_path_factory.mktemp("crops"), [mask], 201)).split("train")
    crops = Crops(split, 0, (64, 48), zoom=(zoom, 2 * zoom), class_centred=0.5)
    image, labels = cut_crop(crops, number)
    assert (image.shape, labels.shape) == ((48, 64, 3), (48, 64))
    assert set(np.unique(labels)) - {255} <= {0, 200}
    assert (labels != 255).any()
    assert (image[labels == 0] < 160).all()
    assert (image[labels == 200] > 40).all()
    assert (image[labels == 255] == (123, 117, 104)).all()  # padding is never a class


def test_an_epoch_visits_every_image(tmp_path):
    split = open_dataset(write_data(tmp_path, [stripes(n) for n in range(5)], 5)).split("train")
    crops = Crops(split, 3, (32, 32))
    assert sorted(cut_crop(crops, n)[1].max() for n in range(5, 10)) == [0, 1, 2, 3, 4]


def test_the_loss():
    logits, labels = torch.randn(1, 3, 32, 40), torch.tensor(stripes(0, 2, 255))[None].long()
    torch.testing.assert_close(
        segmentation_loss(logits, labels, 0, World()),
        F.cross_entropy(logits, labels, ignore_index=255),
    )
    assert segmentation_loss(logits, torch.full_like(labels, 255), 1, World()) == 0
    halves = torch.tensor(stripes(0, 1))[None].long()
    assert segmentation_loss(torch.zeros(1, 2, 32, 40), halves, 1, World()) == pytest.approx(
        math.log(2) + 0.5, abs=1e-3
    )


def test_reused_features_stay_with_their_labels(tmp_path, monkeypatch):
    split = open_dataset(write_data(tmp_path, [stripes(n) for n in range(12)], 12)).split("train")
    monkeypatch.setattr(feature_cache, "MAX_CACHED_PIXELS", 3 * 2 * 32**2)
    loop, computed = LoopSettings(steps=20, batch_size=2, reuse=4), []

    def features(batch):
        computed.append(batch)
        return (batch.images * 255,)

    def load_batches(steps):
        numbers = range(2 * steps.start, 2 * steps.stop)
        return Crops(split, 0, (32, 32)).batches(numbers, 2, torch.device("cpu"))

    def values(first):
        batches = feature_cache.reuse_features(
            load_batches, features, loop, (32, 32), first, 0, World()
        )
        pairs = [
            (one.features[0][:, 0, 0, 0].tolist(), one.labels[:, 0, 0].tolist()) for one in batches
        ]
        assert all(seen == labels for seen, labels in pairs)
        return pairs

    whole = values(0)
    assert (len(whole), len(computed)) == (20, 5)
    assert len({value for _, labels in whole for value in labels}) == 10
    assert all(values(first) == whole[first:] for first in range(1, 21))


def test_jitter_is_torchvisions():
    images = torch.rand(1, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    jitter, batch = ColorJitter(0.5), Batch(images, images[:, 0], torch.tensor([5]))
    order, factors = (x.flatten() for x in jitter.sample_parameters(batch.rng_keys).values())
    assert sorted(order.tolist()) == [0, 1, 2] and (factors - 1).abs().max() < 0.5
    expected, steps = images, (v2.adjust_brightness, v2.adjust_contrast, v2.adjust_saturation)
    for kind, factor in zip(order, factors, strict=True):
        expected = steps[kind](expected, float(factor))
    torch.testing.assert_close(jitter.transform_batch(batch).images, expected, atol=0.005, rtol=0)


def test_the_adapted_head_is_averaged_with_the_sources(source, scenes, tiny, tmp_path):
    whole, quarter = (
        ulda.adapt(
            source,
            scenes,
            method="finetune",
            out=tmp_path / str(keep),
            **with_settings(tiny, adapt__keep=keep),
        )
        for keep in (0, 0.25)
    )
    a, b, c = (
        load_file(f / "model.safetensors")["heads.0.classify.bias"]
        for f in (source, whole, quarter)
    )
    torch.testing.assert_close(c - a, 0.75 * (b - a), atol=1e-7, rtol=1e-2)


def test_mobile_keeps_its_backbones_statistics_and_sees_whole_cells(scenes, tiny, tmp_path):
    model = ulda.load(ulda.train(scenes, out=tmp_path, backbone="mobile", **tiny))
    before = pretrained_backbone("mobile", tiny["weights"]).state_dict()
    after = model.segmenter.backbone.state_dict()
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert changed and not any("running" in key or "conv_dw" in key for key in changed)
    assert model.segmenter.head.mix[0][1].running_mean.any()
    assert model.sizing.view_size(1, 360, 480) == (352, 480)


def test_strided_depthwise_layers_are_in_float32_only_while_they_train(student):
    context = stage2(student, {"adapt.tune": "all"})
    tuning = Finetuning(context.segmenter, context.run)
    layer = tuning.segmenter.backbone.network.blocks[1][0].conv_dw
    x = torch.randn(1, layer.in_channels, 8, 8)
    exact = layer(x)
    with torch.autocast("cpu"):
        assert torch.equal(layer(x), exact)
        tuning.build_result()
        assert layer(x).dtype == torch.bfloat16
