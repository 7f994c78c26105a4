"""Changes to the host process that last only as long as a `with` block."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def quiet_loggers(*names: str) -> Iterator[None]:
    with ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


@contextmanager
def restoring_environment() -> Iterator[None]:
    """Remove the variables that the block adds."""
    before = set(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before:
            del os.environ[name]
