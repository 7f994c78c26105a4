"""Reading the checkpoints that the authors of PØDA and ULDA released."""

from pathlib import Path

from ulda.errors import UldaError, reraise_out_of_memory
from ulda.models.clip_resnet import ClipResNet
from ulda.models.segmenter import EncoderDecoder
from ulda.models.state_dicts import find_prefixes, read_checkpoint, select_network

# Our blocks, and their convolution and BatchNorm in the authors' head.
_BLOCKS = {
    "low_level": ("project.0", "project.1"),
    "local": ("aspp.convs.0.0", "aspp.convs.0.1"),
    **{f"dilated.{n}": (f"aspp.convs.{n + 1}.0", f"aspp.convs.{n + 1}.1") for n in range(3)},
    "pooled": ("aspp.convs.4.1", "aspp.convs.4.2"),
    "merge": ("aspp.project.0", "aspp.project.1"),
    "decoder": ("classifier.0", "classifier.1"),
}
_THEIR_NAMES = {"classify": "classifier.3"} | {
    f"{block}.{ours}": theirs
    for block, pair in _BLOCKS.items()
    for ours, theirs in zip(("conv", "norm"), pair, strict=True)
}
_CLASSIFIER_BIAS = "classifier.classifier.3.bias"


def read_released(path: Path, key: str | None) -> EncoderDecoder:
    tensors = read_checkpoint(path)
    if find_prefixes(tensors, "segmentation_head.0.weight"):
        raise UldaError(
            f"{path} holds the weights of a segmentation_models.pytorch network, without its "
            "architecture. Build that network and load the weights into it. Then import the "
            "folder that its save_pretrained writes, or pass it to ulda.wrap."
        )
    try:
        state = select_network(tensors, _CLASSIFIER_BIAS, key, path)
        backbone = ClipResNet.from_clip(state, "backbone.")
        head = backbone.new_head(len(state[_CLASSIFIER_BIAS]))
        parts = {name: name.rpartition(".") for name in head.state_dict()}
        head.load_state_dict(
            {
                name: state[f"classifier.{_THEIR_NAMES[module]}.{parameter}"]
                for name, (module, _, parameter) in parts.items()
            }
        )
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        reraise_out_of_memory(error)
        raise UldaError(
            f"{path} does not hold DeepLabv3+ on CLIP's ResNet, as PØDA and ULDA released it. "
            "Import a torchvision network as torchvision:NAME --checkpoint FILE, and any other "
            "with ulda.wrap."
        ) from error
    return EncoderDecoder(backbone, head).eval()
