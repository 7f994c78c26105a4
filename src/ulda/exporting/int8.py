"""An int8 export: the frames that calibrate it, and the check of what it costs."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ulda.data.batch import to_tensor
from ulda.data.classes import IGNORE
from ulda.errors import UldaError
from ulda.evaluation.domains import Condition, Domain
from ulda.evaluation.metrics import labelled_miou
from ulda.evaluation.scoring import score
from ulda.inference.onnx_model import OnnxModel
from ulda.inference.sizing import Sizing
from ulda.inference.torch_model import resized
from ulda.io.ownership import signed
from ulda.runtime.devices import Runtime
from ulda.runtime.seeding import keyed

FRAMES = 12
"""So many frames calibrate, as they are and under a simulation, and as many others check."""
SIDE = 640
"""Of the part of a frame that calibrates, at the model's working size."""
MOST_LOSS = 2.0
"""In mIoU on the frames that check."""


def _simulated(clean: Domain, conditions: Sequence[Condition]) -> list[Domain]:
    """The same frames, shared out among the conditions."""
    domains = [clean.under(condition) for condition in conditions]
    frames = range(len(clean.split))
    return [d.only(frames[n :: len(domains)]) for n, d in enumerate(domains[: len(frames)])]


def _calibration(domains: Sequence[Domain], sizing: Sizing) -> list[dict[str, np.ndarray]]:
    """A part of each frame at its working size, which the graph then leaves as it is."""
    frames = []
    for number, domain in enumerate(domains):
        for index in range(len(domain.split)):
            image = resized(sizing, to_tensor(domain.frame(index).image[None]))
            if not sizing.input_size:
                side = max(SIDE, sizing.side)
                y, x = (keyed(number, index, n) % max(1, image.shape[2 + n] - side) for n in (0, 1))
                image = image[..., y : y + side, x : x + side]
            frames.append({"image": image.contiguous().numpy()})
    return frames


def write_int8(
    write_exact: Callable[[Path], None],
    source: Domain,
    conditions: Sequence[Condition],
    path: Path,
    runtime: Runtime,
) -> None:
    """Keep the quantised file only if it scores nearly as the exact one does on other frames."""
    spread = source.split.spread(2 * FRAMES)
    spread = [index for index in spread if (source.frame(index).truth != IGNORE).any()] or spread
    calibrating, checking = source.only(spread[::2]), source.only(spread[1::2] or spread)
    with tempfile.TemporaryDirectory() as folder, signed(path) as partial:
        write_exact(exact := Path(folder, path.name))
        from ulda.exporting.quantising import quantise  # the export has checked for its packages

        reference = OnnxModel(exact, runtime.progress)
        shown = [calibrating, *_simulated(calibrating, conditions)]
        quantise(
            exact,
            partial,
            _calibration(shown, reference.sizing),
            runtime.progress,
            reference.has_one_size,
        )
        models = [reference, OnnxModel(partial, runtime.progress)]
        for kind, domains in (
            ("source", [checking]),
            ("simulated", _simulated(checking, conditions)),
        ):
            if not domains:
                continue
            matrices = [
                [one.confusion for one in score(models, domain, runtime)] for domain in domains
            ]
            before, after = map(labelled_miou, np.sum(matrices, 0))
            result = f"{after:.1f} mIoU against {before:.1f} on {len(checking.split)} {kind} frames"
            if before - after > MOST_LOSS:
                raise UldaError(
                    f"{path} was not kept: in int8 it scores {result}. Leave out --int8."
                )
            runtime.progress.say(f"In int8 it scores {result}.")
