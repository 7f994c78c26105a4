"""A tiny network of each kind that users bring, with its own library's way to get a mask."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from torch import nn

from ulda.data.synthetic import CLASSES

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
LABELS = {"id2label": dict(enumerate(CLASSES)), "label2id": {n: i for i, n in enumerate(CLASSES)}}


def normalised(pixels):
    return (torch.tensor(pixels).permute(2, 0, 1)[None] / 255 - MEAN) / STD


@torch.no_grad()
def lively(network):
    """Random weights whose masks have several classes, and BatchNorm statistics that fit them."""
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            parameter.zero_()
        elif "queries" in name:
            parameter.normal_(0, 20)
        elif parameter.ndim > 1:
            nn.init.kaiming_normal_(parameter)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    network.train()(F.interpolate(torch.randn(4, 3, 4, 4), (96, 96), mode="bilinear"))
    return network.eval()


class Own(nn.Module):
    """Needs multiples of 8, gives probabilities at half size in a tuple, and has a spare part."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 12, 3, 2, 1), nn.BatchNorm2d(12), nn.ReLU())
        self.encoder = nn.Sequential(nn.Conv2d(12, 12, 4, 4), nn.ReLU())
        self.classify, self.spare = nn.Conv2d(12, len(CLASSES), 1), nn.Conv2d(12, 1, 1)

    def forward(self, x):
        x = self.stem(x)
        logits = self.classify(x + F.interpolate(self.encoder(x), scale_factor=4))
        return logits.softmax(1), self.spare(x)


@torch.no_grad()
def mask_from(network, pixels):
    out = network.eval()(normalised(pixels))
    out = out["out"] if isinstance(out, dict) else out[0] if isinstance(out, tuple) else out
    return F.interpolate(out, pixels.shape[:2], mode="bilinear")[0].argmax(0).numpy()


@dataclass
class Kind:
    source: object
    mask: Callable
    """From the library's folder and an image."""
    options: dict = field(default_factory=lambda: {"classes": CLASSES, "normalize": "imagenet"})


def smp(folder, name="DeepLabV3Plus", **arguments):
    import segmentation_models_pytorch as library

    arguments = arguments or {"decoder_channels": 16, "aux_params": {"classes": 2}}
    network = library.create_model(
        name, "tu-test_efficientnet", None, classes=len(CLASSES), **arguments
    )
    lively(network).save_pretrained(folder)
    return Kind(folder, lambda at, pixels: mask_from(library.from_pretrained(str(at)), pixels))


def _from_state(build):
    def mask(folder, pixels):
        network = build()
        network.load_state_dict(torch.load(folder / "model.pth"), strict=True)
        return mask_from(network, pixels)

    return mask


def torchvision(folder):
    from torchvision.models.segmentation import lraspp_mobilenet_v3_large

    def build():
        return lraspp_mobilenet_v3_large(num_classes=len(CLASSES), weights_backbone=None)

    torch.save(lively(build()).state_dict(), folder / "model.pth")
    kind = Kind("torchvision:lraspp_mobilenet_v3_large", _from_state(build))
    kind.options["checkpoint"] = folder / "model.pth"
    return kind


def module(folder):
    network = lively(Own())
    torch.save(network.state_dict(), folder / "model.pth")
    return Kind(network, _from_state(Own))


def _transformers(folder, network, processor):
    import transformers

    lively(network).save_pretrained(folder)
    processor.save_pretrained(folder)
    auto = transformers.AutoModelForSemanticSegmentation
    if network.config.model_type == "mask2former":
        auto = transformers.AutoModelForUniversalSegmentation

    @torch.no_grad()
    def mask(at, pixels):
        steps = transformers.AutoImageProcessor.from_pretrained(at)
        outputs = auto.from_pretrained(at)(**steps(pixels, return_tensors="pt"))
        return steps.post_process_semantic_segmentation(outputs, [pixels.shape[:2]])[0].numpy()

    return Kind(folder, mask, {})


def segformer(folder):
    import transformers as t

    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    config = t.SegformerConfig(decoder_hidden_size=16, **sizes, **LABELS)
    processor = t.SegformerImageProcessor(size={"height": 64, "width": 64})
    return _transformers(folder, t.SegformerForSemanticSegmentation(config), processor)


_STAGES = {"depths": [1] * 4, "out_features": [f"stage{n}" for n in (1, 2, 3, 4)]}


def upernet(folder):
    import transformers as t

    backbone = t.ConvNextConfig(hidden_sizes=[8] * 4, **_STAGES)
    sizes = {"hidden_size": 8, "auxiliary_in_channels": 8, "auxiliary_channels": 8}
    config = t.UperNetConfig(backbone_config=backbone, **sizes, **LABELS)
    processor = t.SegformerImageProcessor(size={"height": 192, "width": 192}, image_mean=[0.5] * 3)
    return _transformers(folder, t.UperNetForSemanticSegmentation(config), processor)


def mask2former(folder):
    import transformers as t

    backbone = t.SwinConfig(embed_dim=8, num_heads=[1] * 4, window_size=2, **_STAGES)
    widths = ("feature_size", "mask_feature_size", "hidden_dim", "encoder_feedforward_dim")
    sizes = dict.fromkeys(widths, 32) | {"dim_feedforward": 32, "num_attention_heads": 2}
    depths = {"encoder_layers": 1, "decoder_layers": 2, "num_queries": 12}
    config = t.Mask2FormerConfig(backbone_config=backbone, **sizes, **depths, **LABELS)
    processor = t.Mask2FormerImageProcessor(size={"shortest_edge": 80, "longest_edge": 200})
    return _transformers(folder, t.Mask2FormerForUniversalSegmentation(config), processor)


def write_onnx(path, forward, example, axes=None):
    """`forward` gets a lively `Own` and the input."""

    class Graph(nn.Module):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.own = lively(Own())

        def forward(self, x):
            return forward(self.own, x)

    torch.onnx.export(
        Graph().eval(), (example,), path, dynamic_shapes=axes and (axes,), verbose=False
    )
    return path


def onnx(folder):
    """Of any size, with its weights in a second file."""
    free = {2: 8 * torch.export.Dim("down", min=2), 3: 8 * torch.export.Dim("across", min=2)}
    path = write_onnx(folder / "model.onnx", lambda own, x: own(x), torch.zeros(1, 3, 64, 96), free)

    def mask(at, pixels):
        session = onnxruntime.InferenceSession(at / "model.onnx")
        out = torch.tensor(session.run(None, {"x": np.asarray(normalised(pixels))})[0])
        return F.interpolate(out, pixels.shape[:2], mode="bilinear")[0].argmax(0).numpy()

    return Kind(path, mask)
