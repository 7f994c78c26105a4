"""The last stage of `adapt`: scores before and after, as a report, a JSON file and a few lines."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ulda.api.evidence import Evidence
from ulda.api.lineup import Lineup
from ulda.api.scenes import simulation_record
from ulda.config.settings import ScoreSettings
from ulda.data.dataset import SOURCE_SPLIT, Dataset, Split
from ulda.errors import UldaError
from ulda.evaluation.caveats import describe_training_overlap
from ulda.evaluation.domains import Domain, find_domains
from ulda.inference.model import Model
from ulda.io.hashing import hash_value
from ulda.reports.verdict import format_verdict
from ulda.runtime.devices import Runtime
from ulda.simulation.conditions import conditions_of
from ulda.simulation.stored import Simulation

SCORES_FILE, REPORT_FILE = "scores.json", "report.html"
_ADVERSE_NAME = re.compile(
    r"night|dark|dusk|dawn|twilight|evening|sunset|fog|haz[ey]|mist|rain|wet|snow|winter|sand|"
    r"dust|storm|fire|smoke|glare|dirt|weather|adverse",
    re.IGNORECASE,
)
_MIN_DAYTIME_BRIGHTNESS = 0.7
"""Relative to the train split's."""


class Verdict:
    def __init__(self, dataset: Dataset, settings: ScoreSettings, runtime: Runtime) -> None:
        """Finds the splits at once, so that a problem with one is reported before the training."""
        self.dataset, self.settings, self.domains = dataset, settings, list[Domain]()
        for name in dataset.description.splits:
            if name != SOURCE_SPLIT and dataset.is_labelled(name):
                try:
                    [domain] = find_domains([dataset], [name], runtime.progress)
                    self.domains.append(domain.thinned(settings.frames))
                except UldaError as error:
                    runtime.progress.warn(f"The split '{name}' will not be scored: {error}")

    def compute_digest(self) -> str:
        return hash_value([self.settings.model_dump(), *(d.split.digest() for d in self.domains)])

    def count_frames(self, condition_count: int) -> int:
        real_count = sum(len(domain.split) for domain in self.domains)
        return real_count + min(real_count, self.settings.synthetic_frames) * condition_count

    def write_files(
        self,
        models: Sequence[Mapping[str, Model]],
        simulation: Simulation | None,
        directory: Path,
        command: str,
        runtime: Runtime,
    ) -> None:
        """`models` are the heads of the source model, of any control, and of the result."""
        train = Domain(SOURCE_SPLIT, self.dataset, self.dataset.split(SOURCE_SPLIT))
        real = self.domains or [train.thinned(self.settings.synthetic_frames or 1)]
        lineup, domains = Lineup.from_heads(models, runtime), list(real)
        daytime_names = [d.name for d in self.domains if _is_daytime(d, train.split)]
        has_synthetic = bool(simulation and simulation.has_scene and self.settings.synthetic_frames)
        if simulation and has_synthetic:
            clean = next((d for d in real if d.name in daytime_names), train)
            clean = clean.thinned(self.settings.synthetic_frames)
            domains += [clean.under(c) for c in conditions_of(simulation, runtime.device)]
        results = []
        for domain in domains:
            try:
                lineup.check_domain(domain)
                results.append(lineup.scored(domain, lineup.heads_for(domain)))
            except UldaError as error:  # the trained model must not be lost to a held-out frame
                runtime.progress.warn(f"'{domain.name}' is not scored: {error}")
        config = lineup.models[-1].config
        seen_names = [d.name for d in self.domains if describe_training_overlap(config, d.split)]
        paths = {"json": directory / SCORES_FILE, "report": directory / REPORT_FILE}
        evidence = Evidence("adapt", paths | {"fail_under": None}, runtime)
        evidence.command = command
        evidence.write_scores(
            lineup.models,
            results,
            [result.domain for result in results if not result.domain.condition],
            simulation_record(simulation, None, 0) if simulation and has_synthetic else None,
            format_verdict([result.scores for result in results], daytime_names, seen_names),
        )


def _is_daytime(domain: Domain, train: Split) -> bool:
    """Whether neither its name nor its brightness sets it apart from the train split."""

    def measure_brightness(split: Split) -> float:
        return float(np.mean([split.samples[n].read_image().mean() for n in split.spread(8)]))

    if _ADVERSE_NAME.search(domain.name.lower().replace("train", "")) or domain.synthetic:
        return False
    try:
        return measure_brightness(domain.split) >= _MIN_DAYTIME_BRIGHTNESS * measure_brightness(
            train
        )
    except UldaError:  # scoring reports the frame
        return False
