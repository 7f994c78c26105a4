"""The runtime that a command is handed: its device, precision, processes and progress."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ulda.errors import UldaError, gist, reraise_out_of_memory, unknown
from ulda.runtime.distributed import World
from ulda.runtime.host import quiet_loggers
from ulda.runtime.progress import Progress

if TYPE_CHECKING:
    from lightning_fabric import Fabric

TYPES = {"32": torch.float32, "bf16": torch.bfloat16, "16": torch.float16}


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    world: World = field(default_factory=World)
    progress: Progress = field(default_factory=Progress)
    automatic: bool = False
    """Whether the device was left open, so that what cannot run on it may take the CPU."""
    automatic_precision: bool = False

    @classmethod
    def choose(cls, device: "Device" = "auto", precision: str | int = "auto") -> "Runtime":
        if isinstance(device, Runtime):
            return device
        chosen, precision = _device(device), str(precision)
        if left_open := precision == "auto":
            precision = _fastest_precision(chosen)
        if precision not in TYPES:
            raise unknown("precision", precision, ["auto", *TYPES])
        if precision == "16" and chosen.type == "cpu":
            raise UldaError("Precision 16 needs a GPU. On a CPU, use auto, 32 or bf16.")
        return cls(chosen, precision, automatic=device == "auto", automatic_precision=left_open)

    def joined(self, fabric: "Fabric") -> "Runtime":
        """As one of the processes that `fabric` has launched."""
        world, progress = World(fabric), Progress(quiet=fabric.global_rank > 0)
        return replace(self, device=fabric.device, world=world, progress=progress)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """At precision 32, keep a GPU's convolutions from rounding to TF32's 10 bits."""
        is_exact = self.precision == "32" and self.device.type == "cuda"
        with disable_cudnn_tf32() if is_exact else nullcontext():
            yield

    def autocast(self, unscaled_gradients: bool = False) -> AbstractContextManager[Any]:
        """Gradients with no loss scaling underflow in float16, so they get float32 in its place."""
        enabled = self.precision == "bf16" or (self.precision == "16" and not unscaled_gradients)
        return torch.autocast(self.device.type, TYPES[self.precision], enabled)

    def place[M: nn.Module](self, module: M) -> M:
        return module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def description(self) -> str:
        size = self.world.size
        where = self.device if size == 1 else f"{size} {self.device.type} processes"
        return f"{where} at precision {self.precision}"

    def fabric(self) -> "Fabric":
        return self.world.fabric or self.new_fabric(
            "auto", [self.device.index] if self.device.type == "cuda" else 1
        )

    def new_fabric(
        self, strategy: str, devices: int | list[int], nodes: int = 1, cluster: Any = None
    ) -> "Fabric":
        """With no `cluster` it stays on this machine, whatever scheduler it runs under."""
        from lightning_fabric import Fabric
        from lightning_fabric.plugins.environments import LightningEnvironment

        precision: Any = "32-true" if self.precision == "32" else f"{self.precision}-mixed"
        with quiet_loggers("lightning_fabric.utilities.rank_zero"):
            return Fabric(
                accelerator=self.device.type,
                strategy=strategy,
                devices=devices,
                num_nodes=nodes,
                precision=precision,
                plugins=cluster or LightningEnvironment(),
            )


Device = str | Runtime
"""A device's name, or the runtime of the command that calls this one."""


def to_device(tensor: Tensor, device: torch.device | None) -> Tensor:
    """The tensor on `device`. A plain copy to a GPU would wait for all its queued work."""
    if device and device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


@contextmanager
def disable_cudnn_tf32() -> Iterator[None]:
    """Reads only `fp32_precision`, because reading `allow_tf32` raises once a caller has set that.

    It writes both, because `torch.export` reads `allow_tf32`, and fails if the two disagree.
    """
    cudnn: Any = torch.backends.cudnn
    previous = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.allow_tf32 = False
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.allow_tf32 = "tf32" in previous
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = previous


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "mps" and not torch.backends.mps.is_available():
        raise UldaError(
            "Device 'mps' is not available: it needs macOS, an Apple GPU and a build of PyTorch "
            "for them. Use --device cpu."
        )
    if name in ("cpu", "mps"):
        return torch.device(name)
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise unknown("device", name, ["auto", "cpu", "cuda", "cuda:N", "mps"])
    index, count = int(match[1] or 0), torch.cuda.device_count()
    if index < count or not count:  # with no GPU, CUDA's own error names the cause
        _require_usable_gpu(name, index if count else 0)
    if index >= count:
        raise UldaError(f"Device {name!r} is missing: PyTorch sees {count} GPUs. Use --device cpu.")
    return torch.device("cuda", index)


def _require_usable_gpu(name: str, index: int) -> None:
    """Launches no kernel, which would give every process of a run a context on this GPU."""
    try:
        capability = tuple(torch.cuda.get_device_capability(index))
    except (AssertionError, RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        reraise_out_of_memory(error)
        raise UldaError(
            f"CUDA cannot initialise the device {name!r}: {gist(error).rstrip('.')}. Check that "
            "nvidia-smi lists the GPU and that PyTorch's build suits its driver, or use "
            "--device cpu."
        ) from error
    architectures = torch.cuda.get_arch_list()
    targets = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures))
    # A binary (sm) runs on later GPUs of its major version, and PTX (compute) on all later ones.
    if targets and not any(
        (int(major), int(minor)) <= capability and (kind != "sm" or int(major) == capability[0])
        for kind, major, minor in targets
    ):
        raise UldaError(
            f"PyTorch {torch.__version__} has no kernels for the device {name!r}, of compute "
            f"capability {capability[0]}.{capability[1]}, only for {', '.join(architectures)}. "
            "Install a build of PyTorch that supports this GPU, or use --device cpu."
        )


def _fastest_precision(device: torch.device) -> str:
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "16"
    if device.type == "mps":
        return "32"
    # Emulated bfloat16 is slower than float32. The processor must have the instructions, and
    # oneDNN, which ONEDNN_MAX_CPU_ISA can restrict, must be using them.
    native = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return "bf16" if native else "32"
