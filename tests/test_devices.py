"""Two real processes on loopback, against one."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
import torch
from helpers import flags, photo, refusal, save, stripes, with_settings
from safetensors.torch import load_file

import ulda
from ulda.data.synthetic import write_scenes

# Every stage, in one launch. Each process notes the files that it writes.
SCRIPT = """
import json, os, pathlib, sys
import ulda

out, data, source, options = pathlib.Path(sys.argv[1]), *sys.argv[2:4], json.loads(sys.argv[4])
written, replace = [], pathlib.Path.replace
pathlib.Path.replace = lambda path, target: written.append(target) or replace(path, target)
ulda.train(data, out=out / "train", backbone="clip-rn50", **options)
reusing = options | {"settings": options["settings"] | {"train.reuse": 2}}
ulda.train(data, out=out / "reuse", backbone="dinov2-s", **reusing)
for method in ("ulda", "ulda-plus", "clipstyler"):
    prompts = ["night", "fog", "snow"]
    ulda.adapt(source, data, prompts=prompts, method=method, out=out / method, **options)
ulda.eval(source, data=data, json=out / "scores.json", report=out / "a.html", precision=32)
(out / f"written-{os.environ.get('RANK')}").write_text(str(len(written)))
"""


@pytest.fixture(scope="module")
def exact(tiny):
    """BatchNorm frozen and dropout off. SGD, since Adam magnifies rounding in tiny gradients."""
    loop = {"norm_momentum": 0, "dropout": 0, "optimizer": "sgd", "lr": 0.01}
    changes = {f"{stage}__{key}": loop[key] for stage in ("train", "adapt") for key in loop}
    return with_settings(tiny, batch_size=3, simulate__optimizer="sgd", simulate__lr=0.1, **changes)


def free_port():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        return server.getsockname()[1]


@pytest.fixture(scope="module")
def launched(scenes, source, exact, tmp_path_factory):
    one, two = (tmp_path_factory.mktemp(name) for name in ("one", "two"))
    (script := one / "job.py").write_text(SCRIPT)
    inputs = [str(scenes), str(source), json.dumps(exact, default=str)]
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    for words in ([script, one], [*torchrun, script, two]):
        subprocess.run([sys.executable, *words, *inputs], check=True, timeout=300)
    return one, two


def assert_close(first, second, name):
    a, b = load_file(first / name), load_file(second / name)
    torch.testing.assert_close(a, b, rtol=1e-3, atol=2e-5)


@pytest.mark.parametrize("run", ["train", "reuse", "ulda", "ulda-plus"])
def test_two_processes_train_as_one(launched, run):
    one, two = (folder / run for folder in launched)
    assert_close(one, two, "model.safetensors")
    losses = [float((f / "log.csv").read_text().split()[-1].split(",")[1]) for f in (one, two)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    if run.startswith("ulda"):
        assert_close(one, two, "simulation.safetensors")


def test_only_the_leader_writes(launched):
    _, two = launched
    assert (two / "written-1").read_text() == "0"
    assert int((two / "written-0").read_text()) > 0
    assert len(list(two.glob("clipstyler/stylised/prompt-*/*"))) == 6


def test_scores_of_an_odd_number_of_images_are_exact(launched):
    one, two = (json.loads((folder / "scores.json").read_text()) for folder in launched)
    assert one["results"] == two["results"]
    assert one["provenance"]["data"] == two["provenance"]["data"]
    assert one["results"][0]["images"] == 3


def test_a_killed_run_resumes(scenes, tiny, tmp_path):
    options = with_settings(tiny, train__steps=80, checkpoint_every=2)
    job, out = {"backbone": "clip-rn50", "devices": 2}, tmp_path / "broken"
    command = [sys.executable, "-m", "ulda", "train", scenes, f"--out={out}", *flags(options | job)]
    process = subprocess.Popen(command, start_new_session=True)
    while process.poll() is None and not (out / ".resume/state/train.pt").exists():
        time.sleep(0.005)
    os.killpg(process.pid, signal.SIGKILL)
    assert process.wait() != 0
    assert not (out / "config.json").exists()
    resumed = ulda.train(scenes, out=out, resume=True, **job, **options)
    losses = [row.split(",")[0] for row in (resumed / "log.csv").read_text().split()[1:]]
    assert losses == [str(step) for step in range(2, 81, 2)]
    assert ulda.load(resumed).predict(photo()).shape == (32, 40)
    unbroken = ulda.train(scenes, out=tmp_path / "unbroken", **job, **options)
    assert_close(resumed, unbroken, "model.safetensors")


def test_one_process_failing_gives_its_message(source, tmp_path):
    data = write_scenes(tmp_path, train=1, held_out=3, size=(96, 72))
    save(tmp_path / "day/masks/001.png", stripes(99, width=96, height=72))
    assert "001.png" in refusal(ulda.eval, source, data=data, splits="day", devices=2)
    assert "--devices" in refusal(ulda.eval, source, data=data, devices=0)


def test_slurm_tasks_join_only_when_asked(source, scenes, tmp_path, monkeypatch):
    job = {
        "SLURM_NTASKS": 2,
        "SLURM_NNODES": 2,
        "SLURM_STEP_ID": 0,
        "SLURM_JOB_NAME": "job",
        "SLURM_LOCALID": 0,
    }
    job |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    words = [
        "eval",
        source,
        f"--data={scenes}",
        "--split=day",
        f"--json={tmp_path}/a.json",
        "--devices=1",
    ]
    tasks = [
        subprocess.Popen(
            [sys.executable, "-m", "ulda", *words],
            env=os.environ
            | {k: str(v) for k, v in (job | {"SLURM_PROCID": n, "SLURM_NODEID": n}).items()},
            stderr=subprocess.PIPE,
            text=True,
        )
        for n in range(2)
    ]
    said = [task.communicate(timeout=120)[1] for task in tasks]
    assert [task.returncode for task in tasks] == [0, 0], said
    assert "2/2" in said[0]  # its share of three frames
    for key, value in job.items():
        monkeypatch.setenv(key, str(value))
    [alone] = ulda.eval(source, data=scenes, splits="day")
    assert json.loads((tmp_path / "a.json").read_text())["results"][0]["miou"] == alone.miou
