"""`ulda.study`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, overload

from PIL import Image

from ulda.api.inputs import FileInput
from ulda.api.options import FitOptions
from ulda.api.paths import OutputFile, claim_paths
from ulda.errors import UldaError
from ulda.io.files import PathLike, as_path
from ulda.io.ownership import require_consent, require_ours, write_signed
from ulda.io.writing import json_text, picture_bytes
from ulda.methods.base import Method
from ulda.methods.registry import MethodLike, create_settings, resolve_method
from ulda.models.config import ModelConfig
from ulda.runtime.devices import Device
from ulda.runtime.launching import on_devices
from ulda.simulation.clip import Clip
from ulda.simulation.scene.settings import SceneSettings
from ulda.simulation.stored import Simulation
from ulda.studies import figures
from ulda.studies.cost import measure_flops_per_second
from ulda.studies.dry_run import DryRun
from ulda.studies.embeddings import embeddings
from ulda.studies.plan import Row, find_rows, read_study, select_rows
from ulda.studies.results import Results, summarise
from ulda.studies.runs import Runs, Trial


@overload
def study(file: PathLike, *, dry_run: Literal[True], **options: Any) -> DryRun: ...
@overload
def study(
    file: PathLike, *, out: PathLike, dry_run: Literal[False] = False, **options: Any
) -> Results: ...
@on_devices  # type: ignore[misc]
def study(
    file: PathLike,
    *,
    out: PathLike | None = None,
    dry_run: bool = False,
    only: str | Iterable[str] = (),
    method: MethodLike | Iterable[MethodLike] = (),
    data: Mapping[str, PathLike] | Iterable[str] | str = (),
    recipe: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | Iterable[str] | str | None = None,
    device: Device = "auto",
    devices: int | None = None,
    precision: str | int = "auto",
    weights: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
) -> Results | DryRun:
    """Run the grid in a study file, and write its tables and figures to `out`.

    `data` says where the file's named data sets lie. `recipe`, `config` and `settings` win over
    the file's. Runs are kept in `out/runs`, where any study with the same `out` reuses them.
    `only` keeps the rows that match its globs. `method` registers methods for the file to name.
    With `dry_run`, nothing is run or written: the result lists the runs and the missing inputs.
    """
    if out is None and not dry_run:
        raise UldaError("--out is missing. Name a directory for the results, or pass --dry-run.")
    path, folder = as_path(file), as_path(os.devnull if out is None else out)
    for reference in [method] if isinstance(method, str | Method) else method:
        resolve_method(reference)
    plan = read_study(path, data)
    rows = select_rows(find_rows(plan, path), [only] if isinstance(only, str) else list(only))
    if out is not None and folder.exists() and not folder.is_dir():
        raise UldaError(f"{folder} is a file. Name a folder for --out.")
    options = FitOptions(
        recipe=recipe or plan.recipe,
        config=config,
        settings=settings,
        device=device,
        precision=precision,
        weights=weights,
    )
    runs = Runs(plan, rows, folder / "runs", options, dry_run)
    runtime, mapped = runs.runtime, next((r for r in rows if r.label == plan.figures.map), None)
    if mapped and not runs.missing_inputs:
        _check_map(runs, mapped)
    if dry_run:
        runs.trials()
        planned, throughput = list(runs.planned.values()), measure_flops_per_second(runtime)
        return DryRun(planned, runs.missing_inputs, runtime.description(), throughput)

    endings = [".md", ".csv", ".json", "-chart.png"]
    endings += ["-predictions.png"] * any(row.label in plan.figures.predictions for row in rows)
    endings += ["-map.png"] * bool(mapped)
    paths = {ending: folder / f"{path.stem}{ending}" for ending in endings}
    inputs = runs.setup.inputs | runs.declare_inputs() | {"study": FileInput(path)}
    outputs = {f"The study's {ending} file": OutputFile(paths[ending]) for ending in paths}
    # The tables are locked only while they are written, so that several `only` can run at once.
    with claim_paths(inputs, outputs, True, runtime.world):
        fix = "pass --resume to bring it up to date"
        runtime.world.rank_zero(
            lambda: require_consent(require_ours(paths.values()), resume or overwrite, fix)
        )
    trials = runs.trials()
    results = summarise(plan, rows, runs.measure(trials), runtime.progress.warnings)
    if runtime.world.rank == 0:
        with claim_paths(inputs, outputs, resume or overwrite):
            _write_results(results, paths, runs, trials, mapped)
    return results


def _write_results(
    results: Results,
    paths: Mapping[str, Path],
    runs: Runs,
    trials: Sequence[Trial],
    mapped: Row | None,
) -> None:
    write_signed(paths[".json"], json_text(results.to_json()))
    write_signed(paths[".csv"], results.to_csv())
    pictures = {"-chart.png": figures.chart(results)}
    if "-predictions.png" in paths:
        pictures["-predictions.png"] = _predictions(runs, trials)
    if mapped:
        pictures["-map.png"] = _map(runs, next(t for t in trials if t.row is mapped))
    for ending, picture in pictures.items():
        write_signed(paths[ending], picture_bytes(picture))
    write_signed(paths[".md"], results.to_markdown([paths[ending].name for ending in pictures]))


def _predictions(runs: Runs, trials: Sequence[Trial]) -> Image.Image:
    def first_models(target: str) -> dict[str, Any]:
        found = {t.row.label: t.model for t in reversed(trials) if target in t.targets}
        labels = [label for label in runs.study.figures.predictions if label in found]
        return {label: runs.model(found[label], target) for label in labels}

    return figures.side_by_side(
        (domain, first_models(name)) for name, domain in runs.domains.items()
    )


def _prompted_targets(runs: Runs, row: Row) -> list[tuple[int, Any]]:
    names = [prompt.name for prompt in row.request.prompts]
    heads = ((runs.domains[t], runs.domains[t].head_among(names)) for t in row.targets)
    return [(names.index(head), domain) for domain, head in heads if head]


def _check_map(runs: Runs, row: Row) -> None:
    rectifies = row.entry.method == "ulda" and runs.changes(row).get("rectifier.enabled", True)
    if not rectifies or not _prompted_targets(runs, row):
        raise UldaError(
            f"figures.map is '{row.label}'. Name a row of the method ulda, with its rectifier, "
            "whose prompts are named for the targets."
        )


def _map(runs: Runs, trial: Trial) -> Image.Image:
    return figures.feature_map(
        embeddings(
            Clip(runs.setup.weights, runs.setup.runtime),
            Simulation.load(trial.model),
            runs.sources[trial.row.source].split,
            _prompted_targets(runs, trial.row),
            ModelConfig.describing(trial.model).scale,
            create_settings().changed(runs.changes(trial.row))[SceneSettings].source,
        )
    )
