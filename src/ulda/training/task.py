"""The one training task: a segmenter, feature transforms and loss terms."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor, nn

from ulda.data.batch import Batch
from ulda.data.checks import Source
from ulda.models.backbone import Edits
from ulda.models.features import FeatureExtractor, SegmenterOutput
from ulda.models.segmenter import Segmenter
from ulda.training.losses import LossTerm
from ulda.training.pipeline import DataSource
from ulda.transforms.base import BatchTransform, FeatureTransform


@dataclass
class Components:
    """What a method or a command adds to plain supervised training. `a + b` joins two."""

    sources: list[DataSource] = field(default_factory=list)
    """Further data. Each weight is a fraction of the batch, and the train split gets the rest."""
    train_frames: DataSource | None = None
    """Replaces the train split."""
    framing: tuple[Source, float] | None = None
    """The data and the scale that size the crops, if not the run's."""
    clean_transforms: list[BatchTransform] = field(default_factory=list)
    """Applied to every crop before the colour jitter, as a teacher is."""
    transforms: list[BatchTransform] = field(default_factory=list)
    """Applied after it, to the crops that do not show a target condition already."""
    feature_transforms: list[FeatureTransform] = field(default_factory=list)
    losses: dict[str, LossTerm] = field(default_factory=dict)
    """They are summed. One named `segmentation` replaces the default."""
    parameter_groups: list[dict[str, Any]] = field(default_factory=list)
    """The optimiser's groups for the parameters of feature transforms and loss terms."""
    get_learned_tensors: Callable[[], dict[str, Tensor]] | None = None
    """What to add to the stored simulation after training, with prompts on the first axis."""

    def __add__(self, other: "Components") -> "Components":
        def join(first: Any, second: Any) -> Any:
            if isinstance(first, dict):
                return first | second
            return first + second if isinstance(first, list) else second or first

        return Components(**{k: join(v, getattr(other, k)) for k, v in vars(self).items()})


class TrainingTask(nn.Module):
    def __init__(
        self,
        segmenter: Segmenter,
        feature_transforms: Sequence[FeatureTransform],
        losses: Mapping[str, LossTerm],
    ) -> None:
        super().__init__()
        self.extractor = FeatureExtractor(segmenter)
        self.feature_transforms = nn.ModuleList(feature_transforms)
        self.losses = nn.ModuleDict(losses)

    def bind_feature_transforms(self, batch: Batch) -> Edits:
        def apply_transforms(layer: str, features: Tensor) -> Tensor:
            for transform in self.feature_transforms:
                if transform.layer == layer:
                    features = transform(features, batch.rng_keys)
            return features

        layers = [str(transform.layer) for transform in self.feature_transforms]
        return {layer: partial(apply_transforms, layer) for layer in layers}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Each term's loss of the whole batch, with a gradient for this process's part."""
        if batch.features is None:
            output = self.extractor(batch.images, self.bind_feature_transforms(batch))
        else:
            logits = self.extractor.segmenter.decode(batch.features)
            output = SegmenterOutput(logits.float().contiguous(), batch.features)
        return {name: term(output, batch) for name, term in self.losses.items()}
