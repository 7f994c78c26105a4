"""The scene model's settings."""

from typing import Annotated, Literal

from pydantic import Field

from ulda.config.settings import Names, Section, Share, Stages


class SceneSettings(Section):
    key = "scene"
    stages = ("simulate",)

    source: Annotated[str, Field(pattern=r"\S")] = "driving on a clear day"
    horizon: Literal["auto"] | bool = "auto"
    sky: Names = "auto"
    ground: Names = "auto"
    road: Names = "auto"
    foliage: Names = "auto"
    buildings: Names = "auto"
    vehicles: Names = "auto"
    signs: Names = "auto"
    candidates: Annotated[int, Field(ge=2, le=100_000)] = 640
    fit: bool = True
    clean: Annotated[Share, Stages(("adapt",))] = 0.25
    styled: Annotated[Share, Stages(("simulate", "adapt"))] = 0.25
