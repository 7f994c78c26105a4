"""Scoring several models on a domain in one pass over its frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ulda.data.classes import Class, positions
from ulda.data.dataset import Dataset
from ulda.errors import UldaError
from ulda.evaluation.batching import is_batching_faster, load_batches
from ulda.evaluation.caveats import trained_on_renderer
from ulda.evaluation.domains import Domain, Frame
from ulda.evaluation.intervals import Estimate, Tally, estimates, tallied
from ulda.evaluation.metrics import Confusion, class_iou, count_confusions, mean_iou
from ulda.inference.model import Model, Shared
from ulda.io.images import Pixels, pixel_digest
from ulda.models.backbone import Edits
from ulda.runtime.devices import Runtime, to_device

BATCHES_PER_TRANSFER = 32
"""The host waits for a GPU once in so many batches."""


@dataclass(frozen=True)
class Score:
    """One model on one split. IoU is in percent, and None for a class that never occurs."""

    model: str
    head: str
    data: str
    split: str
    images: int
    miou: float
    interval: tuple[float, float]
    iou: dict[str, float | None]
    iou_interval: dict[str, tuple[float, float] | None]
    runs: int
    """Of neighbouring frames, which the 95% intervals resample."""
    scales: tuple[float, ...]
    synthetic: bool
    """Whether the frames were shown under a simulation."""
    flattered: bool
    """Whether they were, and the model was trained on the renderer."""
    zero_shot: bool
    confusion: Confusion = field(repr=False, compare=False)
    tally: Tally = field(repr=False, compare=False)
    frame_miou: NDArray[np.float32] = field(repr=False, compare=False)
    """NaN for a frame that was not scored."""

    def to_json(self) -> dict[str, Any]:
        content = {one.name: getattr(self, one.name) for one in fields(self) if one.repr}
        return content | {"classes_averaged": sum(iou is not None for iou in self.iou.values())}

    def change_from(self, baseline: "Score") -> "Change":
        """This score minus another on the same frames, with paired intervals."""
        if self.data != baseline.data or not self._has_frames_of(baseline):
            raise UldaError(
                f"'{self.split}' of {self.data} and '{baseline.split}' of {baseline.data} are not "
                "the same frames. Compare two scores of one split."
            )
        miou, iou = estimates(self.tally, baseline.tally)
        return Change(self, baseline, miou, dict(zip(self.iou, iou, strict=True)))

    def _has_frames_of(self, other: "Score") -> bool:
        return len(self.frame_miou) == len(other.frame_miou) and (
            self.split == other.split or np.array_equal(self.tally[:, 2], other.tally[:, 2])
        )


@dataclass(frozen=True)
class Change:
    score: Score = field(repr=False)
    baseline: Score = field(repr=False)
    miou: Estimate
    iou: dict[str, Estimate | None]

    def to_json(self) -> dict[str, Any]:
        return {
            "model": self.score.model,
            "baseline": self.baseline.model,
            "data": self.score.data,
            "split": self.score.split,
            "change": self.miou.value,
            "interval": self.miou.interval,
            "clear": self.miou.clear,
        }


def comparisons(scores: Sequence[Score]) -> list[Change]:
    """Of models on one domain: each against the first, and the last against each."""
    first, last = scores[0], scores[-1]
    return [one.change_from(first) for one in scores[1:]] + [*map(last.change_from, scores[1:-1])]


class Scored(NamedTuple):
    domain: Domain
    models: Sequence[Model]
    scores: Sequence[Score]


def in_order(labels: Tensor, model: Model, classes: Sequence[Class], origin: str) -> Tensor:
    """A model's labels as indices of `classes`, which have the same names."""
    order = positions(model.classes, classes, model.name, origin)
    if order == sorted(order):
        return labels
    return to_device(torch.tensor(order, dtype=labels.dtype), labels.device)[labels.int()]


def predictions(models: Sequence[Model], domain: Domain, frame: Frame) -> list[Pixels]:
    """Each model's mask, in the data set's class order."""
    shared: Shared | None = {} if len(models) > 1 else None
    classes, origin = domain.dataset.classes, domain.dataset.origin
    return [
        in_order(model.labels(frame.image, shared, frame.edits), model, classes, origin)
        .cpu()
        .numpy()
        for model in models
    ]


def _seen(models: Sequence[Model], domain: Domain, index: int, frame: Frame) -> list[bool]:
    """For each model, whether this is the target image that it was adapted with."""
    if not any(model.config.seen_images for model in models):
        return [False] * len(models)
    image = domain.split.samples[index].read_image() if domain.condition else frame.image
    digest = pixel_digest(image)
    return [digest in model.config.seen_images for model in models]


class FrameBatch(NamedTuple):
    indices: Sequence[int]
    images: Pixels
    truth: Pixels
    edits: Edits | None
    seen: NDArray[np.bool_]
    """(frames, models): whether the frame is the target image that the model was adapted with."""


def _load_frames(
    models: Sequence[Model], domain: Domain, indices: Sequence[int]
) -> list[FrameBatch]:
    """One batch, or one for each frame if the frames have feature edits of their own."""
    frames = {index: domain.frame(index) for index in indices}
    has_edits = any(frame.edits for frame in frames.values())
    return [
        FrameBatch(
            group,
            np.stack([frames[index].image for index in group]),
            np.stack([frames[index].truth for index in group]),
            frames[group[0]].edits,
            np.array([_seen(models, domain, index, frames[index]) for index in group]),
        )
        for group in batched(indices, 1 if has_edits else len(indices))
    ]


def count_batch(
    models: Sequence[Model], dataset: Dataset, batch: FrameBatch
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each model, the frames' confusion matrices and the sum of its logits, on its device."""
    shared: Shared | None = {} if len(models) > 1 else None
    truth = torch.from_numpy(batch.truth)
    for model in models:
        labels, logit_sum = model.predict_batch(batch.images, shared, batch.edits)
        labels = in_order(labels, model, dataset.classes, dataset.origin)
        truth = to_device(truth, labels.device)
        yield count_confusions(truth, labels, len(dataset.classes)), logit_sum


class _Counts:
    """What is kept of one model's frames: their sums, and one number for each."""

    def __init__(self, runs: NDArray[np.intp], classes: int) -> None:
        self.runs, self.images = runs, 0
        self.matrix = np.zeros((classes, classes), np.int64)
        self.tally = np.zeros((runs.max() + 1, 3, classes), np.int64)
        self.frame_miou = np.full(len(runs), np.nan, np.float32)
        self.pending: list[tuple[Sequence[int], NDArray[np.bool_], Tensor, Tensor]] = []
        """For batches still on the device: indices, which to skip, matrices and sum of logits."""

    def flush(self, model: Model) -> None:
        """Copy the pending batches to the host, and add them."""
        if not self.pending:
            return
        indices, skipped, matrices, logit_sums = zip(*self.pending, strict=True)
        self.pending = []
        model.require_finite(torch.stack(logit_sums))
        for index, is_skipped, matrix in zip(
            chain(*indices), chain(*skipped), torch.cat(matrices).cpu().numpy(), strict=True
        ):
            if not is_skipped:
                self.add(index, matrix)

    def add(self, index: int, matrix: Confusion) -> None:
        self.images += 1
        self.matrix += matrix
        self.tally[self.runs[index]] += tallied(matrix)
        if matrix.any():
            self.frame_miou[index] = mean_iou(matrix)

    def merge(self, other: "_Counts") -> None:
        self.images += other.images
        self.matrix += other.matrix
        self.tally += other.tally
        self.frame_miou = np.fmax(self.frame_miou, other.frame_miou)


def score(models: Sequence[Model], domain: Domain, runtime: Runtime) -> list[Score]:
    """Processes share the frames, and each gets the whole result."""
    classes, indices = len(domain.dataset.classes), runtime.world.shard(range(len(domain.split)))
    runs = domain.runs()
    mine = [_Counts(runs, classes) for _ in models]

    batches = load_batches(partial(_load_frames, models, domain), models, domain, indices, runtime)
    flush_interval = BATCHES_PER_TRANSFER if is_batching_faster(runtime) else 1
    with runtime.progress.bar(f"Scoring {domain.name}", len(indices)) as advance:
        for batch in batches:
            results = count_batch(models, domain.dataset, batch)
            for model, counts, seen, result in zip(
                models, mine, batch.seen.T, results, strict=True
            ):
                counts.pending.append((batch.indices, seen, *result))
                if len(counts.pending) == flush_interval:
                    counts.flush(model)
            for _ in batch.indices:
                advance()
        for model, counts in zip(models, mine, strict=True):
            counts.flush(model)

    scores = []
    for model, counts, *others in zip(models, *runtime.world.all_gather([mine]), strict=True):
        for other in others:
            counts.merge(other)
        scores.append(_score_of(model, domain, counts, runtime))
    return scores


def _score_of(model: Model, domain: Domain, counts: _Counts, runtime: Runtime) -> Score:
    if shown := counts.images < len(domain.split):
        runtime.progress.warn(
            f"{model.name} is scored on '{domain.name}' without the image that it was shown."
        )
    if not counts.matrix.any():
        raise UldaError(
            f"Every pixel of the split '{domain.name}' of {domain.dataset.origin} is ignored"
            f"{' or was shown to ' + model.name if shown else ''}. Use another."
        )
    names, (miou, iou) = [c.name for c in domain.dataset.classes], estimates(counts.tally)
    return Score(
        model=model.name,
        head=model.head,
        data=domain.dataset.origin,
        split=domain.name,
        images=counts.images,
        miou=miou.value,
        interval=miou.interval,
        iou=dict(zip(names, class_iou(counts.matrix), strict=True)),
        iou_interval={n: one.interval if one else None for n, one in zip(names, iou, strict=True)},
        runs=len(counts.tally),
        scales=model.sizing.scales,
        synthetic=domain.synthetic,
        flattered=domain.synthetic and trained_on_renderer(model.config),
        zero_shot=model.config.is_zero_shot,
        confusion=counts.matrix,
        tally=counts.tally,
        frame_miou=counts.frame_miou,
    )
