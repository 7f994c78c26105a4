"""The policy for what is trained, apart from any network and any method."""

import copy
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ulda.errors import UldaError
from ulda.models.segmenter import EncoderDecoder, Segmenter
from ulda.runtime.seeding import seeded
from ulda.training.run import Run

_FORGETTING_TIME_CONSTANTS = 8
"""A new head's BatchNorm momentum is at least this over the step count."""


class Finetuning:
    """Makes a trainable copy of a segmenter, which `build_result` turns into the result."""

    def __init__(self, source: Segmenter, run: Run) -> None:
        self.source, self.run, self.tune = source, run, run.loop.tune
        shared = {id(source.encoder): source.encoder} if self.tune == "head" else {}
        self.segmenter = copy.deepcopy(source, shared)
        encoder = self.segmenter.encoder
        frozen = set(() if self.tune == "all" else encoder.parameters())
        for parameter in self.segmenter.parameters():
            parameter.requires_grad_(parameter.is_floating_point() and parameter not in frozen)
        self.adapters = _add_adapters(encoder, run) if self.tune == "adapters" else None
        for layer in self.segmenter.modules():
            if run.loop.freeze_depthwise and _is_depthwise(layer):
                layer.requires_grad_(False)
        if not any(p.requires_grad for p in self.segmenter.parameters()):
            raise UldaError(
                f"tune={self.tune} leaves nothing to train: the network has no part named "
                "'encoder' or 'backbone' with a head beside it. Use --set tune=all."
            )
        if run.runtime.world.size > 1:
            self._prepare_for_several_processes()
        fixed_layers = set(encoder.modules() if self.tune == "head" else ())
        self.layers = [
            m for m in self.segmenter.modules() if m not in fixed_layers and _has_modes(m)
        ]
        self._layer_patches = self._patch_layers()
        self.set_training_modes()

    def create_blank_images(self) -> Tensor:
        width, height = self.run.crop_size
        return torch.zeros(1, 3, height, width, device=self.run.runtime.device)

    def _patch_layers(self) -> ExitStack:
        """What is done to layers only while they are trained."""
        patches, is_on_cpu = ExitStack(), self.run.runtime.device.type == "cpu"
        for layer in self.layers:
            if isinstance(layer, _BatchNorm) and not isinstance(layer, nn.SyncBatchNorm):
                patches.enter_context(layer.register_forward_pre_hook(_spare_single_values))
            elif is_on_cpu and _is_depthwise(layer) and max(layer.stride) > 1:
                patches.enter_context(_in_float32(layer))
        return patches

    def _prepare_for_several_processes(self) -> None:
        """DDP would wait for ever for the gradient of a part that goes unused, as aux heads do."""
        runtime = self.run.runtime
        logits = runtime.place(self.segmenter).eval()(self.create_blank_images())
        trained = [p for p in self.segmenter.parameters() if p.requires_grad]
        gradients = torch.autograd.grad(logits.sum(), trained, allow_unused=True)
        for parameter, gradient in zip(trained, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)
        if runtime.device.type == "cuda" and self.run.loop.norm_momentum:
            synchronize_batch_norms(self.segmenter)

    def build_parameter_groups(self) -> list[dict[str, Any]]:
        """One for each learning rate, the head's first."""
        loop, encoder = self.run.loop, self.segmenter.encoder
        named = list(encoder.named_parameters()) if self.tune == "all" else []
        depths = _find_depths([name for name, _ in named])
        factors = {
            parameter: loop.backbone_lr * loop.layer_decay ** (max(depths) - depth)
            for (_, parameter), depth in zip(named, depths, strict=True)
        }
        groups: dict[float, list[Tensor]] = {1: []}
        for parameter in self.segmenter.parameters():
            if parameter.requires_grad:
                groups.setdefault(factors.get(parameter, 1), []).append(parameter)
        return [{"params": group, "lr": loop.lr * k} for k, group in groups.items() if group]

    def set_training_modes(self) -> None:
        """Layer by layer, since a whole network in training mode may need other inputs.

        A momentum of 0 freezes BatchNorm.
        """
        loop, segmenter = self.run.loop, self.segmenter
        head = set(segmenter.head.modules() if isinstance(segmenter, EncoderDecoder) else ())
        fixed_norms = set(segmenter.encoder.modules() if loop.freeze_backbone_norm else ())
        is_new = self.run.stage == "train" and self.run.settings.local_start
        head_momentum = is_new * min(0.5, _FORGETTING_TIME_CONSTANTS / loop.steps)
        segmenter.eval().training = True
        for layer in self.layers:
            layer.training = True
            if isinstance(layer, _BatchNorm):
                layer.training = loop.norm_momentum > 0 and layer not in fixed_norms
                layer.momentum = max(loop.norm_momentum, head_momentum * (layer in head))
            elif isinstance(layer, nn.Dropout | nn.Dropout2d) and layer in head:
                layer.p = loop.dropout

    @torch.no_grad()
    def build_result(self, keep: float = 0) -> Segmenter:
        """With adapters merged, and averaged with the fraction `keep` of the source's weights."""
        self._layer_patches.close()
        if self.adapters:
            self.adapters.merge_and_unload()
        source_state = self.source.state_dict(keep_vars=True)
        for name, tensor in self.segmenter.state_dict(keep_vars=True).items():
            if keep and tensor.is_floating_point() and tensor is not source_state[name]:
                tensor.lerp_(source_state[name].to(tensor.device), keep)
        return self.segmenter.eval().requires_grad_(False)


def synchronize_batch_norms(module: nn.Module) -> None:
    """A subclass may have its own `forward`, so it stays as it is, with per-process statistics."""
    from timm.layers import BatchNormAct2d, convert_sync_batchnorm  # PyTorch's drops activations

    for name, child in module.named_children():
        if type(child) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, BatchNormAct2d):
            module.add_module(name, convert_sync_batchnorm(child))
        else:
            synchronize_batch_norms(child)


def _find_depths(parameter_names: Sequence[str]) -> list[int]:
    """For each name, the number of numbered blocks, such as `blocks.3`, that have begun by then."""
    blocks: dict[str, None] = {}
    depths = []
    for name in parameter_names:
        if block := re.match(r"\D*\d+", name):
            blocks[block[0]] = None
        depths.append(len(blocks))
    return depths


def _has_modes(module: nn.Module) -> bool:
    return isinstance(module, _BatchNorm) or not any(True for _ in module.children())


def _is_depthwise(module: nn.Module) -> TypeGuard[nn.Conv2d]:
    return isinstance(module, nn.Conv2d) and 1 < module.groups == module.in_channels


@contextmanager
def _in_float32(layer: Any) -> Iterator[None]:
    """In bfloat16 on a CPU, a strided depthwise convolution's gradient takes ten times as long."""
    forward = layer.forward

    def exact(x: Tensor, *more: Any) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return forward(x.float(), *more).to(x.dtype)

    layer.forward = exact
    yield
    del layer.forward


def _spare_single_values(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    """One pooled image has no variance, so a batch of one uses the running statistics."""
    if inputs[0].numel() == inputs[0].shape[1]:
        layer.training = False


def _add_adapters(encoder: nn.Module, run: Run) -> Any:
    """LoRA on every linear layer and plain convolution."""
    from peft import LoraConfig, LoraModel  # it takes seconds to import

    names = [
        name
        for name, module in encoder.named_modules()
        if name
        and (type(module) is nn.Linear or (type(module) is nn.Conv2d and module.groups == 1))
    ]
    if not names:
        raise UldaError(
            "The network's encoder has no layers that take adapters. Use --set tune=all."
        )
    rank, targets = run.loop.rank, "|".join(map(re.escape, names))
    with seeded(run.seed, "adapters"):
        return LoraModel(
            encoder, LoraConfig(r=rank, lora_alpha=rank, target_modules=targets), "ulda"
        )
