"""CLIP's ResNet with BatchNorm folded into the convolutions.

The paper runs one set of weights in two ways: at stride 32 to embed an image, and at stride 16
to segment it. Here the last stage takes that choice as an argument.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ulda.models.backbone import Backbone, Edits, edited
from ulda.models.deeplab import DeepLabHead
from ulda.models.weights import uninitialised

BATCH_NORM_EPSILON = 1e-5


class Bottleneck(nn.Module):
    def __init__(self, channels_in: int, width: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.conv1 = nn.Conv2d(channels_in, width, 1)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)
        self.conv3 = nn.Conv2d(width, 4 * width, 1)
        projects = stride > 1 or channels_in != 4 * width
        self.shortcut = nn.Conv2d(channels_in, 4 * width, 1) if projects else nn.Identity()

    def forward(self, x: Tensor, pool: bool = True, dilation: int = 1) -> Tensor:
        y = self.conv1(x).relu_()
        y = F.conv2d(y, self.conv2.weight, self.conv2.bias, 1, dilation, dilation).relu_()
        if pool and self.stride > 1:
            x, y = F.avg_pool2d(x, self.stride), F.avg_pool2d(y, self.stride)
        return self.conv3(y).add_(self.shortcut(x)).relu_()


def _stage(channels_in: int, width: int, blocks: int, stride: int) -> nn.Sequential:
    rest = (Bottleneck(4 * width, width, 1) for _ in range(blocks - 1))
    return nn.Sequential(Bottleneck(channels_in, width, stride), *rest)


class ClipResNet(Backbone):
    size_multiple = 16
    mean = (0.48145466, 0.4578275, 0.40821073)
    std = (0.26862954, 0.26130258, 0.27577711)

    def __init__(self, width: int = 64, blocks: Sequence[int] = (3, 4, 6, 3)) -> None:
        super().__init__()
        self.set_normalisation(self.mean, self.std)
        self.width, self.blocks = width, tuple(blocks)
        self.conv1 = nn.Conv2d(3, width // 2, 3, stride=2, padding=1)
        self.conv2 = nn.Conv2d(width // 2, width // 2, 3, padding=1)
        self.conv3 = nn.Conv2d(width // 2, width, 3, padding=1)
        self.layer1 = _stage(width, width, blocks[0], 1)
        self.layer2 = _stage(4 * width, 2 * width, blocks[1], 2)
        self.layer3 = _stage(8 * width, 4 * width, blocks[2], 2)
        self.layer4 = _stage(16 * width, 8 * width, blocks[3], 2)

    @classmethod
    def from_clip(cls, state: Mapping[str, Tensor], prefix: str) -> "ClipResNet":
        """Build it from the tensors of CLIP's image tower, named as OpenAI names them."""
        state = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
        blocks = [
            sum(key.startswith(f"layer{n}.") and key.endswith("conv1.weight") for key in state)
            for n in (1, 2, 3, 4)
        ]
        with uninitialised():
            network = cls(len(state["conv3.weight"]), blocks)
        folded = {}
        for name, module in network.named_modules():
            if isinstance(module, nn.Conv2d):
                conv = name.replace("shortcut", "downsample.0")
                norm = name.replace("shortcut", "downsample.1").replace("conv", "bn")
                mean, variance, scale, shift = (
                    state[f"{norm}.{part}"].float()
                    for part in ("running_mean", "running_var", "weight", "bias")
                )
                weight = state[f"{conv}.weight"].float()
                folded[f"{name}.weight"], folded[f"{name}.bias"] = fuse_conv_bn_weights(
                    weight, None, mean, variance, BATCH_NORM_EPSILON, scale, shift
                )
        network.load_state_dict(folded)
        return network

    def architecture(self) -> dict[str, Any]:
        return {"width": self.width, "blocks": list(self.blocks)}

    def new_head(self, classes: int) -> DeepLabHead:
        return DeepLabHead(4 * self.width, 32 * self.width, classes, width=4 * self.width)

    def low_level(self, images: Tensor) -> Tensor:
        """The feature `f` that styles act on: stem and layer1, at stride 4."""
        x = self.conv3(self.conv2(self.conv1(images).relu_()).relu_()).relu_()
        return self.layer1(F.avg_pool2d(x, 2))

    def middle(self, low: Tensor) -> Tensor:
        """Layer2 and layer3, which the embedding path and the segmentation path share."""
        return self.layer3(self.layer2(low))

    def dense_top(self, middle: Tensor) -> Tensor:
        """Layer4 at stride 16. The released checkpoints need dilations 1, 1, 2, not 1, 2, 2."""
        for index, block in enumerate(self.layer4):
            middle = block(middle, pool=False, dilation=1 if index < 2 else 2)
        return middle

    def forward(self, images: Tensor, edits: Edits) -> tuple[Tensor, Tensor]:
        low = edited(self.low_level(edited(images, "input", edits)), "layer1", edits)
        middle = edited(self.middle(low), "layer3", edits)
        return low, edited(self.dense_top(middle), "layer4", edits)
