"""Any other `nn.Module`. Its code is the user's, so a model folder cannot rebuild it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import torch
from torch import Tensor, nn

from ulda.models.imported.base import Imported


class Module(Imported):
    library = "module"
    has_known_outputs = False

    @classmethod
    def restore(cls, architecture: Mapping[str, Any], tensors: dict[str, Tensor]) -> Self:
        return cls(_Weights(tensors), {**architecture, "state_dict": True})

    @property
    def has_code(self) -> bool:
        return not isinstance(self.network, _Weights)

    def state(self) -> dict[str, Tensor]:
        return self.network.tensors if isinstance(self.network, _Weights) else super().state()

    def _probe_outputs(self, images: Tensor) -> None:
        """Many modules return auxiliary heads in training only, before or after the main one."""
        super()._probe_outputs(images)
        x = self.normalizer(images[:1])
        expected = self.output(x.clone())
        for module in self.modules():  # the layers stay in eval mode, so the values stay the same
            module.training = any(True for _ in module.children())
        with suppress(Exception), torch.random.fork_rng(devices=[]):  # it may need labels to train
            errors = {
                name: float((scores - expected).abs().mean())
                for name, output in self.compute_outputs(x).items()
                if output.ndim in (3, 4)
                and (scores := self.convert_output(output)).shape == expected.shape
            }
            key = min(errors, key=errors.__getitem__)
            if errors[key] < 1e-3 * expected.abs().mean() and key != self.probed.output_key:
                self.probed.training_output_key = key
        self.eval()


class _Weights(nn.Module):
    def __init__(self, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        self.tensors = tensors
