"""Training a head on features that are cached from earlier steps.

With a frozen backbone that costs far more than its head, most of a step's time goes on features.
`reuse` steps then share the cost of one batch. Which crops a step gets depends only on the seed
and the step, so a resumed run recomputes the cached features and continues exactly.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import torch
from torch import Tensor

from ulda.config.settings import LoopSettings
from ulda.data.batch import Batch
from ulda.models.segmenter import Features
from ulda.runtime.distributed import World
from ulda.runtime.seeding import keyed

MAX_CACHED_PIXELS = 2**25
"""Features are cached for this many pixels of crops: 1.2 GB with DINOv2-B."""


def reuse_features(
    load_batches: Callable[[range], Iterator[Batch]],
    compute_features: Callable[[Batch], Features],
    loop: LoopSettings,
    crop_size: tuple[int, int],
    first_step: int,
    seed: int,
    world: World,
) -> Iterator[Batch]:
    """Batches that hold labels and features, and no images."""
    batch_count = -(-loop.steps // loop.reuse)
    batch_pixels = loop.batch_size * crop_size[0] * crop_size[1]
    capacity = min(batch_count, max(1, MAX_CACHED_PIXELS // batch_pixels))

    def count_loaded(step_count: int) -> int:
        """The batches that so many steps load: the cache is filled first, then renewed evenly."""
        renewing_steps, renewals = max(0, step_count - capacity), batch_count - capacity
        return min(step_count, capacity) + renewing_steps * renewals // max(
            1, loop.steps - capacity
        )

    loaded_count = max(0, count_loaded(first_step) - capacity)
    batches = load_batches(range(loaded_count, batch_count))
    cache: dict[int, tuple[Tensor, ...]] = {}
    for step in range(first_step, loop.steps):
        for batch in islice(batches, count_loaded(step + 1) - loaded_count):
            cache.pop(loaded_count - capacity, None)
            maps = (x.half() for x in compute_features(batch))
            cache[loaded_count] = (batch.labels.byte(), batch.rng_keys.clone(), *maps)
            loaded_count += 1
        is_new = loaded_count > count_loaded(step)
        entries = [
            cache[loaded_count - 1 - (0 if is_new else keyed(seed, step, row) % len(cache))]
            for row in world.shard(range(loop.batch_size))
        ]
        labels, rng_keys, *halves = (
            torch.cat([x[row : row + 1] for row, x in enumerate(column)])
            for column in zip(*entries, strict=True)
        )
        features = tuple(x.to(torch.float32, memory_format=torch.channels_last) for x in halves)
        yield Batch(features[0][:, :0], labels.long(), rng_keys, features=features)
