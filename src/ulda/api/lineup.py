"""The models that one command compares."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain, count
from typing import Self

from ulda.api.torch_models import load_each_head
from ulda.config.settings import ScalesLike
from ulda.data.classes import positions
from ulda.data.dataset import Dataset
from ulda.errors import UldaError
from ulda.evaluation.caveats import describe_training_overlap
from ulda.evaluation.domains import Domain
from ulda.evaluation.scoring import Scored, score
from ulda.inference.model import Model, ModelLike
from ulda.inference.torch_model import TorchModel
from ulda.models.heads import choose_head
from ulda.runtime.devices import Runtime
from ulda.simulation.stored import Simulation


def _runtime_of(model: ModelLike, runtime: Runtime) -> Runtime:
    """A loaded model keeps its precision, unless it must move to another kind of device."""
    if isinstance(model, TorchModel) and model.runtime.device.type == runtime.device.type:
        return replace(runtime, precision=model.runtime.precision)
    return runtime


class Lineup:
    """A path that is repeated counts once. Loaded models that share a name are numbered."""

    def __init__(
        self,
        models: ModelLike | Iterable[ModelLike],
        head: str | None,
        scales: ScalesLike | None,
        mosaic: bool,
        runtime: Runtime,
    ) -> None:
        given = models if isinstance(models, Iterable) and not isinstance(models, str) else [models]
        self.runtime = runtime
        self.heads: dict[str, dict[str, Model]] = {}
        for one in dict.fromkeys(one if isinstance(one, Model) else str(one) for one in given):
            names = chain([str(one)], (f"{one} #{number}" for number in count(2)))
            name = next(name for name in names if name not in self.heads)
            self.heads[name] = load_each_head(one, scales, mosaic, _runtime_of(one, runtime))
            for model in self.heads[name].values():
                model.name = name
        if not self.heads:
            raise UldaError("Nothing to score. Give at least one model.")
        if head is not None:
            # It is meant for the models that have a choice. If none has, it must be the only head.
            choosing = [name for name, heads in self.heads.items() if len(heads) > 1]
            for name in choosing or list(self.heads):
                heads = self.heads[name]
                self.heads[name] = {head: heads[choose_head(heads, head, name)]}
        self.models = [next(iter(heads.values())) for heads in self.heads.values()]
        """Each with its first head."""

    @classmethod
    def from_heads(cls, models: Iterable[Mapping[str, Model]], runtime: Runtime) -> Self:
        """Of models that are loaded already, each with all of its heads."""
        lineup, all_heads = cls.__new__(cls), [dict(heads) for heads in models]
        lineup.runtime, lineup.models = runtime, [next(iter(x.values())) for x in all_heads]
        lineup.heads = {m.name: x for m, x in zip(lineup.models, all_heads, strict=True)}
        return lineup

    def require_classes(self, dataset: Dataset) -> None:
        for model in self.models:
            positions(model.classes, dataset.classes, model.name, dataset.origin)

    def check_domain(self, domain: Domain) -> None:
        """Refuse other classes, and warn of frames that a model was trained on."""
        self.require_classes(domain.dataset)
        for model in self.models:
            if message := describe_training_overlap(model.config, domain.split):
                self.runtime.progress.warn(f"{model.name} {message}")

    def require_one_head_each(self) -> None:
        for name, heads in self.heads.items():
            choose_head(heads, None, name)

    def require_applicable(self, simulation: Simulation, origin: object) -> None:
        if simulation.gallery:
            raise UldaError(
                f"{origin} holds stylised training crops, which cannot be applied to other "
                "frames. Simulate with ulda-plus."
            )
        for model in self.models:
            simulation.require_classes(model.classes, origin, model.name)
            takes_styles = (
                isinstance(model, TorchModel)
                and model.backbone_digest == simulation.config.backbone_digest
            )
            if not simulation.has_scene and not takes_styles:
                raise UldaError(
                    f"{origin} holds styles of CLIP's features, which cannot be applied to "
                    f"{model.name}. Score its clip-rn50 model folder, or simulate with ulda-plus."
                )

    def heads_for(self, domain: Domain, kind: str = "split") -> tuple[Model, ...]:
        return tuple(
            heads[domain.require_head(heads, name, kind)] for name, heads in self.heads.items()
        )

    def scored(self, domain: Domain, models: tuple[Model, ...]) -> Scored:
        return Scored(domain, models, score(models, domain, self.runtime))
