"""Catching an imported network's wrong class order, normalisation or size before training."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ulda.data.classes import IGNORE
from ulda.errors import UldaError
from ulda.evaluation.domains import Domain
from ulda.evaluation.metrics import Confusion, labelled_miou
from ulda.evaluation.scoring import Score, score
from ulda.inference.torch_model import TorchModel
from ulda.models.config import NORMALISATIONS, ChannelOrder, InputSize
from ulda.models.imported import Imported
from ulda.runtime.progress import Progress

FRAMES = 8
FRAMES_SEARCHED = 64
SMALLEST_TRIED = 128
ABOVE_CHANCE = 0.2, 0.05
"""Near chance is within this share of it, and within this share of the way from it to 100."""
BETTER_OTHERWISE = (1.25, 8)
"""An option that scores so many times as much, and so many points more, is the right one."""
SELECTION_FRAME_COUNT = 12
MIN_SELECTION_MARGIN = 2
MIN_SELECTION_WIN_FRACTION = 0.75
"""A normalisation is selected if it leads each other by that many points of mIoU, and wins on this
fraction of the frames on which the two differ."""
_OVERRIDE = "If the network really is so weak here, pass --set adapt.check=false."


def _chance(matrix: Confusion) -> float:
    """The better of guessing classes as often as they occur, and always the commonest."""
    shares = (counts := matrix.sum(1))[counts > 0] / matrix.sum()
    return 100 * float(max((shares / (2 - shares)).mean(), shares.max() / len(shares)))


def _swapped(matrix: Confusion) -> tuple[int, int] | None:
    """A true class, and another class whose predictions match it far better than either's own."""
    iou = matrix / (matrix.sum(0) + matrix.sum(1)[:, None] - matrix).clip(min=1)
    own = np.maximum.outer(iou.diagonal(), iou.diagonal())
    # A network that merely lacks a class gives its pixels to one that it finds as well.
    suspects = iou * (iou > np.maximum(0.4, 4 * own))
    true, predicted = np.unravel_index(suspects.argmax(), iou.shape)
    return (int(true), int(predicted)) if suspects.any() else None


def _varied(domain: Domain, frame_count: int = FRAMES) -> list[int]:
    """A few frames that show as many of the classes as they can, or none if all show one."""
    split, found = domain.split, {}
    for n in split.spread(FRAMES_SEARCHED):
        sample = split.samples[n]
        found[n] = set(np.unique(sample.read_mask(sample.header(), split.encoding))) - {IGNORE}
    chosen, seen = list[int](), set[int]()
    while missing := set().union(*found.values()) - seen:
        chosen.append(max(found, key=lambda n: len(found[n] & missing)))
        seen |= found[chosen[-1]]
    filled = list(dict.fromkeys(chosen + split.spread(frame_count)))
    return sorted(filled[:frame_count]) if len(seen) > 1 else []


def _is_near_chance(matrix: Confusion) -> bool:
    miou, chance = labelled_miou(matrix), _chance(matrix)
    return miou - chance <= min(ABOVE_CHANCE[0] * chance, ABOVE_CHANCE[1] * (100 - chance))


class Preprocessing(NamedTuple):
    normalize: str | None
    """A key of `NORMALISATIONS`, or None for the network's present one."""
    channel_order: ChannelOrder

    def format_options(self, default_order: ChannelOrder = "rgb") -> str:
        options = [f"--normalize {self.normalize}"] if self.normalize else []
        if self.channel_order not in (default_order, "grey"):
            options.append(f"--channel-order {self.channel_order}")
        return " ".join(options)


def _get_network(model: TorchModel) -> Imported:
    assert isinstance(model.segmenter, Imported)
    return model.segmenter


def _list_channel_orders(model: TorchModel) -> list[ChannelOrder]:
    return ["grey"] if model.config.probed.channel_order == "grey" else ["rgb", "bgr"]


def _build_variant(model: TorchModel, preprocessing: Preprocessing) -> TorchModel:
    network, (name, order) = _get_network(model), preprocessing
    variant = network.with_normalisation(
        NORMALISATIONS[name] if name else network.normalisation, order
    )
    runtime = replace(model.runtime, progress=Progress(quiet=True))
    return TorchModel(model.name, model.config, variant, runtime)


def _is_clearly_better(first: Score, second: Score) -> bool:
    margin = labelled_miou(first.confusion) - labelled_miou(second.confusion)
    differences = first.frame_miou - second.frame_miou
    wins, losses = int((differences > 0).sum()), int((differences < 0).sum())
    return margin >= MIN_SELECTION_MARGIN and wins >= MIN_SELECTION_WIN_FRACTION * (wins + losses)


def select_preprocessing(
    model: TorchModel, domain: Domain, is_channel_order_known: bool
) -> Preprocessing:
    """The usual normalisation and channel order that scores clearly best. Raises if none does."""
    known_order = [model.config.probed.channel_order] if is_channel_order_known else []
    orders = known_order or _list_channel_orders(model)
    candidates = [Preprocessing(name, order) for order in orders for name in NORMALISATIONS]
    domain = domain.only(_varied(domain, SELECTION_FRAME_COUNT) or domain.split.spread(FRAMES))
    variants = [_build_variant(model, candidate) for candidate in candidates]
    scores = dict(zip(candidates, score(variants, domain, model.runtime), strict=True))
    mious = {candidate: labelled_miou(scores[candidate].confusion) for candidate in candidates}
    best, *others = ranking = sorted(candidates, key=lambda candidate: -mious[candidate])
    # RGB is the default, so it need not beat BGR: to a grey camera, the two are the same.
    rivals = [other for other in others if other != best._replace(channel_order="bgr")]
    frames = f"{len(domain.split)} frames of {domain.dataset.origin}"
    near_chance = _is_near_chance(scores[best].confusion)
    if near_chance or not all(_is_clearly_better(scores[best], scores[r]) for r in rivals):
        table = "".join(f"\n  {mious[c]:5.1f}  {c.format_options()}" for c in ranking)
        problem = (
            "every usual one is near chance, so also check that --classes has the order of its "
            "outputs"
            if near_chance
            else "no usual one is clearly best"
        )
        raise UldaError(
            f"{model} does not record its normalisation, and {problem}. Give the one that it was "
            f"trained with, as --normalize NAME or R,G,B/R,G,B. The mIoU on {frames}:{table}"
        )
    model.runtime.progress.say(
        f"{model} does not record its normalisation. Chose {best.format_options()}, which scores "
        f"{mious[best]:.1f} mIoU on {frames}; next is {others[0].format_options()}, with "
        f"{mious[others[0]]:.1f}."
    )
    return best


def _alternatives(model: TorchModel, width: int, height: int) -> dict[str, TorchModel]:
    """The same network as if imported with other usual options, by those options."""
    name, config, network = model.name, model.config, _get_network(model)
    runtime = replace(model.runtime, progress=Progress(quiet=True))
    other_names = [
        option
        for option, usual in NORMALISATIONS.items()
        if not all(np.allclose(usual[key], network.normalisation[key]) for key in usual)
    ]
    present_order = network.probed.channel_order
    others = {
        options: _build_variant(model, preprocessing)
        for order in sorted(_list_channel_orders(model), key=lambda order: order != present_order)
        for preprocessing in (Preprocessing(option, order) for option in (None, *other_names))
        if (options := preprocessing.format_options(present_order))
    }
    for share in () if config.input_size else (2, 4):
        if min(across := width // share, down := height // share) >= SMALLEST_TRIED:
            sized = config.model_copy(update={"input_size": InputSize(width=across, height=down)})
            others[f"--size {across}x{down}"] = TorchModel(name, sized, network, runtime)
    return others


def require_skill(model: TorchModel, domain: Domain, width: int, height: int) -> None:
    """`width` and `height` are those of the domain's frames."""
    if not (frames := _varied(domain)):
        return
    alternatives = _alternatives(model, width, height)
    domain, models = domain.only(frames), [model, *alternatives.values()]
    matrix, *others = (one.confusion for one in score(models, domain, model.runtime))
    miou, chance = labelled_miou(matrix), _chance(matrix)
    mious = dict(zip(alternatives, map(labelled_miou, others), strict=True))
    name, best = max(mious.items(), key=lambda item: item[1])  # on a tie, the smallest change
    result = (
        f"{model} scores {miou:.1f} mIoU on {len(domain.split)} frames of {domain.dataset.origin}"
    )
    if best > max(BETTER_OTHERWISE[0] * miou, BETTER_OTHERWISE[1] + miou, 2 * chance):
        raise UldaError(
            f"{result}, but {best:.1f} with {name}. Check how it "
            f"was trained, and import it again. {_OVERRIDE}"
        )
    if _is_near_chance(matrix):
        raise UldaError(
            f"{result}, near chance ({chance:.1f}). Check that --classes lists its classes in the "
            "order of its outputs, and that --normalize is the normalisation that it was trained "
            f"with. Then import it again. {_OVERRIDE}"
        )
    if pair := _swapped(matrix):
        true, predicted = (domain.dataset.classes[index].name for index in pair)
        raise UldaError(
            f"{result}, and what it calls '{predicted}' is the data's '{true}'. Check that "
            f"--classes lists its classes in the order of its outputs, and import it again. "
            + _OVERRIDE
        )
