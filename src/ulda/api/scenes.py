"""The simulation of a command that has no network to adapt: stored, or fitted now."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from ulda import methods
from ulda.api.inputs import FileInput, Input
from ulda.api.options import Setup
from ulda.config import defaults
from ulda.config.settings import Settings, flattened
from ulda.data.checks import Source, checked_source
from ulda.data.dataset import SOURCE_SPLIT, Dataset
from ulda.errors import UldaError, listed, unknown
from ulda.io.files import PathLike
from ulda.methods.base import Method
from ulda.methods.ulda_plus import UldaPlus
from ulda.models.checkpoints import Checkpoints
from ulda.models.stored import Prompt
from ulda.simulation.fitting import Stage1
from ulda.simulation.request import ConditionRequest
from ulda.simulation.stored import Simulation
from ulda.simulation.unlabelled import load_unlabelled_source


def declare_request(request: ConditionRequest) -> dict[str, Input]:
    """The request's own record has the digests of these files."""
    return {"condition_or_example": FileInput(request.input_files, affects_result=False)}


class Scenes:
    def __init__(
        self,
        dataset: Dataset,
        request: ConditionRequest,
        setup: Setup,
        simulation: PathLike | None = None,
        split: str = SOURCE_SPLIT,
    ) -> None:
        """`request` is to be fitted, or else picks among the prompts of a stored `simulation`.

        They are fitted on the training frames, as in `adapt`, or on `split` if there are none.
        """
        self.dataset, self.setup, self.method = dataset, setup, UldaPlus()
        trains = SOURCE_SPLIT in dataset.description.splits and dataset.is_labelled(SOURCE_SPLIT)
        self.split, self.request = SOURCE_SPLIT if trains else split, request
        self.stored = None if simulation is None else Simulation.load(simulation)
        if self.stored is None:
            self.prompts = request.require_nonempty().prompts
            return
        request.require_no_fit(simulation)
        self._refuse_another_fit(self.stored.config.run, simulation)
        own = self.stored.config.prompts
        picked = _picked(own, request.prompts, simulation)
        self.stored = self.stored.with_config(prompts=tuple(picked.get(one, one) for one in own))
        self.prompts = tuple(picked.values()) or own

    def _refuse_another_fit(self, run: Mapping[str, Any], origin: object) -> None:
        """Options may repeat those of a stored fit, but cannot change it."""
        setup, stored = self.setup, flattened(run.get("settings", {}))
        deciding = flattened(self.method.settings_used(methods.Settings(), "simulate"))
        other = [k for k, v in setup.changes.items() if k in deciding and stored.get(k) != v]
        if setup.recipe not in (defaults.RECIPE, run.get("recipe")):
            other.append(f"--recipe {setup.recipe}")
        if other:
            raise UldaError(
                f"{origin} is fitted already, so {listed(other)} would have no effect. "
                "Leave that out, or fit anew with --prompt and no --simulation."
            )

    @cached_property
    def source(self) -> Source:
        splits = self.dataset.description.splits
        if self.split in splits and not self.dataset.is_labelled(self.split):
            return load_unlabelled_source(self.dataset, self.split)
        return checked_source(self.dataset, self.setup.runtime.progress, self.split)

    @cached_property
    def settings(self) -> Settings:
        return self.setup.settings(self.setup.job(self.source, defaults.BACKBONE), self.method)

    @cached_property
    def record(self) -> dict[str, Any]:
        """What decides the fit."""
        if self.stored:
            return self.stored.config.run
        return self.request.to_record() | self.setup.record(
            self.method.settings_used(self.settings, "simulate"),
            data_digest=self.source.split.digest(),
        )

    def simulation(
        self, checkpoints: Checkpoints | None = None, is_preview: bool = False
    ) -> Simulation:
        if self.stored:
            return self.stored
        job = Stage1(
            self.source,
            self.dataset.classes,
            self.request,
            self.settings,
            self.setup.seed,
            self.setup.runtime,
            checkpoints or Checkpoints(),
            self.setup.weights,
            is_preview,
        )
        with self.setup.runtime.applied():
            return self.method.simulate(job, None).with_config(run=self.record)


def resolve_request(
    request: ConditionRequest, method: Method, stored: Simulation | None = None
) -> ConditionRequest:
    """What a method that simulates is given: by default, the prompts of a stored simulation."""
    if stored:
        request.require_no_fit("The --simulation")
        request = request or ConditionRequest(stored.config.prompts)
    request.require_nonempty()
    return request if isinstance(method, UldaPlus) else request.convert_to_sentences(method.name)


def _picked(own: Sequence[Prompt], given: Sequence[Prompt], origin: object) -> dict[Prompt, Prompt]:
    """The stored prompts that are given by text or name, each with any new name of NAME=TEXT."""
    known = {word: one for one in own for word in (one.text, one.name)}
    picked: dict[Prompt, Prompt] = {}
    for one in given:
        if one.text not in known:
            raise unknown(f"prompt of {origin}:", one.text, known)
        stored = known[one.text]
        named = stored if one.name == one.text else Prompt(name=one.name, text=stored.text)
        if picked.setdefault(stored, named) != named:
            raise UldaError(f"The prompt '{stored.text}' is given under two names. Give it once.")
        if any(other.name == named.name for other in own if other != stored):
            raise UldaError(f"{origin} has another prompt named '{one.name}'. Choose another name.")
    return picked


def simulation_record(simulation: Simulation, origin: PathLike | None, seed: int) -> dict[str, Any]:
    """For a report. `seed` is that of the frames' conditions; the fit's own is in `fit`."""
    config = simulation.config
    matches = config.matches or [None] * len(config.prompts)
    return {
        "folder": None if origin is None else str(origin),
        "sha256": config.sha256 or None,
        "method": config.method,
        "prompts": [
            {"name": prompt.name, "text": prompt.text, "match": match}
            for prompt, match in zip(config.prompts, matches, strict=True)
        ],
        "seed": seed,
        "zero_shot": not config.seen_images,
        "fit": config.run,
    }
