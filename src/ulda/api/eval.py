"""`ulda.eval`."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, overload

from ulda.api.evidence import Evidence
from ulda.api.inputs import FileInput, SimulationInput, declare_datasets, declare_models
from ulda.api.lineup import Lineup
from ulda.api.scenes import simulation_record
from ulda.config import defaults
from ulda.config.settings import ScalesLike
from ulda.data.dataset import SOURCE_SPLIT, open_dataset
from ulda.data.footage import Still, sampled_frames
from ulda.errors import UldaError
from ulda.evaluation.domains import Domain, check_frames, find_domains
from ulda.evaluation.scoring import Score
from ulda.evaluation.survey import Survey, survey
from ulda.inference.model import ModelLike
from ulda.inference.tasks import find_inputs
from ulda.io.depth import check_bit_depth
from ulda.io.files import PathLike, as_path, several
from ulda.reports.survey import survey_page
from ulda.runtime.devices import Device, Runtime
from ulda.runtime.launching import on_devices
from ulda.simulation.conditions import conditions_of
from ulda.simulation.stored import Simulation

Models = ModelLike | Iterable[ModelLike]
Paths = PathLike | Iterable[PathLike]


@overload
def eval(models: Models, *, data: Paths, **options: Any) -> list[Score]: ...
@overload
def eval(models: Models, *, unlabelled: Paths, **options: Any) -> Survey: ...
@on_devices  # type: ignore[misc]
def eval(
    models: Models,
    *,
    data: Paths = (),
    splits: str | Iterable[str] = (),
    unlabelled: Paths = (),
    frames: int | None = None,
    json: PathLike | None = None,
    report: PathLike | None = None,
    fail_under: float | None = None,
    simulation: PathLike | None = None,
    head: str | None = None,
    scales: ScalesLike | None = None,
    bit_depth: int | None = None,
    mosaic: bool = False,
    device: Device = "auto",
    devices: int | None = None,
    precision: str | int = "auto",
    overwrite: bool = False,
) -> list[Score] | Survey:
    """Score each model on each split: by default, every labelled split but `train`.

    With `unlabelled` images, videos and folders in place of `data`, survey where the models
    disagree and which frames to label first. `frames` limits either to so many, evenly spaced.
    With `simulation`, each data set's first split is also scored as `stress` does at severity 1.
    A model with several heads uses the one named for each split, or `head` for all of them.
    """
    evidence = Evidence("eval", dict(locals()), runtime := Runtime.choose(device, precision))
    names, paths = [str(name) for name in several(splits)], several(unlabelled)
    check_frames(frames)
    check_bit_depth(bit_depth)
    if bool(paths) == bool(several(data)):
        raise UldaError("Give either labelled frames with --data, or others with --unlabelled.")
    if paths:
        labelled_only = {"--split": names or None, "--fail-under": fail_under}
        for flag, value in (labelled_only | {"--simulation": simulation}).items():
            if value is not None:
                raise UldaError(f"{flag} needs labels. Leave it out, or use --data.")
        files = [file for file, _ in find_inputs([*map(as_path, paths)], runtime.progress)]
        stills = sampled_frames(
            files, frames or defaults.UNLABELLED_FRAMES, bit_depth, runtime.progress
        )
        with evidence.claim_paths(declare_models(models) | {"unlabelled": FileInput(files)}):
            return _survey(Lineup(models, head, scales, mosaic, runtime), paths, stills, evidence)
    if bit_depth is not None:
        raise UldaError("--bit-depth is for --unlabelled. Set 'bit_depth' in the dataset file.")
    datasets = [open_dataset(one) for one in several(data)]
    inputs = declare_models(models) | declare_datasets(datasets)
    with evidence.claim_paths(inputs | {"simulation": SimulationInput(simulation)}):
        domains = [d.thinned(frames) for d in find_domains(datasets, names, runtime.progress)]
        return _score(Lineup(models, head, scales, mosaic, runtime), domains, simulation, evidence)


def _score(
    lineup: Lineup, real: Sequence[Domain], simulation: PathLike | None, evidence: Evidence
) -> list[Score]:
    domains, record = list(real), None
    for domain in real:
        lineup.check_domain(domain)
    if simulation is not None:
        lineup.require_applicable(stored := Simulation.load(simulation), simulation)
        conditions = conditions_of(stored, lineup.runtime.device)
        domains += [d.under(c) for d in _choose_clean_domains(real) for c in conditions]
        record = simulation_record(stored, simulation, 0)
    heads = [lineup.heads_for(domain) for domain in domains]
    results = [*map(lineup.scored, domains, heads)]
    return evidence.write_scores(lineup.models, results, real, record)


def _choose_clean_domains(domains: Sequence[Domain]) -> Iterator[Domain]:
    """For each data set, the first of its held-out splits among `domains`, as in `stress`."""
    for dataset in dict.fromkeys(domain.dataset for domain in domains):
        by_name = {domain.name: domain for domain in domains if domain.dataset is dataset}
        names = [name for name in dataset.description.splits if name in by_name]
        yield by_name[next((name for name in names if name != SOURCE_SPLIT), SOURCE_SPLIT)]


def _survey(
    lineup: Lineup, paths: Sequence[PathLike], stills: Iterable[Still], evidence: Evidence
) -> Survey:
    lineup.require_one_head_each()
    found = survey(lineup.models, stills, lineup.runtime, pictures=evidence.report is not None)
    record = {
        "data": ", ".join(map(str, paths)),
        "split": None,
        "images": len(found.frames),
        "digest": hashlib.sha256("".join(f.digest for f in found.frames).encode()).hexdigest(),
    }
    evidence.write(
        lineup.models,
        lambda: {"data": [record], "simulation": None},
        found.to_json,
        partial(survey_page, found, lineup.models[0].classes),
    )
    return found
