"""Random networks in the real weight formats, for `--weights`: they time as the real ones do."""

import json

import torch
from safetensors.torch import save_file

TINY_TEXT = {"context_length": 77, "vocab_size": 49408, "width": 8, "heads": 1, "layers": 1}
TINY_RESNET = {"image_size": 224, "layers": [1, 1, 1, 3], "width": 4, "patch_size": None}
TINY_VIT = {"image_size": 224, "layers": 1, "width": 8, "head_width": 8, "patch_size": 32}


def write_clip(folder, tiny_vision=None):
    """CLIP with the ResNet-50, or a tiny one with the given image tower."""
    import open_clip

    config = open_clip.get_model_config("RN50") | {"quick_gelu": True}
    if tiny_vision:
        config |= {"embed_dim": 32, "vision_cfg": tiny_vision, "text_cfg": TINY_TEXT}
    model = open_clip.CLIP(**config)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data.uniform_(1, 2)
            module.bias.data.uniform_(0, 0.2)
            module.running_var.uniform_(0.5, 1)
    folder.mkdir(parents=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")


def write_timm(folder, **arguments):
    import timm

    name = folder.name.partition(".")[0]
    inputs = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    config = {"architecture": name, "model_args": arguments, "pretrained_cfg": inputs}
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(timm.create_model(name, **arguments).state_dict(), folder / "model.safetensors")
