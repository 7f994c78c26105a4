"""`ulda.bench`."""

import math
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ulda.api.inputs import declare_models
from ulda.api.load import load
from ulda.api.paths import OutputFile, claim_paths
from ulda.config.settings import ScalesLike, SizeLike, parse_scales, parse_size
from ulda.errors import UldaError
from ulda.evaluation.timing import Timing, timed
from ulda.inference.model import Model, ModelLike
from ulda.io.files import PathLike, as_path
from ulda.io.ownership import write_signed
from ulda.io.writing import json_text
from ulda.runtime.allocator import reuse_freed_memory


def bench(
    models: ModelLike | Iterable[ModelLike],
    *,
    size: SizeLike | None = None,
    json: PathLike | None = None,
    seconds: float = 3,
    head: str | None = None,
    scales: ScalesLike | None = None,
    mosaic: bool = False,
    device: str = "auto",
    precision: str | int = "auto",
    overwrite: bool = False,
) -> list[Timing]:
    """Time each model from an RGB array to a mask, one frame at a time, for about `seconds`.

    Each runs in a new process, whose memory is then its own. A model that is loaded already runs
    in this one, as it was loaded.
    """
    given = [models] if isinstance(models, str | os.PathLike | Model) else list(models)
    if not given:
        raise UldaError("There is no model to time. Give one or more.")
    if not 0 <= seconds < math.inf:
        raise UldaError(f"--seconds is {seconds}. Give a number of 0 or more.")
    sides = None if size is None else parse_size(size)
    options: dict[str, Any] = {"head": head, "scales": parse_scales(scales), "mosaic": mosaic}
    options |= {"device": device, "precision": precision}
    with claim_paths(declare_models(given), {"--json": OutputFile(json)}, overwrite):
        timings = [
            timed(model, sides, seconds)
            if isinstance(model, Model)
            else _in_new_process(os.fspath(model), options, sides, seconds)
            for model in given
        ]
        if json is not None:
            write_signed(as_path(json), json_text({"results": list(map(asdict, timings))}), ".json")
    return timings


def _in_new_process(model: str, *arguments: Any) -> Timing:
    """Not by `multiprocessing`, which would import the caller's script and all that it loads."""
    with tempfile.TemporaryDirectory() as folder:
        (exchange := Path(folder, "job")).write_bytes(pickle.dumps((model, *arguments)))
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}
        command = [sys.executable, "-P", "-m", __name__, str(exchange)]
        if code := subprocess.run(command, env=environment, check=False).returncode:
            raise UldaError(
                f"Timing {model} stopped with the code {code}. If memory ran out, lower --size."
            )
        if isinstance(result := pickle.loads(exchange.read_bytes()), UldaError):
            raise result
        return result


def _work(exchange: Path) -> None:
    model, options, size, seconds = pickle.loads(exchange.read_bytes())
    reuse_freed_memory()
    try:
        result: Timing | UldaError = timed(load(model, **options), size, seconds)
    except UldaError as error:
        result = error
    exchange.write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
