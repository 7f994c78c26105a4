"""Where source, simulated, rectified and real target features lie in CLIP's space."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ulda.data.crops import Crops
from ulda.data.dataset import Split
from ulda.evaluation.domains import Domain
from ulda.runtime.seeding import keyed
from ulda.simulation.clip import IMAGE_SIDE, Clip
from ulda.simulation.pin import pin, rectified
from ulda.simulation.random_style import RandomStyle
from ulda.simulation.stored import Simulation
from ulda.simulation.styles import EMBEDDING_GRID

CROPS = 12


@torch.no_grad()
def embeddings(
    clip: Clip,
    simulation: Simulation,
    source: Split,
    targets: Sequence[tuple[int, Domain]],
    scale: float,
    source_text: str,
) -> dict[str, dict[str, Tensor]]:
    """For each pair of a prompt's number and its target, the embeddings of each kind."""

    def low_level(split: Split) -> Tensor:
        crops = Crops(split, keyed("map"), (IMAGE_SIDE, IMAGE_SIDE), (scale, scale))
        [batch] = crops.batches(range(CROPS), CROPS, clip.device)
        return clip.tower.low_level(clip.tower.normalised(batch.images))

    def embed(f: Tensor) -> Tensor:
        return clip.pool(clip.tower.middle(F.adaptive_avg_pool2d(f, EMBEDDING_GRID))).cpu()

    f, rng_keys, conditions = low_level(source), torch.arange(CROPS, device=clip.device), {}
    plain, neutral = embed(f), clip.texts([source_text])
    for prompt, domain in targets:
        mu, sigma, text = RandomStyle(simulation, prompt).to(clip.device).sample_styles(rng_keys)
        g = pin(f, mu, sigma)
        learned = (simulation.tensors[f"rectifier.{name}"][prompt] for name in ("mu", "sigma"))
        conditions[domain.name] = {
            "source": plain,
            "simulated": embed(g),
            "rectified": embed(rectified(g, *(part.to(clip.device) for part in learned))),
            "real target": embed(low_level(domain.split)),
            # Texts lie far from all images, so this is the prompt's step from the source's text.
            "text": plain.mean(0) + (text[:1] - neutral).cpu(),
        }
    return conditions
