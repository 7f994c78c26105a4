"""An imported network's classes, normalisation and size, from its files or from its user."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ulda.config.defaults import CLIP_BACKBONE
from ulda.config.settings import SizeLike
from ulda.data.classes import CITYSCAPES_CLASSES, MAX_CLASSES, Class, default_color
from ulda.data.dataset import Dataset, open_dataset
from ulda.errors import UldaError, listed, unknown
from ulda.io.files import PathLike, as_path
from ulda.models.config import (
    NORMALISATIONS,
    ChannelOrder,
    InputSize,
    ModelConfig,
    Normalisation,
    normalisation_of,
)
from ulda.models.folder import describe
from ulda.models.imported.base import Imported, Recorded
from ulda.models.segmenter import Segmenter, digest
from ulda.runtime.progress import Progress

ClassesLike = PathLike | Sequence[str]
"""DATA, or the names in the order of the network's outputs."""
NormalisationLike = str | Sequence[Sequence[float]]
"""A name, `R,G,B/R,G,B`, or the mean and the standard deviation."""

_NORMALIZE = (
    "--normalize imagenet, none (RGB from 0 to 1), or the mean and standard deviation on that "
    "scale, as in 0.5,0.5,0.5/0.5,0.5,0.5"
)


@dataclass(frozen=True)
class ImportOptions:
    """What the user says of a network, as `import` and `wrap` take it."""

    classes: ClassesLike | Dataset | None = None
    normalize: NormalisationLike | None = None
    size: SizeLike | None = None
    channel_order: str | None = None
    key: str | None = None


def _parse_channel_order(raw_value: str | None) -> ChannelOrder | None:
    orders: dict[str, ChannelOrder] = {"rgb": "rgb", "bgr": "bgr"}
    if raw_value is not None and raw_value.lower() not in orders:
        raise unknown("--channel-order", raw_value, orders)
    return orders.get(str(raw_value).lower())


def _named(names: Sequence[str]) -> tuple[Class, ...]:
    """Public label sets repeat a few names, so those get their index."""
    names = [name.strip() for name in names]
    counts, known = Counter(names), {c.name: c.color for c in CITYSCAPES_CLASSES}
    if not all(names):
        raise UldaError(f"One of the classes {listed(map(repr, names))} has no name. Name each.")
    return tuple(
        Class(
            name=name if counts[name] == 1 else f"{name} {index}",
            text=name.replace("_", " "),
            color=known.get(name, default_color(index)),
        )
        for index, name in enumerate(names)
    )


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


def parse_classes(given: ClassesLike | Dataset) -> Dataset | Sequence[str]:
    """The value of `--classes` as a data set, or as names."""
    if isinstance(given, str) and "," in given and not re.search(r"[/\\:]", given):
        given = given if as_path(given).exists() else given.split(",")
    return open_dataset(given) if isinstance(given, str | os.PathLike) else given


def _classes(
    recorded: Sequence[str] | None,
    given: ClassesLike | Dataset | None,
    origin: str,
    progress: Progress,
) -> tuple[Class, ...]:
    own = _named(recorded or ())
    if given is None:
        return own
    parsed = parse_classes(given)
    theirs = parsed.classes if isinstance(parsed, Dataset) else _named(parsed)
    by_name = {_folded(c.name): c for c in theirs}
    if len(own) != len(theirs):
        return theirs
    if len(by_name) == len(own) and by_name.keys() == {_folded(c.name) for c in own}:
        return tuple(by_name[_folded(c.name)] for c in own)  # the files know the order
    renamed = [
        (n, a.name, b.name)
        for n, (a, b) in enumerate(zip(own, theirs, strict=True))
        if _folded(a.name) != _folded(b.name)
    ]
    for index, old, new in renamed:
        if _folded(old) in by_name:
            raise UldaError(
                f"{origin} records '{old}' as class {index}, where --classes has '{new}'. "
                f"List the classes in its order: {listed(recorded or (), 30)}."
            )
    if renamed:
        pairs = listed((f"'{old}' as '{new}'" for _, old, new in renamed), 30)
        progress.warn(f"By their places in the list, {origin}'s classes are taken thus: {pairs}.")
    return theirs


def _normalisation(
    recorded: Normalisation | None, given: NormalisationLike | None, origin: str
) -> Normalisation:
    if given is None:
        if recorded:
            return recorded
        raise UldaError(f"{origin} does not record its normalisation. Give it with {_NORMALIZE}.")
    if isinstance(given, str) and given.strip().lower() in NORMALISATIONS:
        return NORMALISATIONS[given.strip().lower()]
    try:
        mean, std = [p.split(",") for p in given.split("/")] if isinstance(given, str) else given
        found = normalisation_of(mean, std)
    except ValueError as error:
        raise UldaError(f"Bad normalisation {given!r}. Give {_NORMALIZE}.") from error
    if max(found["mean"]) > 1:
        raise UldaError(f"The mean in {given!r} is on a scale of 0 to 255. Divide all six by 255.")
    return found


def describe_imported(
    segmenter: Segmenter,
    recorded: Recorded,
    options: ImportOptions,
    origin: str,
    progress: Progress,
) -> ModelConfig:
    """Complete the segmenter with what the user gave, try it, and describe it."""
    names = _classes(recorded.classes, options.classes, origin, progress)
    normalize, size = options.normalize, options.size
    channel_order = _parse_channel_order(options.channel_order or recorded.channel_order)
    input_size = recorded.input_size if size is None else InputSize.parse(size)
    if isinstance(segmenter, Imported):
        if not names:
            raise UldaError(
                f"{origin} does not record its classes. Give them with --classes, as DATA or as "
                "names with commas between, in the order of the network's outputs."
            )
        normalisation = _normalisation(recorded.normalisation, normalize, origin)
        is_grey = segmenter.probed.channel_order == "grey"
        segmenter.set_normalisation(normalisation, None if is_grey else channel_order)
        segmenter.record(
            None if normalize is None else segmenter.normalisation,
            None if size is None else input_size,
        )
        segmenter.architecture["classes"] = len(recorded.classes or names)
        key = None if segmenter.has_known_outputs else options.key or recorded.key
        count, backbone = segmenter.probe(input_size, key, origin), segmenter.name
        if key:
            segmenter.architecture["chosen_output"] = key
        if count == len(names):
            segmenter.check_class_names([c.name for c in names], "the list of --classes")
        if channel_order and segmenter.probed.channel_order == "grey":
            raise UldaError(f"{origin} takes one grey channel. Leave out --channel-order.")
        if input_size is None:
            progress.say(
                f"{origin} records no input size, so it will see images at their own. If it was "
                "trained on frames of another size, give that with --size WxH."
            )
    else:  # a released checkpoint, whose training is known
        if normalize is not None or channel_order == "bgr":
            raise UldaError(
                f"{origin} has CLIP's normalisation, on RGB. "
                "Leave out --normalize and --channel-order."
            )
        count, backbone = len(segmenter.get_parameter("head.classify.bias")), CLIP_BACKBONE
        by_name = {_folded(c.name): c for c in names or CITYSCAPES_CLASSES}
        cityscapes = [_folded(c.name) for c in CITYSCAPES_CLASSES]
        if by_name.keys() == set(cityscapes):  # whose order is known
            names = tuple(by_name[name] for name in cityscapes)
    if count > MAX_CLASSES:
        raise UldaError(f"{origin} predicts {count} classes, over the limit of {MAX_CLASSES}.")
    if count != len(names):
        reduced = segmenter.architecture.get("processor", {}).get("do_reduce_labels")
        raise UldaError(
            f"{origin} predicts {count} classes, but {len(names)} are named "
            f"({listed((c.name for c in names), 4)}). Pass --classes with a dataset file that "
            "lists its classes in order"
            + (", with the value 0 under 'ignore': it has do_reduce_labels." if reduced else ".")
        )
    return describe(
        segmenter,
        classes=names,
        backbone=backbone,
        input_size=input_size,
        method="imported",
        run={"imported": Path(origin).name, "weights_digest": digest(segmenter)},
    )
