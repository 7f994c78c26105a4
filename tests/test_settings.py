import os
import subprocess
import sys
from itertools import product

import pytest
import torch
from helpers import refusal

from ulda.api.overrides import user_changes
from ulda.config import recipes
from ulda.config.recipes import Job
from ulda.config.settings import flattened
from ulda.methods import METHODS, Settings
from ulda.runtime.devices import Runtime


def resolve(recipe, changes, images=305):
    return Settings().changed(recipes.resolve(Job(recipe, images, 480, 360, gpu=False), changes))


def test_the_paper_recipe_is_the_published_one():
    flat = resolve("paper", {}).flat()
    published = {
        "train": {
            "steps": 200_000,
            "batch_size": 2,
            "lr": 0.1,
            "jitter": 0.5,
            "weight_decay": 1e-4,
        },
        "simulate": {"steps": 100, "images": 200, "batch_size": 2, "lr": 1, "projector_lr": 0.001},
        "adapt": {"steps": 2000, "batch_size": 8, "lr": 0.01, "jitter": 0.5, "dice": 0},
    }
    for stage, values in published.items():
        for key, value in (values | {"crop": 768, "optimizer": "sgd"}).items():
            assert flat[f"{stage}.{key}"] == value


def test_standard_grows_with_the_data_up_to_a_cap():
    steps = [resolve("standard", {}, n).train.steps for n in (10, 305, 10**4, 10**5)]
    assert steps[0] < steps[1] < steps[2] == steps[3]


@pytest.mark.parametrize(
    ("backbone", "kind"),
    [("dinov2-b", None), ("clip-rn50", None), ("mobile", None), ("smp:Unet", "imported")],
)
def test_standard_on_a_gpu_differs_only_in_size_and_has_no_cpu_workaround(backbone, kind):
    cpu, gpu = (
        Settings()
        .changed(recipes.resolve(Job("standard", 305, 480, 360, on, backbone, None, kind), {}))
        .flat()
        for on in (False, True)
    )
    differing = {key.rpartition(".")[2] for key in cpu if cpu[key] != gpu[key]}
    sizes = {"steps", "crop", "batch_size", "images", "unlabelled_frames", "checkpoint_every"}
    sizes |= {"source_steps", "frames", "synthetic_frames"}
    workarounds = {"soft_targets", "reuse", "freeze_depthwise", "cache_teacher"}
    assert differing - workarounds == sizes
    assert all(gpu[key] == 1 for key in gpu if key.endswith(".reuse"))
    assert not any(gpu[key] for key in gpu if key.endswith(("freeze_depthwise", "cache_teacher")))


def test_every_recipe_of_every_method_is_valid():
    kinds = [
        ("clip-rn50", None),
        ("mobile", None),
        ("dinov2-b", None),
        ("", "imported-transformer"),
    ]
    for recipe, (backbone, kind), gpu, method in product(
        recipes.RECIPES, kinds, (False, True), METHODS.values()
    ):
        job = Job(recipe, 305, 480, 360, gpu, backbone, None, kind)
        values = recipes.resolve(job, recipes.merge_sections(method.build_recipe(job)))
        assert values.items() <= Settings().changed(values).flat().items()


def test_a_batch_past_the_limit_is_refused():
    assert "1024" in refusal(user_changes, None, ["batch_size=1000000000"])


def test_every_setting_decides_some_stage_of_some_method():
    stages = ("train", "simulate", "adapt", "teacher", "labelled")
    used = [flattened(method.settings_used(Settings(), *stages)) for method in METHODS.values()]
    used.append(flattened(Settings().of_stages(["distill"])))
    assert Settings().flat().keys() - set().union(*used) == {
        "checkpoint_every",
        "adapt.check",
        "capture",
        "cache.memory_gb",
        "cache.disk_gb",
        "score.enabled",
        "score.frames",
        "score.synthetic_frames",
    }
    assert (
        METHODS["finetune"]
        .settings_used(Settings(), *stages)
        .keys()
        .isdisjoint({"simulate", "scene", "rectifier"})
    )


def test_layers_win_in_order(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(
        "train:\n  lr: 1e-3\n  crop: 96\ncrop: 128\nbatch_size: 3\nscene: {sky: [a b, c]}\n"
    )
    settings = resolve("quick", user_changes(config, ["adapt.batch_size=5", "scene.ground="]))
    assert (settings.train.lr, settings.train.crop, settings.simulate.crop) == (0.001, 96, 128)
    assert (settings.train.batch_size, settings.adapt.batch_size) == (3, 5)
    assert (settings.scene.sky, settings.scene.ground) == (("a b", "c"), ())


@pytest.mark.parametrize(("native", "precision"), [(True, "bf16"), (False, "32")])
def test_bfloat16_is_chosen_only_where_it_is_native(monkeypatch, native, precision):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    assert Runtime.choose("cpu").precision == precision


def test_automatic_precision_follows_what_onednn_may_use():
    """Limited to AVX2, even a processor with bfloat16 would only emulate it."""
    code = """import torch; torch.cpu._is_avx512_bf16_supported = lambda: True
from ulda.runtime.devices import Runtime; print(Runtime.choose("cpu").precision)"""
    limited = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert subprocess.check_output([sys.executable, "-c", code], env=limited).split() == [b"32"]
