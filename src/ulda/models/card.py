"""A model folder's README."""

from ulda.models.config import ModelConfig


def verbatim(lines: list[str]) -> str:
    """An indented block shows any text as text."""
    return "\n".join(f"    {' '.join(line.split())}" for line in lines)


def describe_adaptation(config: ModelConfig) -> str:
    """The conditions, and the real frames of the target that it or its parents have seen."""
    prompts = verbatim([prompt.text for prompt in config.prompts])
    how = ", with no image of them," * config.is_zero_shot
    text = f"\nAdapted{how} to these conditions:\n\n{prompts}\n" if prompts else ""
    counts = {
        "unlabelled frame(s) with a teacher model's labels": config.unlabelled_frames,
        "labelled frame(s) of the target": config.labelled_frames,
        "example image(s) of the target": len(config.seen_images),
    }
    if seen := " and ".join(f"{count} {kind}" for kind, count in counts.items() if count):
        text += (
            f"\nIt is **not zero-shot**: it learnt from {seen}. "
            "Score it on other recordings than those.\n"
        )
    return text


def card(config: ModelConfig) -> str:
    adapted = describe_adaptation(config)
    headed = (
        "\nIt has a head for each; pass one of these to `load` as "
        f"`head`:\n\n{verbatim(list(config.heads))}\n"
    ) * (len(config.heads) > 1)
    return f"""---
library_name: ulda
pipeline_tag: image-segmentation
---
# Semantic segmentation model

Backbone `{config.backbone}`, method `{config.method}`. `config.json` records how it was made.
The terms of the training data and of the pretrained backbone apply to it.
{adapted}{headed}
Classes, by index:

{verbatim([f"{index} {c.name}" for index, c in enumerate(config.classes)])}

To use it:

    import ulda
    mask = ulda.load("path/to/this/folder").predict("frame.jpg")
"""
