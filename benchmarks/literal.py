"""The paper's equations written out with no speed-up, on open_clip's own image tower.

This is the baseline of the speed benchmark and the oracle of the tests: eager float32, with loops
over crops and domains, and texts encoded once. It reads the weights of ulda's modules and none of
their code.
"""

import copy

import torch
import torch.nn.functional as F
from torch import nn

MEAN, STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
WEIGHTS = {
    "scene": 1,
    "region": 1,
    "pixel": 0.5,
    "within_domain": 0,
    "domain_consistency": 20,
    "segmentation": 1,
}


def resize(x, size):
    return F.interpolate(x, size, mode="bilinear", align_corners=False)


def mean_std(f):
    flat = f.flatten(2)
    return flat.mean(2)[..., None, None], (flat.var(2) + 1e-5).sqrt()[..., None, None]


def pin(f, mu, sigma):
    mean, std = mean_std(f)
    return ((f - mean) / std * sigma[..., None, None] + mu[..., None, None]).relu()


def rectify(rectifier, g, text):
    mean, std = mean_std(g)
    mu, sigma, beta = (
        x[..., None, None]
        for x in (rectifier.to_mu(text), rectifier.to_sigma(text).clamp(min=0), rectifier.beta)
    )
    return g + beta * (sigma * (g - mean) / std + mu)


def deeplab(head, low, top):
    def block(b, x):
        padding = b.dilation * (b.conv.kernel_size[0] // 2)
        return b.norm(F.conv2d(x, b.conv.weight.contiguous(), None, 1, padding, b.dilation)).relu_()

    pooled = resize(block(head.pooled, F.adaptive_avg_pool2d(top, 1)), top.shape[-2:])
    branches = [block(head.local, top), *(block(b, top) for b in head.dilated), pooled]
    context = resize(head.dropout(block(head.merge, torch.cat(branches, 1))), low.shape[-2:])
    return head.classify(block(head.decoder, torch.cat([block(head.low_level, low), context], 1)))


class Network:
    def __init__(self, visual, head):
        self.visual, self.head = visual, head
        self.dense = dense = copy.deepcopy(visual.layer4)
        dense[0].avgpool = dense[0].downsample[0] = nn.Identity()
        dense[2].conv2.dilation = dense[2].conv2.padding = (2, 2)

    def low_level(self, images):
        mean, std = (images.new_tensor(values)[:, None, None] for values in (MEAN, STD))
        return self.visual.layer1(self.visual.stem((images.contiguous() - mean) / std))

    def logits(self, g, size):
        top = self.dense(self.visual.layer3(self.visual.layer2(g)))
        return resize(deeplab(self.head, g, top), size)

    def embedding(self, g):
        v = self.visual
        return v.attnpool(v.layer4(v.layer3(v.layer2(F.adaptive_avg_pool2d(g, 56)))))

    def stage1_losses(self, projectors, f, labels, mu, sigma, prompts, class_texts):
        """Each term and the total, for styles of shape (domains, crops, channels)."""
        grid = F.interpolate(labels[:, None].float(), f.shape[-2:], mode="nearest")[:, 0].long()
        terms = {name: [] for name in WEIGHTS}
        all_prototypes = [[] for _ in f]
        for d in range(len(mu)):
            g = pin(f, mu[d], sigma[d])
            cosines = F.cosine_similarity(self.embedding(g), prompts[d, None])
            terms["scene"].append((1 - cosines).mean())
            logits = self.logits(g, labels.shape[-2:])
            terms["segmentation"].append(F.cross_entropy(logits, labels, ignore_index=255))
            for n, crop in enumerate(grid):
                present = crop[crop != 255].unique()
                t = class_texts[d, present]
                z = projectors.second[d](projectors.first[d](g[n].permute(1, 2, 0)))
                p = F.normalize(torch.stack([z[crop == c].mean(0) for c in present]), dim=-1)
                own = torch.arange(len(present), device=f.device)
                terms["region"].append(F.cross_entropy(10 * p @ t.T, own))
                truth = torch.searchsorted(present, crop[crop != 255])
                terms["pixel"].append(
                    F.cross_entropy(10 * F.normalize(z[crop != 255], dim=-1) @ t.T, truth)
                )
                terms["within_domain"].append(F.mse_loss(p @ p.T, t @ t.T))
                all_prototypes[n].append((p, t))
        for pairs in all_prototypes:
            p, t = map(torch.cat, zip(*pairs, strict=True))
            terms["domain_consistency"].append(F.mse_loss(p @ p.T, t @ t.T))
        losses = {name: torch.stack(values).mean() for name, values in terms.items()}
        return losses | {"total": sum(WEIGHTS[name] * losses[name] for name in WEIGHTS)}
