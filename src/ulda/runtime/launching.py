"""Running a command in one process for each device, started here or by torchrun or Slurm."""

import atexit
import functools
import gc
import os
import pickle
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from ulda.errors import BelowThreshold, UldaError
from ulda.runtime.devices import Runtime
from ulda.runtime.host import quiet_loggers, restoring_environment

if TYPE_CHECKING:
    from lightning_fabric import Fabric

_OUR_GROUP = "ulda"
"""A key in the store of a process group that ulda has made."""


def on_devices[**P, T](command: Callable[P, T]) -> Callable[P, T]:
    """Make a command honour `devices`. It is then given its runtime as `device`."""

    @functools.wraps(command)
    def launch(*args: P.args, **options: P.kwargs) -> T:
        given: dict[str, Any] = options
        devices = given.get("devices")
        if devices is not None and (not isinstance(devices, int) or devices < 1):
            raise UldaError(f"--devices is {devices!r}. Give a whole number, 1 or more.")
        device = given.get("device", "auto")
        runtime = Runtime.choose(device, given.get("precision", "auto"))
        nodes, each = _started_by_launcher(devices) or (None, devices or 1)
        if isinstance(device, Runtime) or (nodes is None and each == 1):
            given["device"] = runtime
            with runtime.applied():
                return command(*args, **options)
        if runtime.device.type == "mps":
            raise UldaError("--device mps is one GPU, and runs in one process. Remove --devices.")
        if runtime.device.type == "cuda" and (":" in device or each > torch.cuda.device_count()):
            raise UldaError(
                f"Cannot run {each} processes on --device {device}: PyTorch sees "
                f"{torch.cuda.device_count()} GPUs. Use --device cuda, and choose the GPUs with "
                "--devices and CUDA_VISIBLE_DEVICES."
            )
        work = functools.partial(launch, *args, **options)
        with restoring_environment():
            outcome = (
                _spawn(runtime, each, work) if nodes is None else _join(runtime, each, nodes, work)
            )
        if isinstance(outcome, BelowThreshold):
            raise outcome
        return outcome

    return launch


def _run_to_barrier[T](
    work: Callable[..., T], runtime: Runtime, fabric: "Fabric"
) -> T | BelowThreshold:
    """Waits for rank zero's files, also after `BelowThreshold`, which ends a complete run."""
    outcome: T | BelowThreshold
    try:
        outcome = work(device=runtime.joined(fabric))
    except BelowThreshold as error:
        outcome = error
    fabric.barrier()
    return outcome


def _join[T](
    runtime: Runtime, devices: int, nodes: int, work: Callable[..., T]
) -> T | BelowThreshold:
    from lightning_fabric.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

    os.environ.setdefault("SLURM_NTASKS_PER_NODE", str(devices))  # Fabric refuses a plain --ntasks
    cluster = TorchElasticEnvironment() if TorchElasticEnvironment.detect() else SLURMEnvironment()
    fabric, new = runtime.new_fabric("ddp", devices, nodes, cluster), not _group_store()
    with quiet_loggers("lightning_fabric"):
        fabric.launch()
    if new:
        _group_store().set(_OUR_GROUP, "")
        atexit.register(_disconnect)
    return _run_to_barrier(work, runtime, fabric)


def _group_store() -> Any:
    group = torch.distributed.group.WORLD
    return group and group.get_group_store()


def _disconnect() -> None:
    """Gloo's threads abort the process if they outlive the interpreter."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    gc.collect()


def _started_by_launcher(devices: int | None) -> tuple[int, int] | None:
    """Nodes, and processes on each, if a launcher has already started them for this run."""
    env = os.environ
    if "TORCHELASTIC_RUN_ID" in env:
        total, each = int(env["WORLD_SIZE"]), int(env["LOCAL_WORLD_SIZE"])
        # A script with a process group of its own may be calling from just one of its processes.
        foreign = (store := _group_store()) and not store.check([_OUR_GROUP])
        if (devices is None and foreign) or (devices == 1 and each > 1):
            return None
    elif devices and "SLURM_STEP_ID" in env:  # without --devices, tasks are separate runs
        from lightning_fabric.plugins.environments import SLURMEnvironment

        if not SLURMEnvironment.detect():  # an interactive shell
            return None
        total = int(env.get("SLURM_NTASKS", 1))
        each = max(1, total // int(env.get("SLURM_NNODES", 1)))
    else:
        return None
    if total > 1 and devices not in (None, each):
        raise UldaError(
            f"--devices is {devices}, but the launcher started {each} processes on each node. "
            "Make the two equal."
        )
    return (total // each, each) if total > 1 else None


def _spawn[T](runtime: Runtime, devices: int, work: Callable[..., T]) -> T | BelowThreshold:
    """The outcome returns through a private folder: Fabric's pipe would block on a large one."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        try:
            runtime.new_fabric("ddp_spawn", devices).launch(
                functools.partial(_work, runtime=runtime, work=work, folder=name)
            )
        except (ProcessExitedException, ProcessRaisedException) as error:
            if failures := [p for p in sorted(folder.glob("*.error")) if p.stat().st_size]:
                raise UldaError(failures[0].read_text("utf-8")) from None
            if isinstance(error, ProcessRaisedException):
                raise RuntimeError(str(error)) from None  # as one process would
            raise UldaError(
                f"A worker stopped: {error}. If it was training, continue with --resume."
            ) from None
        return pickle.loads((folder / "result").read_bytes())


def _work(fabric: "Fabric", runtime: Runtime, work: Callable[..., object], folder: str) -> None:
    try:
        result = _run_to_barrier(work, runtime, fabric)
    except (UldaError, OSError) as error:
        Path(folder, f"{fabric.global_rank}.error").write_text(str(error), "utf-8", "replace")
        os._exit(1)  # at once, so that this and not a peer's lost connection is reported
    if fabric.global_rank == 0:
        Path(folder, "result").write_bytes(pickle.dumps(result))
    _disconnect()
