"""A model's tensor code stays on its device, and uploads nothing in `forward`."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ulda.models.clip_resnet import ClipResNet
from ulda.models.config import NORMALISATIONS
from ulda.models.imported import Module
from ulda.models.ops import resize, resize_portably
from ulda.models.segmenter import EncoderDecoder
from ulda.models.timm_backbone import TimmBackbone


class ForbidHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, result)) if torch.is_tensor(leaf)]
        assert not any(tensor.is_cpu for tensor in tensors), operator
        return result


@pytest.mark.parametrize("function", [resize, resize_portably])
def test_shrinking_stays_on_a_fake_gpu(function):
    with FakeTensorMode():
        resized = function(torch.empty(1, 3, 64, 96, device="cuda"), (16, 24))
    assert (resized.device.type, resized.shape) == ("cuda", (1, 3, 16, 24))


def build_builtin(backbone):
    return EncoderDecoder(backbone, backbone.new_head(3))


def build_imported(channel_order):
    network = torch.nn.Conv2d(1 if channel_order == "grey" else 3, 3, 1)
    return Module(network, {"name": "Conv2d", "channel_order": channel_order, "multiple": 32})


@pytest.mark.parametrize(
    "build",
    [
        lambda: build_builtin(ClipResNet(8, (1, 1, 1, 1))),
        lambda: build_builtin(TimmBackbone("test_resnet", {}, **NORMALISATIONS["imagenet"])),
        lambda: build_imported("bgr"),
        lambda: build_imported("grey"),
    ],
    ids=["clip", "timm", "bgr", "grey"],
)
def test_forward_touches_no_host_tensor(build):
    segmenter, images = build().eval().to("meta"), torch.empty(2, 3, 64, 80, device="meta")
    assert not any("normalizer" in key for key in segmenter.state_dict())
    with ForbidHostTensors():
        segmenter(resize_portably(images, (48, 64)))
