"""ULDA's stage 1: a style (mu, sigma) for each pair of a source crop and a prompt."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ulda.config.settings import SimulateSettings
from ulda.data.batch import Batch
from ulda.data.classes import IGNORE
from ulda.models.backbone import Head
from ulda.models.clip_resnet import ClipResNet
from ulda.models.optimizers import make_optimizer
from ulda.models.segmenter import EncoderDecoder, Segmenter
from ulda.runtime.devices import Runtime
from ulda.runtime.seeding import seeded
from ulda.simulation import alignment
from ulda.simulation.alignment import Projectors
from ulda.simulation.clip import IMAGE_SIDE, Clip
from ulda.simulation.fitting import Stage1, domain_groups, fit_batches
from ulda.simulation.pin import pin, statistics
from ulda.simulation.prompts import class_phrase

PAPER_CROPS, PAPER_DOMAINS = 2, 6
_TEXT_LOSSES = ("region", "pixel", "domain_consistency", "within_domain")
LABEL_LOSSES = (*_TEXT_LOSSES, "segmentation")
"""Every loss but the scene's."""
WEIGHT_DECAY = 1e-4
BETAS = (0.75, 0.9)
"""Adam has few steps here, so it must forget the first large gradients quickly."""
EMBEDDING_GRID = (IMAGE_SIDE // 4, IMAGE_SIDE // 4)

Terms = dict[str, Tensor]


class SourceCrop:
    """One crop's low-level feature `f`, and its labels on `f`'s grid."""

    def __init__(self, f: Tensor, labels: Tensor) -> None:
        self.f, self.labels, self.statistics = f.float(), labels, statistics(f)
        grid = (
            F.interpolate(labels[None, None].float(), f.shape[-2:], mode="nearest").flatten().long()
        )
        self.labelled = int((labels != IGNORE).sum())
        self.present = grid[grid != IGNORE].unique()
        self.pixel_classes = torch.searchsorted(self.present, grid).where(grid != IGNORE, IGNORE)
        members = (grid == self.present[:, None]).float()
        self.averaging = members / members.sum(1, keepdim=True)

    def styled(self, mu: Tensor, sigma: Tensor) -> Tensor:
        return pin(self.f, mu, sigma, self.statistics)

    def class_means(self, mu: Tensor, sigma: Tensor) -> Tensor:
        return self.averaging @ self.styled(mu, sigma).flatten(2).mT


@dataclass(frozen=True)
class Objective:
    """The stage-1 loss. Its settings give each term's weight."""

    backbone: ClipResNet
    head: Head
    clip: Clip
    projectors: Projectors
    prompts: Tensor
    """(domains, E)"""
    class_texts: Tensor
    """(domains, classes, E)"""
    settings: SimulateSettings
    runtime: Runtime

    def image_terms(
        self, crop: SourceCrop, mu: Tensor, sigma: Tensor, d: slice, labelled: float
    ) -> Terms:
        """The scene, segmentation and pixel losses of one crop, in the domains `d`."""
        g, terms, middle = crop.styled(mu[d], sigma[d]), {}, None
        with self.runtime.autocast(unscaled_gradients=True):
            if self.settings.segmentation:
                middle = self.backbone.middle(g)
                logits = self.head(g, self.backbone.dense_top(middle))
                terms["segmentation"] = alignment.summed_loss(logits, crop.labels) / labelled
            # At CLIP's own size, both paths share layer2 and layer3.
            if middle is None or g.shape[-2:] != EMBEDDING_GRID:
                middle = self.backbone.middle(F.adaptive_avg_pool2d(g, EMBEDDING_GRID))
            embeddings = self.clip.pool(middle)
        terms["scene"] = alignment.scene_loss(embeddings, self.prompts[d])
        if self.settings.pixel and len(crop.present):
            pixels, t = g.flatten(2).mT, self.class_texts[d][:, crop.present]
            terms["pixel"] = alignment.pixel_loss(pixels, crop.pixel_classes, self.projectors(d), t)
        return terms

    def prototype_terms(
        self, crop: SourceCrop, mu: Tensor, sigma: Tensor, groups: list[slice]
    ) -> Terms:
        """The region and consistency losses of one crop, which tie all its domains together."""
        means = [checkpoint(crop.class_means, mu[d], sigma[d], use_reentrant=False) for d in groups]
        p = alignment.prototypes(torch.cat(means), self.projectors(slice(None)))
        t = self.class_texts[:, crop.present]
        return {
            "region": alignment.region_loss(p, t),
            "domain_consistency": alignment.domain_consistency_loss(p, t),
            "within_domain": alignment.within_domain_loss(p, t),
        }

    def backward(self, crops: list[SourceCrop], mu: Tensor, sigma: Tensor) -> Terms:
        """Add the total's gradient to the styles (domains, crops, C) and to the projectors.

        Returns each unweighted term and the total. The loss is a mean over crops and domains, so
        it is taken in parts that fit in memory, which the processes share.
        """
        world, groups = (
            self.runtime.world,
            domain_groups(len(mu), crops[0].labels.numel(), self.runtime),
        )
        labelled = max(1, sum(crop.labelled for crop in crops)) / len(crops)
        sums = {name: mu.new_zeros(()) for name in ("scene", *LABEL_LOSSES, "total")}

        def add(terms: Terms, share: float) -> None:
            total = torch.stack([getattr(self.settings, k) * v for k, v in terms.items()]).sum()
            (share * total).backward()
            for name, term in (terms | {"total": total}).items():
                sums[name] += share * term.detach()

        for n, d in world.shard(list(product(range(len(crops)), groups))):
            terms = self.image_terms(crops[n], mu[:, n], sigma[:, n], d, labelled)
            add(terms, len(mu[d]) / len(mu) / len(crops))
        for n in world.shard(range(len(crops))):
            if uses_class_texts(self.settings) and len(crops[n].present):
                add(self.prototype_terms(crops[n], mu[:, n], sigma[:, n], groups), 1 / len(crops))
        world.all_reduce_gradients([mu, sigma, *self.projectors.parameters()])
        return dict(zip(sums, world.all_reduce(torch.stack(list(sums.values()))), strict=True))


def uses_class_texts(settings: SimulateSettings) -> bool:
    return any(getattr(settings, name) for name in _TEXT_LOSSES)


def optimise(
    objective: Objective, batch: Batch, divisor: int = PAPER_CROPS * PAPER_DOMAINS
) -> Iterator[tuple[Terms, Tensor]]:
    """After each step, the losses before it and the styles as (domains, crops, 2, C).

    `divisor` is the number of styles that the loss is averaged over in the method's paper.
    """
    settings, backbone, domains = objective.settings, objective.backbone, len(objective.prompts)
    with torch.no_grad(), objective.runtime.autocast():
        low = backbone.low_level(backbone.normalised(batch.images))
    crops = [SourceCrop(f[None], labels) for f, labels in zip(low, batch.labels, strict=True)]
    mu, sigma = (own.repeat(domains, 1, 1).requires_grad_() for own in statistics(low))
    groups = [
        {"params": [mu, sigma], "lr": settings.lr},
        {"params": list(objective.projectors.parameters()), "lr": settings.projector_lr},
    ]
    optimizer = make_optimizer(settings.optimizer, groups, WEIGHT_DECAY, BETAS)
    # The loss is a mean, so these keep each gradient at the size it has in the paper's batches.
    scales = (len(crops) * domains / divisor, domains / PAPER_DOMAINS)
    for _ in range(settings.steps):
        optimizer.zero_grad()
        losses = objective.backward(crops, mu, sigma)
        for group, scale in zip(optimizer.param_groups, scales, strict=True):
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.grad *= scale
        optimizer.step()
        with torch.no_grad():
            sigma.clamp_(min=0)
        yield losses, torch.stack([mu.detach(), sigma.detach()], 2)


def _class_texts(job: Stage1, images: int, like: Tensor) -> Tensor:
    """(prompts, classes, E). Only the classes that the crops show have their phrases encoded."""
    texts, crops = like.new_zeros(len(like), len(job.classes), like.shape[1]), job.style_crops()
    if uses_class_texts(job.settings.simulate):
        batches = crops.batches(range(images), job.settings.simulate.batch_size, like.device)
        used = sorted({label for x in batches for label in x.labels.unique().tolist()} - {IGNORE})
        phrases = [class_phrase(job.classes[c].text, p.text) for p in job.prompts for c in used]
        texts[:, used] = job.clip.texts(phrases).unflatten(0, (len(like), -1))
    return texts


def fit_styles(
    job: Stage1, segmenter: Segmenter, images: int, divisor: int = PAPER_CROPS * PAPER_DOMAINS
) -> dict[str, Tensor]:
    assert isinstance(segmenter, EncoderDecoder)
    backbone, head = job.runtime.place(segmenter).backbone, segmenter.head
    assert isinstance(backbone, ClipResNet)
    prompts = job.clip.texts([prompt.text for prompt in job.prompts])
    with seeded(job.seed, "projectors"):
        projectors = Projectors(len(prompts), 4 * backbone.width, prompts.shape[1])
    objective = Objective(
        backbone,
        head.eval().requires_grad_(False),
        job.clip,
        projectors.to(prompts.device),
        prompts,
        _class_texts(job, images, prompts),
        job.settings.simulate,
        job.runtime,
    )

    def fit(batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
        return ((losses["total"], styles) for losses, styles in optimise(objective, batch, divisor))

    styles = fit_batches(job, "styles", job.style_crops(), images, fit, "simulate.lr", projectors)
    return {"styles.mu": styles[:, :, 0], "styles.sigma": styles[:, :, 1], "prompts": prompts.cpu()}
