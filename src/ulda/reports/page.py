"""What the HTML reports share. Each is one page that needs no other file."""

import base64
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from ulda.data.classes import IGNORE, Class
from ulda.data.pictures import mask_picture
from ulda.evaluation import caveats
from ulda.evaluation.scoring import Scored, predictions
from ulda.evaluation.survey import PICTURE_SIZE
from ulda.io.images import Pixels
from ulda.reports import numbers

_FADED = 0.75
_IGNORED = Class(name="(ignored)", text="", color=(0, 0, 0))


@dataclass(frozen=True)
class Strip:
    """One frame's pictures, each after its caption, and the classes that occur in them."""

    title: str
    pictures: list[tuple[str, str]]
    legend: list[Class]


def page(template: str, provenance: dict[str, Any], **content: Any) -> str:
    environment = Environment(
        loader=PackageLoader("ulda.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.globals |= {"numbers": numbers, "caveats": caveats}
    return environment.get_template(template).render(provenance=provenance, **content)


def _embedded(picture: Image.Image, kind: str) -> str:
    picture.save(buffer := io.BytesIO(), kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def photo_source(image: Pixels) -> str:
    (picture := Image.fromarray(image)).thumbnail(PICTURE_SIZE)
    return _embedded(picture, "jpeg")


def mask_source(mask: Pixels, classes: Sequence[Class], marked: np.ndarray | None = None) -> str:
    """In the classes' colours, which are pale outside the `marked` pixels."""
    picture = mask_picture(mask, classes).convert("RGB")
    if marked is not None:
        pale = Image.blend(picture, Image.new("RGB", picture.size, "white"), _FADED)
        picture = Image.composite(picture, pale, Image.fromarray(marked))
    picture.thumbnail(PICTURE_SIZE, Image.Resampling.NEAREST, reducing_gap=None)
    return _embedded(picture, "png")


def legend(masks: Iterable[Pixels], classes: Sequence[Class]) -> list[Class]:
    present = np.unique(np.concatenate([np.unique(mask) for mask in masks]))
    return [_IGNORED if index == IGNORE else classes[index] for index in present]


def ranked_frames(result: Scored) -> list[int]:
    """Those that every model was scored on, from the last model's worst to its best."""
    scores = np.array([score.frame_miou for score in result.scores])
    order = np.argsort(scores[-1], kind="stable")
    return order[~np.isnan(scores).any(0)[order]].tolist()


def scored_strip(result: Scored, index: int, kind: str) -> Strip:
    """A frame, its labels, and each model's mask with its errors marked."""
    domain, classes = result.domain, result.domain.dataset.classes
    frame, sample = domain.frame(index), domain.split.samples[index]
    pictures = [("synthetic frame" if domain.synthetic else "frame", photo_source(frame.image))]
    if domain.condition:
        pictures.insert(0, ("clean frame", photo_source(sample.read_image())))
    pictures.append(("labels", mask_source(frame.truth, classes)))
    masks = predictions(result.models, domain, frame)
    for score, mask in zip(result.scores, masks, strict=True):
        wrong = (mask != frame.truth) & (frame.truth != IGNORE)
        caption = f"{score.model}: {score.frame_miou[index]:.1f}"
        pictures.append((caption, mask_source(mask, classes, wrong)))
    return Strip(f"{kind}: {sample.image}", pictures, legend([frame.truth, *masks], classes))
