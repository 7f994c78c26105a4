"""The options that every command that fits something shares."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict

from ulda.api.inputs import FileInput, Input, WeightsInput
from ulda.api.output_directory import Output
from ulda.api.overrides import checked_changes, user_changes
from ulda.config import defaults, recipes
from ulda.config.settings import Settings
from ulda.data.checks import Source
from ulda.errors import UldaError
from ulda.io.files import PathLike
from ulda.methods.base import Method
from ulda.methods.registry import create_settings
from ulda.runtime.devices import Device, Runtime
from ulda.training.run import Run


class FitOptions(TypedDict, total=False):
    """Settings come from `recipe`, then the YAML file `config`, then `settings`."""

    recipe: str
    config: PathLike | None
    settings: Mapping[str, Any] | Iterable[str] | str | None
    seed: int
    device: Device
    precision: str | int
    weights: PathLike | None
    """A folder of pretrained weights, for a machine with no network."""


class Setup:
    """The options, checked before any slow work starts."""

    def __init__(self, options: FitOptions, steps: Mapping[str, int | None] | None = None) -> None:
        self.recipe = options.get("recipe", defaults.RECIPE)
        recipes.check_recipe(self.recipe)
        self.changes = user_changes(options.get("config"), options.get("settings"))
        self.changes |= checked_changes(
            {k: v for k, v in (steps or {}).items() if v is not None}, "--steps"
        )
        self.inputs: dict[str, Input] = {
            "config": FileInput(options.get("config"), affects_result=False)
        }
        self.seed, self.weights = int(options.get("seed", 0)), options.get("weights")
        self.runtime = Runtime.choose(
            options.get("device", "auto"), options.get("precision", "auto")
        )

    def build_stage_options(
        self, inherited_prefixes: tuple[str, ...], changes: Mapping[str, Any]
    ) -> FitOptions:
        """For a run that is a stage of this one: some of the user's settings, then `changes`."""
        prefixes = (*inherited_prefixes, "cache.", "capture", "checkpoint_every", "mosaic")
        inherited = {key: value for key, value in self.changes.items() if key.startswith(prefixes)}
        return {
            "recipe": self.recipe,
            "settings": inherited | dict(changes) | {"score.enabled": False},
            "seed": self.seed,
            "device": self.runtime,
            "weights": self.weights,
        }

    def job(self, source: Source, backbone: str, scale: float | None = None) -> recipes.Job:
        gpu = self.runtime.device.type == "cuda"
        return recipes.Job(
            self.recipe, len(source.split), source.width, source.height, gpu, backbone, scale
        )

    def settings(self, job: recipes.Job, method: Method | None = None) -> Settings:
        changes = recipes.merge_sections(method.build_recipe(job) if method else ()) | self.changes
        return create_settings().changed(recipes.resolve(job, changes))

    def run(self, stage: str, source: Source, settings: Settings, output: Output) -> Run:
        source = replace(source, side=0) if settings.mosaic else source
        run = Run(stage, source, settings, self.seed, self.runtime, output.checkpoints)
        if run.loop.batch_size < (size := self.runtime.world.size):
            raise UldaError(
                f"A batch of {run.loop.batch_size} cannot be shared among {size} processes. "
                f"Use fewer, or --set {stage}.batch_size={size}."
            )
        return run

    def record(self, settings: Mapping[str, Any], **options: Any) -> dict[str, Any]:
        """The options that decide a run's result, for its fingerprint."""
        if "simulate" in settings:
            names = ["*clip*", settings.get("clipstyler", {}).get("content")]
            options["clip_weights_digest"] = WeightsInput(self.weights, names).compute_digest()
        return {
            **options,
            "seed": self.seed,
            "device": self.runtime.device.type,
            "precision": self.runtime.precision,
            "recipe": self.recipe,
            "settings": settings,
        }
