"""The runs and scores of a study. Each is named for its fingerprint, so none is made twice."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from ulda.api.adapt import adapt
from ulda.api.fingerprint import compute_fingerprint
from ulda.api.inputs import (
    FileInput,
    Input,
    Inputs,
    MethodInput,
    ModelInput,
    SimulationInput,
    WeightsInput,
    declare_datasets,
    declare_models,
)
from ulda.api.options import FitOptions, Setup
from ulda.api.overrides import checked_changes
from ulda.api.scenes import resolve_request
from ulda.api.simulate import simulate
from ulda.api.torch_models import load_each_head
from ulda.api.train import train
from ulda.config.settings import Settings, flattened
from ulda.data.checks import Source, checked_source
from ulda.data.classes import positions
from ulda.data.dataset import SOURCE_SPLIT, Dataset, Split, open_dataset
from ulda.errors import UldaError, listed
from ulda.evaluation.caveats import describe_training_overlap, trained_on_renderer
from ulda.evaluation.domains import Domain, find_domains
from ulda.evaluation.scoring import score
from ulda.inference.model import Model
from ulda.io.files import read_json
from ulda.io.hashing import hash_value
from ulda.io.writing import write_json
from ulda.models.catalogue import check_backbone, get_weights_pattern
from ulda.models.config import ModelConfig
from ulda.models.imported import kind_of
from ulda.simulation.stored import SimulationConfig
from ulda.studies.cost import estimate_simulation_flops, estimate_training_flops
from ulda.studies.dry_run import PlannedRun
from ulda.studies.plan import MEAN, Row, Study
from ulda.studies.results import Measurement

MODELS_AT_ONCE = 12
_STAGES = ("train", "simulate", "adapt")
_STAGES_WITH_TEACHER = ("adapt", "teacher", "train", "distill")
_STUDY_SETTINGS = {"score.enabled": False, "teacher.default": False}
"""A study does its own scoring, and compares methods without a teacher unless it asks for one."""
_ASSUMED_FRAME_COUNT, _ASSUMED_WIDTH, _ASSUMED_HEIGHT = 2975, 2048, 1024
"""For a dry run whose training data is missing: the size of Cityscapes."""


@dataclass(frozen=True)
class Trial:
    """One model of a row, and the targets that it is scored on."""

    row: Row
    seed: int
    shot: int
    source: Path
    model: Path
    targets: tuple[str, ...]
    seen: Path | None = None
    """The target image that it was shown."""


class Runs:
    def __init__(
        self,
        study: Study,
        rows: Sequence[Row],
        folder: Path,
        options: FitOptions,
        dry_run: bool = False,
    ) -> None:
        """Everything that can be refused is refused here, before any training.

        A dry run only lists what is missing, and then plans its runs without making them.
        """
        self.study, self.rows, self.folder, self.setup = study, rows, folder, Setup(options)
        self.runtime, self.dry_run = self.setup.runtime, dry_run
        self.shared = _STUDY_SETTINGS | checked_changes(study.settings, "the study")
        if MEAN in study.targets:
            raise UldaError(f"A target is named '{MEAN}', as the last column is. Rename it.")
        self.planned: dict[Path, PlannedRun] = {}
        self.missing_inputs: list[str] = []
        source_names = dict.fromkeys(row.source for row in rows)
        target_names = [name for name in study.targets if any(name in r.targets for r in rows)]
        data_names = [study.sources[name].data for name in source_names]
        data_names += [study.targets[name].data for name in target_names]
        self.datasets = self._load_each(data_names, self._open_dataset)
        self.models = self._load_each(
            [name for name in source_names if study.sources[name].model], self._locate_model
        )
        self.sources = self._load_each(
            [name for name in source_names if study.sources[name].data in self.datasets],
            lambda name: checked_source(
                self.datasets[study.sources[name].data], self.runtime.progress
            ),
        )
        self.data_digests = {name: source.split.digest() for name, source in self.sources.items()}
        self.domains = self._load_each(
            [name for name in target_names if study.targets[name].data in self.datasets],
            self._domain,
        )
        if self.missing_inputs and not dry_run:
            raise UldaError("\n".join(self.missing_inputs))
        for row in rows:
            self._check(row)

    def _load_each[T](self, names: Sequence[str], load: Callable[[str], T]) -> dict[str, T]:
        loaded = {}
        for name in dict.fromkeys(names):
            try:
                loaded[name] = load(name)
            except UldaError as error:
                self.missing_inputs.append(str(error))
        return loaded

    def _open_dataset(self, name: str) -> Dataset:
        try:
            return open_dataset(self.study.data[name])
        except UldaError as error:
            advice = (
                f"Say where it is with --data {name}=FOLDER. {self.study.data_help.get(name, '')}"
            )
            raise UldaError(f"The data '{name}': {error} {advice.strip()}") from error

    def _locate_model(self, name: str) -> Path:
        try:
            ModelConfig.describing(
                directory := ModelConfig.locate(str(self.study.sources[name].model))
            )
        except UldaError as error:
            raise UldaError(f"The model of the source '{name}': {error}") from error
        return directory

    def _domain(self, name: str) -> Domain:
        target = self.study.targets[name]
        dataset, split_name = self.datasets[target.data], target.split or name
        dataset.split(split_name)  # its message says how to add the split
        [domain] = find_domains([dataset], [split_name], self.runtime.progress)
        if strangers := set(target.classes) - {entry.name for entry in dataset.classes}:
            raise UldaError(
                f"The target '{name}' averages {listed(sorted(strangers))}, which {dataset.origin} "
                "does not have. Correct its 'classes'."
            )
        if pattern := target.images:
            paths = (Path(os.path.relpath(s.image, dataset.root)) for s in domain.split.samples)
            domain = domain.only(
                n for n, p in enumerate(paths) if fnmatchcase(p.as_posix(), pattern)
            )
            if not len(domain.split):
                raise UldaError(
                    f"No frame of the target '{name}' matches {pattern!r} in {dataset.root}. "
                    "Correct its 'images'."
                )
        return replace(domain, name=name).thinned(target.frames)

    def declare_inputs(self) -> dict[str, Input]:
        return declare_datasets(self.datasets.values()) | declare_models(self.models.values())

    def _check(self, row: Row) -> None:
        entry, backbone = self.study.sources[row.source], self._backbone(row)
        domains = [self.domains[name] for name in row.targets if name in self.domains]
        if not entry.model:
            check_backbone(backbone)
        if dataset := self.datasets.get(entry.data):
            for other in (domain.dataset for domain in domains):
                positions(dataset.classes, other.classes, dataset.origin, other.origin)
        if row.method and (not entry.model or row.source in self.models):
            row.method.check_backbone(backbone, f"the source '{row.source}'")
        if row.method and row.method.simulates:
            names = [prompt.name for prompt in resolve_request(row.request, row.method).prompts]
            has_all_targets = len(domains) == len(row.targets)
            if row.method.head_per_prompt and has_all_targets and not self._with_heads(row, names):
                raise UldaError(
                    f"The row '{row.label}' has a head for each prompt, but no prompt is named for "
                    f"a target. Write its prompts as '{row.targets[0]}: TEXT'."
                )
        for domain in domains if row.method and row.method.one_shot else ():
            if len(domain.split) < max(2, row.entry.shots):
                raise UldaError(
                    f"The target '{domain.name}' has too few frames for the row '{row.label}'. It "
                    "needs one for each shot, and one more to score. Lower 'shots', or add frames."
                )

    def _with_heads(self, row: Row, heads: Sequence[str]) -> tuple[str, ...]:
        return tuple(name for name in row.targets if self.domains[name].head_among(heads))

    def changes(self, row: Row, of_method: bool = True) -> dict[str, Any]:
        """The study's settings, under the source's, the method's and the command's."""
        source = checked_changes(self.study.sources[row.source].settings, row.source)
        method = checked_changes(row.entry.settings, row.label) if of_method else {}
        return self.shared | source | method | self.setup.changes

    def _compute_name(self, kind: str, inputs: Inputs, options: Mapping[str, Any]) -> str:
        fingerprint = self.runtime.world.rank_zero(lambda: compute_fingerprint(inputs, options))
        return f"{kind}-{hash_value(fingerprint)[:12]}"

    def _get_source(self, row: Row) -> Source:
        if source := self.sources.get(row.source):
            return source
        split = Split(SOURCE_SPLIT, [None] * _ASSUMED_FRAME_COUNT, None)  # type: ignore[arg-type,list-item]
        return Source(split, _ASSUMED_WIDTH, _ASSUMED_HEIGHT)

    def _run(self, stage: str, row: Row, seed: int, key: object = None, **arguments: Any) -> Path:
        """Return the directory of one stage's result, which is made or finished if need be.

        `key` is whatever decides the result besides the data, the settings and the input files.
        """
        entry, method = self.study.sources[row.source], None if stage == "train" else row.method
        if _STAGES.index(stage) < _STAGES.index(self.study.seeded_from):
            seed = self.study.seeds[0]
        options = FitOptions(
            recipe=self.setup.recipe,
            settings=self.changes(row, of_method=method is not None),
            seed=seed,
            device=self.runtime,
            weights=self.setup.weights,
        )
        setup, backbone, source = Setup(options), self._backbone(row), self._get_source(row)
        job = replace(
            setup.job(source, backbone), imported_kind="imported" if kind_of(backbone) else None
        )
        settings = setup.settings(job, method)
        has_teacher = stage == "adapt" and settings.teacher.default
        stages = _STAGES_WITH_TEACHER if has_teacher else (stage,)
        used = method.settings_used(settings, *stages) if method else settings.of_stages(stages)
        backbones = [backbone] * (not method) + [settings.teacher.backbone] * has_teacher
        dataset = self.datasets[entry.data] if row.source in self.sources else None
        inputs: dict[str, Input] = {
            "method": MethodInput(method),
            "weights": WeightsInput(setup.weights, [*map(get_weights_pattern, backbones)]),
            "target_image": FileInput(arguments.get("target_image")),
        }
        unfinished = []  # only in a dry run, where a result that depends on one cannot exist
        for name, input_type in (("model", ModelInput), ("simulation", SimulationInput)):
            if path := arguments.get(name):
                is_run = path in self.planned
                if self.planned[path].is_finished if is_run else row.source in self.models:
                    inputs[name] = input_type(path)
                else:
                    unfinished.append(str(path))
        record = setup.record(
            used,
            key=key,
            data_digest=self.data_digests.get(row.source),
            unfinished=unfinished if dataset else [*unfinished, entry.data],
            class_texts=[c.text for c in dataset.classes] if dataset and method else None,
            # A given model has defaults of its own, so a value that is set counts by itself.
            explicit=sorted(setup.changes.keys() & flattened(used)) if entry.model else None,
        )
        kind = method.name + "-stage1" * (stage == "simulate") if method else "source"
        out = self.folder / self._compute_name(kind, inputs, record)
        marker = out / (SimulationConfig if stage == "simulate" else ModelConfig).JSON_FILE
        is_finished = self.runtime.world.rank_zero(marker.exists)
        if not (is_finished or self.dry_run):
            self.runtime.progress.say(f"{row.label}, seed {seed}: {stage} in {out}")
            command: Any = {"train": train, "simulate": simulate, "adapt": adapt}[stage]
            command(data=self.study.data[entry.data], out=out, resume=True, **options, **arguments)
            is_finished = True
        steps, flops = self._estimate_cost(stage, row, settings)
        self.planned.setdefault(
            out, PlannedRun(row.label, seed, stage, steps, flops, out, is_finished)
        )
        return out

    def _estimate_cost(self, stage: str, row: Row, settings: Settings) -> tuple[int | None, float]:
        """Return the number of training steps and of floating-point operations."""
        source, method = self._get_source(row), None if stage == "train" else row.method
        request = resolve_request(row.request, method) if method and method.simulates else None
        if request and stage == "simulate":
            counts = len(request.prompts), len(request.sentences)
            return None, estimate_simulation_flops(method, settings, source, *counts)
        head_count = len(request.prompts) if request and method and method.head_per_prompt else 1
        loop = getattr(settings, stage)
        flops = estimate_training_flops(loop, self._backbone(row), source, settings.scale)
        return head_count * loop.steps, head_count * flops

    def _backbone(self, row: Row) -> str:
        if directory := self.models.get(row.source):
            return ModelConfig.describing(directory).backbone
        return self.study.sources[row.source].backbone or self.study.backbone

    def _source(self, row: Row, seed: int) -> Path:
        entry = self.study.sources[row.source]
        if entry.model:
            return self.models.get(row.source, Path(entry.model))
        given: dict[str, Any] = {"backbone": self._backbone(row), "style_noise": entry.style_noise}
        return self._run("train", row, seed, given, **given)

    def _trials(self, row: Row, seed: int) -> Iterator[Trial]:
        source, method = self._source(row, seed), row.method
        if method is None:
            yield Trial(row, seed, 0, source, source, row.targets)
            return
        given, targets = dict[str, Any](model=source, method=method.name), row.targets
        if method.simulates:
            request = resolve_request(row.request, method)
            given["simulation"] = self._run(
                "simulate", row, seed, request.to_record(), **row.condition_options, **given
            )
            if method.head_per_prompt and not self.dry_run:
                targets = self._with_heads(row, [prompt.name for prompt in request.prompts])
        if not method.one_shot:
            yield Trial(row, seed, 0, source, self._run("adapt", row, seed, **given), targets)
            return
        for name, shot in product(targets, range(row.entry.shots)):
            split = self.domains[name].split if name in self.domains else None
            image = split.samples[split.spread(row.entry.shots)[shot]].image if split else None
            key = None if image else (name, shot)
            model = self._run("adapt", row, seed, key, target_image=image, **given)
            yield Trial(row, seed, shot, source, model, (name,), image)

    def trials(self) -> list[Trial]:
        return [t for row in self.rows for seed in row.seeds for t in self._trials(row, seed)]

    def model(self, folder: Path, target: str) -> Model:
        head = self.domains[target].require_head(ModelConfig.describing(folder).heads, folder)
        return load_each_head(folder, self.study.scales, False, self.runtime)[head]

    def _scores(self, folders: Sequence[Path], domain: Domain) -> dict[Path, dict[str, Any]]:
        files = {}
        options = {
            "data_digest": domain.split.digest(),
            "scales": self.study.scales,
            "device": self.runtime.device.type,
            "precision": self.runtime.precision,
        }
        for folder in folders:
            head = domain.require_head(ModelConfig.describing(folder).heads, folder)
            name = self._compute_name(
                "score", {"model": ModelInput(folder)}, options | {"head": head}
            )
            files[folder] = self.folder / "scores" / f"{name}.json"
        missing = self.runtime.world.rank_zero(
            lambda: [folder for folder, file in files.items() if not file.exists()]
        )
        for start in range(0, len(missing), MODELS_AT_ONCE):
            group = missing[start : start + MODELS_AT_ONCE]
            scores = score(
                [self.model(folder, domain.name) for folder in group], domain, self.runtime
            )
            for folder, one in zip(group, scores, strict=True):
                content = {"images": one.images, "miou": one.miou, "iou": one.iou}
                self.runtime.world.rank_zero(partial(write_json, files[folder], content))
        return {folder: read_json(file) for folder, file in files.items()}

    def measure(self, trials: Sequence[Trial]) -> list[Measurement]:
        """Each trial on each of its targets, beside its source model on the same frames."""
        measured = []
        for name, whole in self.domains.items():
            here = [trial for trial in trials if name in trial.targets]
            for seen in dict.fromkeys(trial.seen for trial in here):
                domain = whole.only(n for n, s in enumerate(whole.split.samples) if s.image != seen)
                group = [trial for trial in here if trial.seen == seen]
                scores = self._scores([f for t in group for f in (t.source, t.model)], domain)
                measured += [self._build_measurement(trial, domain, scores) for trial in group]
        return measured

    def _build_measurement(
        self, trial: Trial, domain: Domain, scores: Mapping[Path, dict[str, Any]]
    ) -> Measurement:
        def compute_miou(directory: Path) -> float:
            if not (names := self.study.targets[domain.name].classes):
                return scores[directory]["miou"]
            values = [scores[directory]["iou"][name] for name in names]
            return fmean([value for value in values if value is not None] or [0])

        config = ModelConfig.describing(trial.model)
        if overlap := describe_training_overlap(config, replace(domain.split, name=domain.name)):
            message = f"The row '{trial.row.label}' {overlap}"
            if message not in self.runtime.progress.warnings:
                self.runtime.progress.warn(message)
        return Measurement(
            trial.row.label,
            domain.name,
            trial.seed,
            trial.shot,
            str(trial.model),
            images=scores[trial.model]["images"],
            miou=compute_miou(trial.model),
            iou=scores[trial.model]["iou"],
            source_miou=compute_miou(trial.source),
            zero_shot=config.is_zero_shot,
            synthetic=domain.synthetic,
            flattered=domain.synthetic and trained_on_renderer(config),
        )
