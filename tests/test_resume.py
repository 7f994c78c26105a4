"""Nothing is lost, however a run ends."""

import errno
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import PROMPTS, flags, photo, refusal, same_weights, save, with_settings

import ulda
from ulda.api.output_directory import open_run
from ulda.api.paths import OutputDirectory
from ulda.inference.torch_model import TorchModel
from ulda.models.checkpoints import Checkpoints
from ulda.runtime.devices import Runtime
from ulda.runtime.distributed import World


@pytest.fixture
def often(tiny):
    return with_settings(tiny, checkpoint_every=2, simulate__batch_size=1, simulate__images=4)


def interrupt_after_saves(monkeypatch, count):
    real, left = Checkpoints.save, [count]

    def save_then_stop(*args):
        real(*args)
        left[0] -= 1
        if not left[0]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", save_then_stop)


@pytest.fixture
def unfinished(scenes, often, tmp_path, monkeypatch):
    interrupt_after_saves(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        ulda.train(scenes, out=tmp_path / "run", **often)
    return tmp_path / "run"


@pytest.mark.parametrize("method", ["ulda", "ulda-plus", "poda", "clipstyler"])
def test_stopping_at_every_checkpoint_of_both_stages(
    method, source, scenes, often, tmp_path, monkeypatch
):
    job = {"prompts": PROMPTS, "method": method, **often}
    unbroken = ulda.adapt(source, scenes, out=tmp_path / "unbroken", **job)
    # Stage 1 saves after each batch, stylised image or scene fit, and stage 2 twice for each head.
    for _ in range({"ulda": 4 + 2, "ulda-plus": 3 + 2, "poda": 4 + 4, "clipstyler": 8 + 4}[method]):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            interrupt_after_saves(patch, 1)
            ulda.adapt(source, scenes, out=tmp_path / "broken", resume=True, **job)
    assert same_weights(
        unbroken, ulda.adapt(source, scenes, out=tmp_path / "broken", resume=True, **job)
    )
    assert not (tmp_path / "broken/.resume").exists()


def test_dying_at_every_rename(scenes, often, tmp_path, monkeypatch):
    unbroken, replace = ulda.train(scenes, out=tmp_path / "unbroken", **often), Path.replace
    for fatal in range(1, 99):
        calls, out = [], tmp_path / str(fatal)

        def dying(path, target, calls=calls, fatal=fatal):
            calls.append(replace(path, target))
            if len(calls) == fatal:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            try:
                ulda.train(scenes, out=out, **often)
                break
            except KeyboardInterrupt:
                pass
        assert same_weights(unbroken, ulda.train(scenes, out=out, resume=True, **often))
        assert {path.name for path in out.iterdir()} == {path.name for path in unbroken.iterdir()}
    assert fatal > 10


def test_real_signals(scenes, often, tmp_path):
    options, out = with_settings(often, train__steps=120), tmp_path / "broken"
    command = [
        sys.executable,
        "-m",
        "ulda",
        "train",
        scenes,
        "--backbone=clip-rn50",
        f"--out={out}",
        "--resume",
        *flags(options),
    ]
    state, saved = out / ".resume/state/train.pt", None
    for sign in (signal.SIGKILL, signal.SIGINT):
        # A shell starts background jobs with Ctrl-C ignored, which the child would inherit.
        process = subprocess.Popen(
            command,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        while process.poll() is None and (not state.exists() or state.stat().st_mtime_ns == saved):
            time.sleep(0.005)
        process.send_signal(sign)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode != 0
        saved = state.stat().st_mtime_ns
    ulda.train(scenes, backbone="clip-rn50", out=out, resume=True, **options)
    assert same_weights(
        out, ulda.train(scenes, backbone="clip-rn50", out=tmp_path / "unbroken", **options)
    )


def test_resuming_another_run_is_refused(unfinished, scenes, often, tmp_path):
    assert "--resume" in refusal(ulda.train, scenes, out=unfinished, **often)
    assert "--resume" in refusal(ulda.load, unfinished)
    again = {"out": unfinished, "resume": True}
    assert "seed was 0 and is now 1" in refusal(ulda.train, scenes, seed=1, **again, **often)
    assert "train.lr" in refusal(ulda.train, scenes, **again, **with_settings(often, train__lr=0.5))
    moved, edited = (
        shutil.copytree(scenes.parent, tmp_path / name) for name in ("moved", "edited")
    )
    save(edited / "train/images/003.png", photo(96, 72))
    assert "data has changed" in refusal(ulda.train, edited, **again, **often)
    assert (ulda.train(moved, **again, **often) / "config.json").exists()


def test_settings_that_the_stage_does_not_use_may_change(unfinished, scenes, often):
    unused = with_settings(often, adapt__lr=0.5, simulate__steps=9, scene__clean=0)
    assert (
        ulda.load(ulda.train(scenes, out=unfinished, resume=True, **unused))
        .config.run["settings"]
        .keys()
        .isdisjoint({"adapt", "simulate", "scene"})
    )


def test_a_finished_run_is_kept(scenes, tiny, tmp_path):
    made = (ulda.train(scenes, out=tmp_path, **tiny) / "model.safetensors").stat().st_mtime_ns
    (tmp_path / "notes.txt").write_text("mine")
    assert "--overwrite" in refusal(ulda.train, scenes, out=tmp_path, **tiny)
    assert "seed" in refusal(ulda.train, scenes, out=tmp_path, resume=True, seed=1, **tiny)
    assert "input (model)" in refusal(
        ulda.adapt, tmp_path, scenes, prompts="fog", out=tmp_path, overwrite=True
    )
    ulda.train(scenes, out=tmp_path, resume=True, **tiny)
    assert (tmp_path / "model.safetensors").stat().st_mtime_ns == made
    assert (
        ulda.load(ulda.train(scenes, out=tmp_path, overwrite=True, seed=1, **tiny)).config.run[
            "seed"
        ]
        == 1
    )
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_full_disk_leaves_the_last_good_state(unfinished, scenes, often, tmp_path, monkeypatch):
    write = Path.write_bytes

    def full(path, content):
        write(path, content[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", full)
        assert "No space left" in refusal(ulda.train, scenes, out=unfinished, resume=True, **often)
    assert Checkpoints(unfinished / ".resume/state").load("train")["log"][-1][0] == 2
    ulda.train(scenes, out=unfinished, resume=True, **often)
    assert same_weights(unfinished, ulda.train(scenes, out=tmp_path / "unbroken", **often))


def test_a_diverging_run_stops_and_spares_the_model_it_would_replace(
    source, scenes, often, tmp_path
):
    out = shutil.copytree(source, tmp_path / "out")
    options = with_settings(often, train__lr=1e30, checkpoint_every=1)
    assert "finite" in refusal(ulda.train, scenes, out=out, overwrite=True, **options)
    state = Checkpoints(out / ".resume/state").load("train")
    assert all(tensor.isfinite().all() for tensor in state["weights"].values())
    assert same_weights(out, source)


def test_two_runs_cannot_share_a_folder(scenes, tiny, tmp_path):
    with open_run({}, OutputDirectory(tmp_path, ["config.json"]), World()):
        assert "Another run" in refusal(ulda.train, scenes, out=tmp_path, overwrite=True, **tiny)
        assert (tmp_path / ".resume").exists()


def test_float16_scales_its_loss_and_resumes(scenes, often, tmp_path, monkeypatch):
    """As on a GPU with no bfloat16, though ulda does not offer it on a CPU."""
    from lightning_fabric import Fabric
    from lightning_fabric.plugins import MixedPrecision

    def fabric(_):
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**24)  # so that first steps overflow
        return Fabric(accelerator="cpu", plugins=MixedPrecision("16-mixed", "cpu", scaler))

    assert "needs a GPU" in refusal(ulda.train, scenes, out=tmp_path, **often | {"precision": 16})
    monkeypatch.setattr(Runtime, "fabric", fabric)
    half = Runtime(torch.device("cpu"), "16")
    job = with_settings(often, crop=32, train__steps=14) | {"device": half, "backbone": "clip-rn50"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after_saves(patch, 1)
        ulda.train(scenes, out=tmp_path / "a", **job)
    assert Checkpoints(tmp_path / "a/.resume/state").load("train")["scaler"]["scale"] < 2**24
    model = ulda.train(scenes, out=tmp_path / "a", resume=True, **job)
    assert same_weights(model, ulda.train(scenes, out=tmp_path / "b", **job))
    exact = ulda.load(model, precision=32)
    full = exact.logits(photo())
    rounded = TorchModel("", exact.config, exact.segmenter, half).logits(photo())
    assert 0 < (full - rounded).norm() < 0.02 * full.norm()
