"""`ulda.stress`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, Unpack

from ulda.api.evidence import Evidence
from ulda.api.inputs import SimulationInput, declare_datasets, declare_models
from ulda.api.lineup import Lineup
from ulda.api.options import FitOptions, Setup
from ulda.api.scenes import Scenes, declare_request, simulation_record
from ulda.config import defaults
from ulda.config.settings import ScalesLike
from ulda.data.dataset import open_dataset
from ulda.evaluation.domains import check_frames, first_domain
from ulda.evaluation.provenance import data_records
from ulda.evaluation.scoring import comparisons
from ulda.evaluation.stress import Curve, StressScore, collapses
from ulda.inference.model import ModelLike
from ulda.io.files import PathLike
from ulda.reports.stress import stress_page
from ulda.runtime.launching import on_devices
from ulda.simulation.conditions import SimulatedCondition, parse_severities
from ulda.simulation.prompts import Prompts
from ulda.simulation.request import ConditionRequest, Conditions, Examples, Sentences


@on_devices
def stress(
    models: ModelLike | Iterable[ModelLike],
    *,
    data: PathLike,
    prompts: Prompts = (),
    conditions: Conditions = (),
    avoid: Sentences = (),
    examples: Examples = (),
    simulation: PathLike | None = None,
    split: str | None = None,
    severity: str | float | Iterable[float] = defaults.SEVERITIES,
    frames: int | None = None,
    json: PathLike | None = None,
    report: PathLike | None = None,
    fail_under: float | None = None,
    head: str | None = None,
    scales: ScalesLike | None = None,
    mosaic: bool = False,
    devices: int | None = None,
    overwrite: bool = False,
    **options: Unpack[FitOptions],
) -> list[StressScore]:
    """Score each model on one split, rendered under each prompt at each severity.

    The split is by default the first labelled one but `train`, and `frames` limits it to so many,
    evenly spaced. With `simulation` nothing is fitted, and `prompts` picks among its own.
    """
    arguments = {key: value for key, value in locals().items() if key != "options"}
    request = ConditionRequest.parse(prompts, conditions, avoid, examples)
    setup, severities = Setup(options), parse_severities(severity)
    runtime, seed = setup.runtime, setup.seed
    evidence = Evidence("stress", {**arguments, **options}, runtime)
    check_frames(frames)
    dataset = open_dataset(data)
    inputs = setup.inputs | declare_models(models) | declare_datasets([dataset])
    inputs |= declare_request(request) | {"simulation": SimulationInput(simulation)}
    with evidence.claim_paths(inputs):
        clean = first_domain(dataset, split, runtime.progress, seed).thinned(frames)
        scenes = Scenes(clean.dataset, request, setup, simulation, clean.name)
        lineup = Lineup(models, head, scales, mosaic, runtime)
        lineup.check_domain(clean)
        if scenes.stored:
            lineup.require_applicable(scenes.stored, simulation)
        heads = [
            lineup.heads_for(replace(clean, name=one.name), "prompt") for one in scenes.prompts
        ]
        fitted = scenes.simulation()

        curves, unchanged = [], cache(partial(lineup.scored, clean))
        for prompt, used in zip(scenes.prompts, heads, strict=True):
            number, steps = fitted.config.prompts.index(prompt), {}
            for level in severities:
                condition = SimulatedCondition(fitted, number, runtime.device, level)
                under = replace(
                    clean.under(condition), name=f"{clean.name} + {prompt.name} at {level:g}"
                )
                steps[level] = lineup.scored(under, used) if level else unchanged(used)
            curves.append(Curve(prompt, unchanged(used), steps))

        record = simulation_record(fitted, simulation, seed)
        scores = [one for curve in curves for row in curve.rows() for one in row]
        evidence.write(
            lineup.models,
            lambda: {"data": data_records([clean]), "simulation": record},
            partial(_results, curves),
            partial(stress_page, curves),
            scores,
        )
    return scores


def _results(curves: Sequence[Curve]) -> dict[str, Any]:
    rows = [row for curve in curves for row in curve.rows()]
    clean = {(one.model, one.head): one for curve in curves for one in curve.clean.scores}
    return {
        "results": [one.to_json() for row in rows for one in row],
        "clean": [one.to_json() for one in clean.values()],
        "comparisons": [
            change.to_json() | {"prompt": row[0].prompt, "severity": row[0].severity}
            for row in rows
            for change in comparisons(row)
        ],
        "gives_way": [
            {
                "model": rising[0].model,
                "prompt": rising[0].prompt,
                "classes": {name: one and one._asdict() for name, one in collapses(rising).items()},
            }
            for curve in curves
            for rising in curve.by_model()
        ],
    }
