"""Tiny random networks in the real weight formats, and small runs that many tests share."""

import pytest
import torch
from helpers import PROMPTS, SHARED, TINY
from random_weights import TINY_RESNET, TINY_VIT, write_clip, write_timm
from trees import Tree

import ulda
from ulda.data.synthetic import write_scenes


@pytest.fixture(scope="session", autouse=True)
def embedding_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ULDA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    write_clip(folder / "resnet50_clip.openai", TINY_RESNET)
    vit = {"embed_dim": 16, "depth": 4, "num_heads": 2, "img_size": 70, "init_values": 0.5}
    for size in ("small", "base"):
        write_timm(folder / f"vit_{size}_patch14_dinov2.lvd142m", **vit)
    # Like a real ViT, this one has more weights than its head.
    write_timm(folder / "vit_large_patch14_dinov2.lvd142m", **vit | {"embed_dim": 160})
    write_timm(folder / "resnet18.a1_in1k", layers=[1, 1, 1, 1], channels=[8, 8, 16, 16])
    write_timm(folder / "mobilenetv3_large_100.ra_in1k")
    write_clip(folder / "vit_base_patch32_clip_224.openai", TINY_VIT)
    return folder


@pytest.fixture(scope="session")
def tiny(weights):
    """Options for a run that takes a moment."""
    return {
        "recipe": "quick",
        "weights": weights,
        "settings": TINY,
        "precision": "32",
        "device": "cpu",
    }


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("scenes"), train=7, held_out=3, size=(96, 72))


@pytest.fixture(scope="session")
def source(tmp_path_factory, scenes, tiny):
    return ulda.train(
        scenes, out=tmp_path_factory.mktemp("source"), backbone="clip-rn50", steps=40, **tiny
    )


@pytest.fixture(scope="session")
def adapted(tmp_path_factory, source, scenes, tiny):
    return ulda.adapt(
        source, scenes, prompts=PROMPTS, out=tmp_path_factory.mktemp("adapted"), **tiny
    )


@pytest.fixture(scope="session")
def student(tmp_path_factory, adapted, scenes, tiny):
    return ulda.distill(adapted, scenes, out=tmp_path_factory.mktemp("student"), **tiny)


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "my data [v1]")


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "reference").is_dir():
        pytest.skip("needs the reference values and real frames in ../shared")
    return SHARED
