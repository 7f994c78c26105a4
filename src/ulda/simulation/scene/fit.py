"""The renderer's parameters for each prompt.

A named condition is sampled from its ranges. For a sentence, the text decides the kinds of
condition and their degrees, and CLIP ranks rendered candidates within each kind.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ulda.data.batch import Batch, to_tensor
from ulda.errors import UldaError, listed
from ulda.models.stored import Prompt
from ulda.runtime.devices import to_device
from ulda.runtime.prefetch import prefetched
from ulda.runtime.seeding import keyed
from ulda.simulation.fitting import Stage1
from ulda.simulation.prompts import OVERRIDE
from ulda.simulation.request import EXAMPLE_PROMPT
from ulda.simulation.scene import embeddings, roles
from ulda.simulation.scene.prior import random_conditions
from ulda.simulation.scene.selection import (
    SAMPLE_COUNT,
    classify_examples,
    sample_candidates,
    select_conditions,
)
from ulda.simulation.scene.sentences import (
    ANCHORS,
    MIN_MATCH,
    Interpretation,
    apply_avoided_sentence,
    interpret_sentence,
)
from ulda.simulation.scene.settings import SceneSettings
from ulda.simulation.scene.vocabulary import KINDS
from ulda.transforms.class_roles import Roles
from ulda.transforms.condition_files import get_default_weights
from ulda.transforms.renderer.layout import Scenery
from ulda.transforms.renderer.render import render_conditions

FRAME_COUNT = 16
_MIN_CHANGE = 1e-3
_THUMBNAIL_STRIDE = 4
_SENTENCE_TEMPLATE_COUNT = 5


@dataclass(frozen=True)
class SceneFit:
    conditions: Tensor
    """(prompts, samples, P)."""
    matches: tuple[float | None, ...]
    interpretations: tuple[str | None, ...]
    shares: tuple[float, ...]
    """For each prompt, its share of training: the more it changes an image, the more there is to
    learn."""
    roles: Roles
    horizon: bool


@torch.no_grad()
def fit_scene(job: Stage1) -> SceneFit:
    """CLIP is loaded only if the request has sentences."""
    request, settings = job.request, job.settings[SceneSettings]
    class_roles = roles.find_roles(job.classes, settings)
    frames = _load_frames(job)
    horizon = _find_horizon(job, frames, class_roles)
    _log_scenery(job, class_roles, horizon)
    scenery = Scenery.of(class_roles, [c.name for c in job.classes], horizon)

    rows = [c.sample_parameters(SAMPLE_COUNT, job.seed) for c in request.conditions.values()]
    interpretations: dict[Prompt, Interpretation] = {}
    if not settings.fit:
        request.require_no_steering("scene.fit is false")
        rows += [random_conditions(SAMPLE_COUNT, job.seed, "candidates")] * len(request.sentences)
    elif request.sentences:
        sentence_rows, interpretations = _fit_sentences(job, frames, scenery)
        rows += sentence_rows
    conditions = torch.stack(rows)
    results = [interpretations.get(prompt) for prompt in request.prompts if interpretations]
    return SceneFit(
        conditions,
        tuple(result.match if result else None for result in results),
        tuple(result.describe() if result else None for result in results),
        get_default_weights([prompt.text for prompt in request.prompts])
        or _compute_shares(frames, scenery, conditions),
        class_roles,
        horizon,
    )


def format_refusal(matches: Iterable[tuple[Prompt, float | None]]) -> str | None:
    """The error message for the sentences that cannot be drawn, if there are any."""
    unmatched = [
        f"'{p.text}' (match {m:.2f})" for p, m in matches if m is not None and m < MIN_MATCH
    ]
    if not unmatched:
        return None
    return (
        f"The renderer cannot draw {' or '.join(unmatched)}; a match of {MIN_MATCH} is needed. It "
        f"changes light, weather and camera, and adds no objects. Describe {listed(KINDS, 20)} or "
        f"a combination of them, give parameter ranges with --condition FILE.yaml, or {OVERRIDE}."
    )


def _load_frames(job: Stage1) -> Batch:
    split, device = job.source.split, job.runtime.device

    def read_crops(index: int) -> tuple[np.ndarray, ...]:
        resamplings = (Image.Resampling.BILINEAR, Image.Resampling.NEAREST)
        return tuple(map(embeddings.crop_to_square, split.read(index), resamplings))

    images, masks = map(
        np.stack, zip(*prefetched(read_crops, split.spread(FRAME_COUNT)), strict=True)
    )
    rng_keys = torch.tensor([keyed(job.seed, "scene", index) for index in range(len(images))])
    labels = to_device(torch.from_numpy(masks), device).long()
    return Batch(to_tensor(images, device), labels, to_device(rng_keys, device))


def _find_horizon(job: Stage1, frames: Batch, class_roles: Roles) -> bool:
    settings = job.settings[SceneSettings]
    if settings.horizon != "auto":
        return settings.horizon
    horizon = roles.detect_horizon_from_labels(frames.labels, job.classes, class_roles)
    if horizon is not None:
        return horizon
    if not (job.request.sentences and settings.fit):
        return roles.detect_horizon_from_pixels(frames.images)
    views = embeddings.embed_fixed_texts(job, list(roles.VIEW_TEXTS))
    return roles.detect_horizon_from_embeddings(embeddings.embed_frames(job, frames), views)


def _log_scenery(job: Stage1, class_roles: Roles, horizon: bool) -> None:
    if job.classes:
        parts = (f"scene.{role}: {listed(names) or 'none'}" for role, names in class_roles.items())
        job.runtime.progress.say(f"Classes taken as {'; '.join(parts)}")
    if not horizon:
        job.runtime.progress.say("The frames get no horizon, sky or street lamps (scene.horizon).")


def _interpret_sentences(job: Stage1, anchors: Tensor) -> dict[Prompt, Interpretation]:
    """A sentence that cannot be drawn is refused here, before any candidate is rendered."""
    vectors = job.clip.texts([p.text for p in job.request.sentences], embeddings.TEMPLATE_COUNT)
    interpretations = {
        prompt: interpret_sentence(prompt.text, vector, anchors)
        for prompt, vector in zip(job.request.sentences, vectors.cpu(), strict=True)
        if prompt != EXAMPLE_PROMPT
    }
    message = format_refusal((prompt, result.match) for prompt, result in interpretations.items())
    if message and not job.settings.simulate.check_prompts:
        job.runtime.progress.warn(message.partition(" Describe ")[0])
    elif message and not job.is_preview:
        raise UldaError(message)
    return interpretations


def _fit_sentences(
    job: Stage1, frames: Batch, scenery: Scenery
) -> tuple[list[Tensor], dict[Prompt, Interpretation]]:
    request, settings = job.request, job.settings[SceneSettings]
    anchors = embeddings.embed_fixed_texts(job, list(ANCHORS))
    interpretations = _interpret_sentences(job, anchors)
    candidates = sample_candidates(settings.candidates, job.seed)
    clean = embeddings.embed_frames(job, frames)
    # A run may be resumed on a machine that does not have the cache.
    if (rendered := (job.checkpoints.load("scene") or {}).get("embeddings")) is None:
        rendered = embeddings.embed_candidates(job, frames, scenery, candidates.parameters)
        job.checkpoints.save("scene", {"embeddings": rendered})
    shifts = rendered - clean[torch.arange(len(rendered)) % len(clean)]

    texts = [settings.source, *request.avoid, *(prompt.text for prompt in request.sentences)]
    text_embeddings = job.clip.texts(texts, _SENTENCE_TEMPLATE_COUNT).cpu()
    votes = F.normalize(text_embeddings[1:] - text_embeddings[0]) @ F.normalize(shifts).T
    steering, sentence_votes = -votes[: len(request.avoid)], votes[len(request.avoid) :]
    if request.examples:
        examples = embeddings.embed_photographs(job, request.examples)
        example_votes = F.normalize(shifts) @ (examples.mean(0) - clean.mean(0))
        steering = torch.cat([steering, example_votes.expand(2, -1)])  # twice a sentence's weight
        if EXAMPLE_PROMPT in request.sentences:
            interpretations[EXAMPLE_PROMPT] = classify_examples(
                examples, clean, rendered, candidates.kinds, anchors
            )

    rows = []
    for prompt, vote in zip(request.sentences, sentence_votes, strict=True):
        result = reduce(apply_avoided_sentence, request.avoid, interpretations[prompt])
        criteria = torch.cat([vote[None] * (prompt != EXAMPLE_PROMPT), steering])
        rows.append(select_conditions(candidates, result, criteria, job.seed))
        interpretations[prompt] = result
        job.runtime.progress.say(
            f"Match {result.match:.2f}: '{prompt.text}' is drawn as {result.describe()}"
        )
    return rows, interpretations


def _compute_shares(frames: Batch, scenery: Scenery, conditions: Tensor) -> tuple[float, ...]:
    """In proportion to the mean squared change of the frames' thumbnails."""
    pixels = (..., slice(None, None, _THUMBNAIL_STRIDE), slice(None, None, _THUMBNAIL_STRIDE))
    thumbnails = frames._replace(images=frames.images[pixels], labels=frames.labels[pixels])
    batch = thumbnails.select_rows(torch.arange(FRAME_COUNT) % len(frames.images))
    rendered = (render_conditions(batch, scenery, row[:FRAME_COUNT]).images for row in conditions)
    changes = torch.stack([F.mse_loss(images, batch.images) for images in rendered]) + _MIN_CHANGE
    return tuple((changes / changes.sum()).tolist())
