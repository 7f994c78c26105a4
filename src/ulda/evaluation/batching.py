"""Grouping a domain's frames into batches of one size, decoded in threads ahead of the network."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import batched, chain

from ulda.evaluation.domains import Domain
from ulda.inference.model import Model
from ulda.runtime.devices import Runtime
from ulda.runtime.prefetch import THREADS, prefetched

MAX_BATCH_SIZE = 16
MAX_BATCH_PIXELS = 2**23
"""Four frames of 2048x1024, at the largest size at which a model sees them."""
MAX_PREFETCH_PIXELS = 2**27


def is_batching_faster(runtime: Runtime) -> bool:
    """On a CPU, a batch's activations overflow the cache, and threads compete with the network."""
    return runtime.device.type != "cpu"


def load_batches[T](
    load: Callable[[Sequence[int]], list[T]],
    models: Sequence[Model],
    domain: Domain,
    indices: Sequence[int],
    runtime: Runtime,
) -> Iterator[T]:
    """The items that `load` returns for groups of `indices` whose frames have equal size."""
    groups: list[Sequence[int]] = [[index] for index in indices]
    prefetch_count = 2
    if is_batching_faster(runtime):
        indices_by_size = defaultdict(list)
        for index in indices:
            indices_by_size[domain.split.samples[index].header().size].append(index)
        groups, prefetch_count = [], THREADS
        for (width, height), size_indices in indices_by_size.items():
            pixel_count = max(_count_input_pixels(model, height, width) for model in models)
            batch_size = min(MAX_BATCH_SIZE, max(1, MAX_BATCH_PIXELS // pixel_count))
            groups += batched(size_indices, batch_size)
            prefetch_count = min(prefetch_count, max(2, MAX_PREFETCH_PIXELS // pixel_count))
    return chain.from_iterable(prefetched(load, groups, prefetch_count))


def _count_input_pixels(model: Model, height: int, width: int) -> int:
    """Of the frame or of its largest scale, whichever has more."""
    working_height, working_width = model.sizing.working_size(height, width)
    largest_view = working_height * working_width * max(model.sizing.scales) ** 2
    return max(height * width, int(largest_view))
