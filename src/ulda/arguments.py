"""Checking a public function's arguments against its type hints."""

import functools
import inspect
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, get_args, get_origin

import numpy as np

from ulda.errors import UldaError, nearest

_WORDS = {
    str: "a string",
    os.PathLike: "a path",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    types.NoneType: "None",
    Any: "any value",
}


def checked[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Make a wrong type, or an unknown or missing argument, an `UldaError` that names it.

    An iterator is passed on as a list, and everything else as it came.
    """
    signature, name = inspect.signature(function), function.__name__

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> T:
        hints = _hints(function)
        if stray := next((key for key in options if key not in hints), None):
            raise UldaError(
                f"{name}() has no argument '{stray}'. Did you mean '{nearest(stray, hints)}'?"
            )
        args, options = tuple(map(_kept, args)), {k: _kept(v) for k, v in options.items()}
        try:
            given = signature.bind(*args, **options).arguments | options
        except TypeError as error:
            raise UldaError(f"{name}(): {error}. See help({name}) for its arguments.") from None
        for key, value in given.items():
            if key in hints and not _fits(value, hints[key]):
                raise UldaError(
                    f"{name}() got {key}={reprlib.repr(value)}, of type {type(value).__name__}. "
                    f"Pass {_words(hints[key])}."
                )
        return function(*args, **options)

    return call


def _kept(value: object) -> object:
    return list(value) if isinstance(value, Iterator) else value


def _hints(function: Callable[..., object]) -> dict[str, Any]:
    """By argument, with each key of `**options: Unpack[...]` as one."""
    hints: dict[str, Any] = {}
    for key, hint in typing.get_type_hints(function).items():
        if get_origin(hint) is typing.Unpack:
            hints |= typing.get_type_hints(get_args(hint)[0])
        elif key != "return":
            hints[key] = hint
    return hints


def _fits(value: Any, hint: Any) -> bool:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind is Any:
        return True
    if kind in (typing.Union, types.UnionType):
        return any(_fits(value, part) for part in parts)
    if kind is typing.Literal:
        return value in parts
    if isinstance(value, bool | np.bool_):
        return kind is bool
    if kind in (int, float):
        return isinstance(value, numbers.Integral if kind is int else numbers.Real)
    if parts and issubclass(kind, Mapping):
        return isinstance(value, Mapping) and all(
            _fits(key, parts[0]) and _fits(item, parts[1]) for key, item in value.items()
        )
    if _is_list(hint):
        many = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
        return many and all(_fits(item, parts[0]) for item in value)
    return isinstance(value, kind)


def _is_list(hint: Any) -> bool:
    kind = get_origin(hint)
    return kind not in (None, np.ndarray) and issubclass(kind, Iterable)


def _words(hint: Any) -> str:
    kind, parts = get_origin(hint) or hint, get_args(hint)
    if kind in (typing.Union, types.UnionType):
        return " or ".join(map(_words, parts))
    if kind is typing.Literal:
        return " or ".join(map(repr, parts))
    if parts and issubclass(kind, Mapping):
        return f"a dict from {_words(parts[0])} to {_words(parts[1])}"
    if _is_list(hint):
        return f"a list (each item {_words(parts[0])})"
    return _WORDS.get(kind) or f"an instance of {kind.__name__}"
