"""Finding the images that two splits share, by their pixels, without decoding them all."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from ulda.data.samples import Sample
from ulda.errors import UldaError
from ulda.io.images import first_pixels, pixel_digest
from ulda.runtime.prefetch import prefetched

_RUN = 64
"""Samples that a thread takes at once: a glance at one costs less than handing it over."""


def _glance(sample: Sample) -> Hashable:
    return first_pixels(sample.image, sample.part.bit_depth, sample.embedded())


def _digest(sample: Sample) -> Hashable:
    return pixel_digest(sample.read_image())


def _marked(
    samples: Sequence[Sample], mark: Callable[[Sample], Hashable]
) -> Iterable[tuple[Hashable, Sample]]:
    def marks(start: int) -> Iterator[tuple[Hashable, Sample]]:
        for sample in samples[start : start + _RUN]:
            with suppress(UldaError):  # an unreadable image is reported by whatever needs it
                yield mark(sample), sample

    starts = range(0, len(samples), _RUN)
    return chain.from_iterable(prefetched(lambda start: list(marks(start)), starts))


def _alike(
    many: Sequence[Sample], few: Sequence[Sample], mark: Callable[[Sample], Hashable]
) -> Iterable[tuple[list[Sample], list[Sample]]]:
    """The samples of each side that have one mark, for every mark that both sides have."""
    among_few, among_many = defaultdict(list), defaultdict(list)
    for key, sample in _marked(few, mark):
        among_few[key].append(sample)
    for key, sample in _marked(many, mark):
        if key in among_few:
            among_many[key].append(sample)
    return [(found, among_few[key]) for key, found in among_many.items()]


def copies(trained: Sequence[Sample], held_out: Sequence[Sample]) -> list[tuple[Sample, Sample]]:
    """Each held-out sample whose pixels are a training image's, after that image."""
    suspects = list(_alike(trained, held_out, _glance))
    many, few = ([sample for group in suspects for sample in group[side]] for side in (0, 1))
    return [(first, copy) for (first, *_), found in _alike(many, few, _digest) for copy in found]
