"""Keeping file work off the thread that runs the network."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

THREADS = min(os.cpu_count() or 1, 16)


def prefetched[T, R](
    work: Callable[[T], R], items: Iterable[T], ahead: int = THREADS
) -> Generator[R, None, None]:
    """`map` in threads, in order, holding at most `ahead` results that nobody has taken."""
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(min(ahead, THREADS)) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def mapped[T, R](work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map` in so many threads. One is the caller's own."""
    return map(work, items) if threads == 1 else prefetched(work, items, threads)
