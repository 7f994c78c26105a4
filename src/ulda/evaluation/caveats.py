"""What a reader must know of a model before trusting its score."""

from typing import Any

from ulda.data.dataset import Split
from ulda.data.frame_fingerprints import compute_frame_fingerprints, parse_frame_record
from ulda.errors import listed
from ulda.models.config import DISTILLED, PARENTS, ModelConfig

FLATTERED = (
    "was trained on the renderer that drew these frames, so its synthetic scores may be "
    "optimistic. In ulda's benchmark, such a model's gain was up to 6 points larger at night, "
    "and 2 in bad weather, than on real frames."
)
"""From benchmarks/ranking.py; docs/stress.md has the table."""
NOT_ZERO_SHOT = "learnt from real frames of the target, so it is not zero-shot."
_RENDERING_METHODS = ("ulda-plus", DISTILLED)


def describe_training_overlap(config: ModelConfig, split: Split) -> str | None:
    """Return a warning, to follow the model's name, if it was trained on frames of `split`."""
    if not (trained := parse_frame_record(config.training_frames)):
        return None
    pairs = zip(split.samples, compute_frame_fingerprints(split), strict=True)
    if not (images := [sample.image for sample, fingerprint in pairs if fingerprint in trained]):
        return None
    return (
        f"was trained on images of the split '{split.name}', which inflates its score "
        f"({len(images)} of {len(split)}): {listed(images, 3)}."
    )


def trained_on_renderer(config: ModelConfig) -> bool:
    """Itself, or any model that it started from or learnt from."""
    return _saw_renderer(config.lineage())


def _saw_renderer(lineage: dict[str, Any]) -> bool:
    itself = lineage.get("method") in _RENDERING_METHODS and bool(lineage.get("prompts"))
    return itself or any(_saw_renderer(lineage[key]) for key in PARENTS if lineage.get(key))
