"""DINOv2 and any other timm network that takes images of any size."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import timm
import torch
import torch.nn.functional as F
from timm.models import VisionTransformer
from torch import Tensor

from ulda.errors import UldaError, nearest, reraise_out_of_memory
from ulda.io.files import PathLike, read_json
from ulda.models.backbone import Backbone, Edits, Head, edited
from ulda.models.fast_head import FastHead
from ulda.models.light_head import Stride2Head, Stride4Head
from ulda.models.ops import resize
from ulda.models.weights import pretrained_files, read_tensors, uninitialised

DECODERS = {"stride-2": Stride2Head, "stride-4": Stride4Head, "fast": FastHead}
BLOCKS_READ = 4
_VIT_POINTS = {"layer1": 0.25, "layer3": 0.75}  # as shares of the depth
_STAGE_POINTS = {"layer1": 4, "layer3": 16}  # as strides


class TimmBackbone(Backbone):
    def __init__(
        self,
        name: str,
        arguments: Mapping[str, Any],
        mean: Sequence[float],
        std: Sequence[float],
        decoder: str = "stride-2",
    ) -> None:
        super().__init__()
        if not timm.is_model(name):  # `create_model` would take a Hub address too
            raise ValueError(f"timm {timm.__version__} has no network '{name}'")
        self.name, self.arguments, self.decoder = name, dict(arguments), decoder
        self.set_normalisation(mean, std)
        self.network = timm.create_model(
            name, pretrained=False, checkpoint_path=None, num_classes=0, **arguments
        ).eval()
        self.plain_vit = type(self.network) is VisionTransformer
        if self.plain_vit:
            self.tile = 1024  # attention takes time in the square of the area
        infos = [] if self.plain_vit else getattr(self.network, "feature_info", [])
        self.stages: dict[int, str] = {info["reduction"]: info["module"] for info in infos}
        """The last module at each stride."""
        self.widths: dict[int, int] = {info["reduction"]: info["num_chs"] for info in infos}
        self.size_multiple = min(max(self.stages, default=1), 32)
        if not self.plain_vit and not {4, 16} <= self.stages.keys():
            self.points = ("input", "layer4")

    @classmethod
    def pretrained(
        cls,
        name: str,
        weights: PathLike | None,
        as_backbone: bool = True,
        decoder: str = "stride-2",
    ) -> "TimmBackbone":
        try:
            repository = timm.get_pretrained_cfg(name).hf_hub_id
        except (AttributeError, RuntimeError):
            repository = None
        if not repository:
            closest = nearest(name, timm.list_pretrained())
            raise UldaError(f"timm has no pretrained '{name}'. Did you mean timm:{closest}?")
        paths = pretrained_files(repository, ("config.json", "model.safetensors"), weights)
        config, state = read_json(paths[0]), read_tensors(paths[1])
        try:
            inputs = config["pretrained_cfg"]
            arguments = config.get("model_args", {})
            with uninitialised():  # a repository may be shared with a variant, as QuickGELU's are
                backbone = cls(
                    name.partition(".")[0], arguments, inputs["mean"], inputs["std"], decoder
                )
            backbone.network.load_state_dict(
                {key: state[key] for key in backbone.network.state_dict()}
            )
            if as_backbone:
                backbone.channels()
        except (AssertionError, AttributeError, KeyError, RuntimeError, ValueError) as error:
            reraise_out_of_memory(error)
            raise UldaError(
                f"timm:{name} cannot serve as a backbone ({error!r:.120}). Choose a plain ViT, "
                "or a convolutional network that takes images of any size."
            ) from error
        return backbone

    def architecture(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "arguments": self.arguments,
            "mean": self.mean,
            "std": self.std,
            "decoder": self.decoder,
        }

    @torch.no_grad()
    def channels(self) -> list[int]:
        probe = next(self.parameters()).new_zeros(1, 3, 45, 70)
        return [x.shape[1] for x in self(probe, {})[1:]]

    def new_head(self, classes: int) -> Head:
        return DECODERS[self.decoder](self.channels(), classes)

    @contextmanager
    def hooked(self, edits: Edits) -> Iterator[None]:
        """Pass the outputs of the named modules through functions."""
        with ExitStack() as stack:
            for name, edit in edits.items():
                module = self.network.get_submodule(name)
                hook = module.register_forward_hook(lambda _, __, out, edit=edit: edit(out))
                stack.enter_context(hook)
            yield

    def forward(self, images: Tensor, edits: Edits) -> tuple[Tensor, ...]:
        images = edited(images, "input", edits)
        if self.plain_vit:
            maps = self._vit_maps(images, edits)
        else:
            inner = {
                self.stages[s]: partial(self._edited_stage, edits[p], self.widths[s])
                for p, s in _STAGE_POINTS.items()
                if p in edits
            }
            stages = 4 if self.decoder == "fast" else 3
            with self.hooked(inner):
                maps = self.network.forward_intermediates(
                    images, indices=stages, intermediates_only=True
                )
        return self.normalizer.invert(images), *maps[:-1], edited(maps[-1], "layer4", edits)

    def _edited_stage(self, edit: Callable[[Tensor], Tensor], width: int, out: Any) -> Tensor:
        """Edits take channels first, and some networks keep them last."""
        shape = out.shape if isinstance(out, Tensor) and out.ndim == 4 else (0,) * 4
        declared = getattr(self.network, "output_fmt", None) == "NHWC"
        if shape[3] == width and (declared or shape[1] != width):
            return edit(out.movedim(3, 1)).movedim(1, 3)
        if shape[1] != width:
            raise UldaError(
                f"The stages of timm:{self.name} give no feature maps to take statistics of. "
                "Use another backbone, or ulda-plus with no --style-noise."
            )
        return edit(out)

    def _vit_maps(self, images: Tensor, edits: Edits) -> list[Tensor]:
        """timm's own forward pass, with the positions resized in a way that ONNX can express."""
        vit = self.network
        patch = vit.patch_embed.patch_size
        grid = [
            (side + step // 2) // step for side, step in zip(images.shape[-2:], patch, strict=True)
        ]
        x = vit.patch_embed.proj(resize(images, [grid[0] * patch[0], grid[1] * patch[1]]))
        x = vit.patch_embed.norm(x.flatten(2).transpose(1, 2))

        placed = 0 if vit.no_embed_class else vit.num_prefix_tokens
        positions = vit.pos_embed[:, placed:].unflatten(1, vit.patch_embed.grid_size)
        positions = F.interpolate(positions.permute(0, 3, 1, 2), grid, mode="bicubic")
        x = x + positions.flatten(2).transpose(1, 2)
        if tokens := [token for token in (vit.cls_token, vit.reg_token) if token is not None]:
            prefix = torch.cat(tokens, 1) + (vit.pos_embed[:, :placed] if placed else 0)
            x = torch.cat([prefix.expand(x.shape[0], -1, -1), x], 1)

        def as_map(tokens: Tensor) -> Tensor:
            patches = tokens[:, vit.num_prefix_tokens :]
            return patches.reshape(tokens.shape[0], *grid, tokens.shape[2]).permute(0, 3, 1, 2)

        x, maps = vit.norm_pre(x), []
        for index, block in enumerate(vit.blocks):
            x = block(x)
            for point, share in _VIT_POINTS.items():
                if point in edits and index + 1 == max(1, int(share * len(vit.blocks))):
                    prefix = x[:, : vit.num_prefix_tokens]
                    x = torch.cat([prefix, edits[point](as_map(x)).flatten(2).mT.to(x.dtype)], 1)
            if index >= len(vit.blocks) - BLOCKS_READ:
                maps.append(as_map(vit.norm(x)))
        return maps
