"""The size at which training shows a model the data's frames, and what its folder keeps of that."""

from dataclasses import replace
from typing import Any

from ulda.config.settings import Settings
from ulda.data.checks import Source
from ulda.inference.sizing import Sizing
from ulda.models.config import ModelConfig


def framed_for(config: ModelConfig, source: Source) -> tuple[Source, float]:
    """The data and its scale, so that a model goes on seeing frames at the size that it knows."""
    sizing = Sizing.of(config)
    height, width = sizing.working_size(source.height, source.width)
    if sizing.input_size:
        stretch = width / source.width * source.height / height
        crop = (width, height) if config.probed.one_size else None
        source = replace(source, stretch=stretch, only_crop=crop)
    elif sizing.mosaic or source.shorter_side(config.scale) == sizing.side:
        return source, config.scale
    return source, min(max(height / source.height, 0.05), 4)


def framing_fields(source: Source, settings: Settings) -> dict[str, Any]:
    """For the config of a model that was trained so."""
    side = source.shorter_side(settings.scale)
    return {"scale": settings.scale, "least_side": side, "mosaic": settings.mosaic}
