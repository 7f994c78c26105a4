"""The one error that users are meant to see, and helpers that word it."""

import difflib
import importlib
import re
import textwrap
from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError

_OUT_OF_MEMORY = re.compile(
    r"out.of.memory|(allocate|not enough) memory|MemoryError|bad.alloc|alloc(ation)?.failed"
    r"|memory of \d+ is smaller than requested",
    re.IGNORECASE,
)


class UldaError(Exception):
    """A problem that the user can fix. The message names the file, the value and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class BelowThreshold(UldaError):
    """A score is under `fail_under`. The files have been written, and `scores` has every score."""

    def __init__(self, message: str, scores: Iterable[Any] = ()) -> None:
        super().__init__(message)
        self.scores = list(scores)


def printable(text: str, backslash: str = "\\") -> str:
    """With each byte of a file name that is not UTF-8 as an escape, so that it can be encoded."""

    def escape(match: re.Match[str]) -> str:
        code = ord(match[0])
        return backslash + (f"x{code - 0xDC00:02x}" if 0xDC80 <= code <= 0xDCFF else f"u{code:x}")

    return re.sub(r"[\ud800-\udfff]", escape, text)


def listed(items: Iterable[object], most: int = 12) -> str:
    words = [str(item) for item in items]
    more = f" and {len(words) - most} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more


def gist(error: BaseException) -> str:
    """The first paragraph of another library's message, on one line and in whole words."""
    text = str(error).strip().partition("\n\n")[0]
    short = textwrap.shorten(text, 300, placeholder=" ...", break_on_hyphens=False)
    return short or type(error).__name__


def is_out_of_memory(error: BaseException) -> bool:
    """By its message: PyTorch, ONNX Runtime and CUDA's libraries share no exception type."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def reraise_out_of_memory(error: BaseException) -> None:
    """For a handler that is about to blame a file or a network."""
    if is_out_of_memory(error):
        raise error


def nearest(word: str, choices: Iterable[str]) -> str:
    return next(iter(difflib.get_close_matches(word, list(choices), 1, cutoff=0)), "")


def unknown(kind: str, word: str, choices: Iterable[str]) -> UldaError:
    return UldaError(f"Unknown {kind} {word!r}. Choose from: {listed(choices, 20)}.")


def explained(error: "ValidationError") -> str:
    """Pydantic's complaints on one line: each key, its value and what was expected."""
    parts = []
    for problem in error.errors():
        key = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "missing":
            parts.append(f"add the key '{key}'")
        elif problem["type"] == "extra_forbidden":
            parts.append(f"'{key}' is not a known key; correct or remove it")
        elif problem["type"] == "value_error":
            parts.append(f"{key}: {problem['ctx']['error']}".lstrip(": "))
        else:
            parts.append(f"{key or 'the content'} is {problem['input']!r:.80}: {problem['msg']}")
    return "; ".join(parts[:8])


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UldaError(
            f"This needs the package {module}, which did not load ({error}). "
            f'In your copy of ulda, run: pip install ".[{extra}]"'
        ) from error
