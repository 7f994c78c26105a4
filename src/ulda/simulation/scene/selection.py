"""Candidate conditions of every kind, and the choice among them for one sentence."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ulda.runtime.seeding import generator, keyed
from ulda.simulation.scene.sentences import ANCHORS, Interpretation
from ulda.simulation.scene.vocabulary import KINDS
from ulda.transforms.condition_files import Condition, load_condition
from ulda.transforms.renderer.parameters import build_vector

SAMPLE_COUNT = 256
"""The parameter vectors that a simulation stores for each prompt."""
_DEGREE_FRACTION = 0.35
"""Of a kind's candidates, ordered by intensity, the fraction that counts as light or as heavy."""
_KEPT_FRACTION, _STEERED_FRACTION = 0.6, 0.3
_SHOWN_WEIGHT = 3
_SIDE_EFFECTS = ("overcast", "clouds", "blur", "motion", "noise")
"""Parameters that go with many kinds, and so do not suggest another one."""


class Candidates(NamedTuple):
    parameters: Tensor
    """(N, P)."""
    kinds: tuple[str, ...]

    def find_indices(self, kind: str) -> Tensor:
        return torch.tensor([index for index, name in enumerate(self.kinds) if name == kind])


def sample_candidates(count: int, seed: int) -> Candidates:
    """About `count`. A built-in condition gets twice as many as another kind, and each gets one."""
    weights = {name: 1 if kind.ranges else 2 for name, kind in KINDS.items()}
    parameters, kinds = [], list[str]()
    for name, kind in KINDS.items():
        condition = Condition(name, name, kind.ranges) if kind.ranges else load_condition(name)
        kind_count = max(1, count * weights[name] // sum(weights.values()))
        parameters.append(condition.sample_parameters(kind_count, keyed(seed, "candidates", name)))
        kinds += [name] * kind_count
    return Candidates(torch.cat(parameters), tuple(kinds))


def classify_examples(
    examples: Tensor, clean: Tensor, rendered: Tensor, kinds: Sequence[str], anchors: Tensor
) -> Interpretation:
    """The kind of the photographs, by its rendered candidates and by its sentences in `ANCHORS`.

    The tensors are embeddings: of the photographs, the clean frames, the candidates of `kinds`
    and the anchors.
    """

    def average_by_kind(embeddings: Tensor, labels: Collection[str | None]) -> Tensor:
        membership = torch.tensor([[label == name for label in labels] for name in KINDS])
        return F.normalize(membership.float() @ embeddings)

    images, texts = average_by_kind(rendered, kinds), average_by_kind(anchors, ANCHORS.values())
    by_image = images @ examples.mean(0)
    by_text = F.normalize(texts - texts.mean(0)) @ (examples.mean(0) - clean.mean(0))
    scores = _standardize(by_image) + _standardize(by_text)
    return Interpretation({list(KINDS)[scores.argmax()]: 0})


def select_conditions(
    candidates: Candidates, interpretation: Interpretation, votes: Tensor, seed: int
) -> Tensor:
    """(`SAMPLE_COUNT`, P): combinations of the best candidates of each kind that was asked for.

    `votes` (criteria, N) are the candidates' scores. The first criterion is the sentence, and
    any further one, from `--avoid` or `--example`, makes the choice narrower.
    """
    shown = build_vector(**dict.fromkeys(interpretation.shown, 1))
    # What a sentence leaves unsaid is absent: it prefers a night with a dry road, and clear rain.
    signatures = {name: kind.signature for name, kind in KINDS.items()}
    requested = {name for kind in interpretation.degrees for name in signatures[kind]}
    others = {n: w for s in signatures.values() for n, w in s.items() if n not in requested}
    unsaid = build_vector(**{n: w for n, w in others.items() if n not in _SIDE_EFFECTS})
    fraction = _KEPT_FRACTION if len(votes) == 1 else _STEERED_FRACTION
    parts = []
    for kind, degree in interpretation.degrees.items():
        indices = candidates.find_indices(kind)
        if degree:
            intensities = candidates.parameters[indices] @ build_vector(**KINDS[kind].signature)
            indices = _select_top(indices, degree * intensities, _DEGREE_FRACTION)
        scores = _standardize(votes[:, indices]).sum(0)
        scores += _SHOWN_WEIGHT * _standardize(candidates.parameters[indices] @ shown)
        scores -= _standardize(candidates.parameters[indices] @ unsaid)
        indices = _select_top(indices, scores, fraction)
        order = torch.randperm(SAMPLE_COUNT, generator=generator(seed, "combination", kind))
        parts.append(candidates.parameters[indices[order % len(indices)]])
    # Where two kinds set one parameter, the stronger effect holds.
    stacked = torch.stack(parts)
    combined = stacked.gather(0, stacked.abs().argmax(0, keepdim=True))[0]
    return combined * (1 - build_vector(**dict.fromkeys(interpretation.hidden, 1)))


def _select_top(indices: Tensor, scores: Tensor, fraction: float) -> Tensor:
    return indices[scores.topk(math.ceil(fraction * len(indices))).indices].sort().values


def _standardize(scores: Tensor) -> Tensor:
    deviations = scores.std(-1, correction=0, keepdim=True).clamp(min=1e-6)
    return (scores - scores.mean(-1, keepdim=True)) / deviations
