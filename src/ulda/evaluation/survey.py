"""With no labels: how sure models are, where they disagree, and which frames to label first."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ulda.config.defaults import FRAMES_TO_LABEL
from ulda.data.blank_frames import is_blank
from ulda.data.classes import positions
from ulda.data.duplicates import compare_signatures, compute_signature
from ulda.data.footage import Still
from ulda.evaluation.intervals import Estimate, mean_of
from ulda.evaluation.metrics import Confusion, confusion
from ulda.evaluation.runs import runs_of
from ulda.evaluation.scoring import in_order
from ulda.inference.model import Model, Shared
from ulda.inference.onnx_model import OnnxModel
from ulda.io.images import pixel_digest
from ulda.io.writing import picture_bytes
from ulda.runtime.devices import Runtime

SURE = 0.7
"""A model is unsure of a pixel whose class it gives a lower probability."""
PICTURE_SIZE = (480, 480)
_LOOK_SIZE = (8, 6)
_DISPUTES = 8
_DUPLICATE_DIFFERENCE, _FROZEN_DIFFERENCE = 0.15, 0.02
"""Root mean square differences of two frames' signatures, which are relative to their contrast."""


class Pictures(NamedTuple):
    """Small and compressed, since it is known only at the end which frames will be shown."""

    image: bytes
    doubted: bytes
    """Where the models disagree, or a single model is unsure."""
    masks: list[bytes]


@dataclass(frozen=True)
class SurveyedFrame:
    """Shares and probabilities are in percent."""

    file: Path
    frame: int | None
    """In a video, counted from 0."""
    seconds: float | None
    disagreement: float
    """The share of pixels on which any two models differ."""
    confidence: tuple[float | None, ...]
    """For each model, the mean probability of the class that it chose, if it gives any."""
    unsure: tuple[float | None, ...]
    digest: str = field(repr=False)
    look: NDArray[np.float32] = field(repr=False, compare=False)
    class_shares: NDArray[np.float32] = field(repr=False, compare=False)
    pictures: Pictures | None = field(repr=False, compare=False)
    signature: NDArray[np.float32] = field(repr=False, compare=False)
    blank: bool
    """Whether it is black, uniform or only noise."""

    @property
    def doubt(self) -> float:
        lacking = [100 - one for one in self.confidence if one is not None]
        return self.disagreement + float(np.mean(lacking or 0))

    def to_json(self) -> dict[str, Any]:
        keys = ("frame", "seconds", "disagreement", "confidence", "unsure", "blank")
        return {"file": str(self.file)} | {key: getattr(self, key) for key in keys}


@dataclass(frozen=True)
class Certainty:
    """One model's means over the frames. A file that gives only labels has none."""

    model: str
    head: str
    confidence: Estimate | None
    unsure: Estimate | None
    zero_shot: bool

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "confidence": self.confidence and self.confidence.value,
            "interval": self.confidence and self.confidence.interval,
            "unsure": self.unsure and self.unsure.value,
            "unsure_interval": self.unsure and self.unsure.interval,
        }


class Dispute(NamedTuple):
    """The share of all pixels that the first model gives one class and the last another."""

    first: str
    last: str
    share: float


@dataclass(frozen=True)
class Survey:
    results: list[Certainty]
    disagreement: Estimate
    disputes: list[Dispute]
    frames: list[SurveyedFrame] = field(repr=False)
    to_label: list[SurveyedFrame]

    def to_json(self) -> dict[str, Any]:
        return {
            "results": [one.to_json() for one in self.results],
            "disagreement": self.disagreement.value,
            "disagreement_interval": self.disagreement.interval,
            "disputes": [one._asdict() for one in self.disputes],
            "to_label": [one.to_json() for one in self.to_label],
            "frames": [one.to_json() for one in self.frames],
        }


def survey(
    models: Sequence[Model],
    stills: Iterable[Still],
    runtime: Runtime,
    pictures: bool,
    count: int = FRAMES_TO_LABEL,
) -> Survey:
    """Processes share the frames, and each gets the whole result.

    `count` limits the frames to label.
    """
    for model in models[1:]:
        positions(model.classes, models[0].classes, model.name, models[0].name)
    names, world = [c.name for c in models[0].classes], runtime.world
    mine, pairs = [], np.zeros((len(names), len(names)), np.int64)
    for still in islice(stills, world.rank, None, world.size):
        frame, matrix = _surveyed(models, still, pictures)
        mine.append(frame)
        pairs += matrix
    frames = world.all_gather(mine)
    runs = runs_of([frame.file for frame in frames])

    def means(by_frame: Iterable[Sequence[float | None]]) -> list[Estimate | None]:
        by_model = zip(*by_frame, strict=True)
        return [None if None in own else mean_of(np.array(own), runs) for own in by_model]

    confidence, unsure = means(f.confidence for f in frames), means(f.unsure for f in frames)
    return Survey(
        [
            Certainty(m.name, m.head, c, u, m.config.is_zero_shot)
            for m, c, u in zip(models, confidence, unsure, strict=True)
        ],
        mean_of(np.array([frame.disagreement for frame in frames]), runs),
        _disputes(np.sum(world.all_gather([pairs]), 0), names),
        frames,
        worth_labelling(frames, count),
    )


def _surveyed(
    models: Sequence[Model], still: Still, pictures: bool
) -> tuple[SurveyedFrame, Confusion]:
    """With the first model's labels counted against the last's."""
    classes, masks, certainties = models[0].classes, [], list[np.ndarray | None]()
    shared: Shared | None = {} if len(models) > 1 else None
    for model in models:
        # Alone, such a file would have nothing to show, and `confident` refuses it.
        if isinstance(model, OnnxModel) and model.gives_labels and len(models) > 1:
            labels, certainty = model.labels(still.pixels), None
        else:
            labels, probability = model.confident(still.pixels, shared)
            certainty = probability.cpu().numpy() / np.float32(255)
        masks.append(in_order(labels, model, classes, models[0].name).cpu())
        certainties.append(certainty)
    unsure = [None if certainty is None else certainty < SURE for certainty in certainties]
    disputed = (torch.stack(masks) != masks[0]).any(0).numpy()
    matrix, image = confusion(masks[0], masks[-1], len(classes)), Image.fromarray(still.pixels)
    shown = [disputed if len(models) > 1 else unsure[0], *masks]
    frame = SurveyedFrame(
        file=still.file,
        frame=still.index,
        seconds=still.seconds,
        disagreement=100 * float(disputed.mean()),
        confidence=_percents(certainties),
        unsure=_percents(unsure),
        digest=pixel_digest(still.pixels),
        look=np.array(image.resize(_LOOK_SIZE, Image.Resampling.BOX), np.float32).ravel(),
        class_shares=(matrix.sum(0) / matrix.sum()).astype(np.float32),
        pictures=_pictures(image, map(np.asarray, shown)) if pictures else None,
        signature=compute_signature(still.pixels),
        blank=is_blank(still.pixels),
    )
    return frame, matrix


def _percents(maps: Iterable[np.ndarray | None]) -> tuple[float | None, ...]:
    return tuple(None if one is None else 100 * float(one.mean()) for one in maps)


def _pictures(image: Image.Image, maps: Iterable[np.ndarray]) -> Pictures:
    image = ImageOps.contain(image, PICTURE_SIZE)
    doubted, *masks = (
        picture_bytes(Image.fromarray(one).resize(image.size, Image.Resampling.NEAREST))
        for one in maps
    )
    return Pictures(picture_bytes(image, ".jpg"), doubted, masks)


def _disputes(pairs: Confusion, names: Sequence[str]) -> list[Dispute]:
    shares = 100 * (pairs - np.diag(pairs.diagonal())) / pairs.sum()
    largest = (divmod(int(n), len(names)) for n in np.argsort(-shares, None)[:_DISPUTES])
    return [Dispute(names[a], names[b], float(shares[a, b])) for a, b in largest if shares[a, b]]


def _find_frozen(signatures: NDArray[np.float32]) -> NDArray[np.bool_]:
    """For each frame, whether it is one of three or more consecutive frames that do not change."""
    changes = compare_signatures(signatures[:-1], signatures[1:]) >= _FROZEN_DIFFERENCE
    run_indices = np.r_[0, changes.cumsum()]
    return np.bincount(run_indices)[run_indices] >= 3


def worth_labelling(
    frames: Sequence[SurveyedFrame], count: int = FRAMES_TO_LABEL
) -> list[SurveyedFrame]:
    """Each next frame has the most doubt times distance from the nearest one already chosen.

    Distance is in a frame's colours and in the classes found in it, which count alike. Blank frames
    and near-duplicates of a chosen frame are excluded. Of frames that are frozen, one is
    eligible once no other frame is left, since it may be a valid view from a stationary camera.
    """
    if not (frames := [frame for frame in frames if not frame.blank]):
        return []
    signatures = np.array([frame.signature for frame in frames])
    parts = (np.array([f.look for f in frames]), np.sqrt([f.class_shares for f in frames]))
    features = np.hstack([part / (np.sqrt(part.var(0).sum()) or 1) for part in parts])
    doubts = np.array([frame.doubt for frame in frames]) + 1e-6  # where all are sure, variety
    frozen, eligible = _find_frozen(signatures), np.ones(len(frames), bool)
    selected, distances = list[SurveyedFrame](), np.full(len(frames), np.inf)
    while len(selected) < count and eligible.any():
        candidates = np.flatnonzero(eligible & ~frozen if (eligible & ~frozen).any() else eligible)
        index = candidates[(doubts * distances if selected else doubts)[candidates].argmax()]
        selected.append(frames[index])
        distances = np.minimum(distances, np.linalg.norm(features - features[index], axis=1))
        eligible &= compare_signatures(signatures, signatures[index]) >= _DUPLICATE_DIFFERENCE
    return selected
