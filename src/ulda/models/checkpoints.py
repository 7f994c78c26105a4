"""The saved state of one stage of an unfinished run."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from ulda.errors import UldaError, reraise_out_of_memory
from ulda.io.writing import write
from ulda.runtime.distributed import World


@dataclass(frozen=True)
class Checkpoints:
    """With no folder, nothing is kept."""

    folder: Path | None = None
    world: World = field(default_factory=World)

    def save(self, stage: str, state: dict[str, Any]) -> None:
        if self.folder and self.world.rank == 0:
            # Through memory, because torch.save hides a full disk behind an error of its own.
            buffer = io.BytesIO()
            torch.save(state, buffer)
            write(self.folder / f"{stage}.pt", buffer.getvalue())

    def load(self, stage: str) -> dict[str, Any] | None:
        return self.world.rank_zero(lambda: self._read(stage))

    def _read(self, stage: str) -> dict[str, Any] | None:
        if not self.folder or not (path := self.folder / f"{stage}.pt").exists():
            return None
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged archive fails in many ways
            reraise_out_of_memory(error)
            raise UldaError(
                f"{path} is damaged. Delete it to redo that stage, then --resume."
            ) from error


def require_finite(*tensors: torch.Tensor, where: str, setting: str) -> None:
    if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
        raise UldaError(
            f"The loss stopped being finite {where}; the last good state is kept. "
            f"Start again with --overwrite and a lower {setting}, or with --precision 32."
        )
