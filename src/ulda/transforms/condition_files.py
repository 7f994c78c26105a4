"""Conditions as YAML files of parameter ranges: the built-in ones, and a user's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ulda.errors import UldaError, listed, nearest
from ulda.io.files import PathLike, as_path, is_file, read_yaml
from ulda.runtime.random_values import sample_uniform
from ulda.runtime.seeding import keyed
from ulda.transforms.renderer.parameters import PARAMETERS

_DEFAULT_WEIGHTS = {
    "night": 0.36,
    "dusk": 0.07,
    "fog": 0.14,
    "rain": 0.12,
    "snow": 0.14,
    "sandstorm": 0.07,
    "fire": 0.03,
    "glare": 0.04,
    "dirty-lens": 0.03,
}
"""Where all are used together: most for what is both common and hard."""
BUILTIN_CONDITIONS: tuple[str, ...] = tuple(_DEFAULT_WEIGHTS)
_BUILTIN_DIRECTORY = Path(__file__).with_name("builtin_conditions")
_FILE_KEYS = ("description", "parameters")
_RANGE_KEYS = ("range", "probability", "group")


class ParameterRange(NamedTuple):
    """A uniform distribution from `start` to `end`, used with `probability`; otherwise 0."""

    start: float
    end: float
    probability: float = 1
    group: str | None = None
    """The parameters of one group share their random values, and so vary together."""


@dataclass(frozen=True)
class Condition:
    name: str
    description: str
    """A sentence such as "driving at night"."""
    ranges: dict[str, ParameterRange]

    def sample_parameters(self, count: int, seed: int) -> Tensor:
        """Parameter vectors of shape (count, P)."""
        rng_keys = torch.tensor([keyed(seed, "condition", index) for index in range(count)])
        vectors = torch.zeros(count, len(PARAMETERS))
        for index, name in enumerate(PARAMETERS):
            if name in self.ranges:
                start, end, probability, group = self.ranges[name]
                stream = f"group {group}" if group else name
                enabled, fraction = sample_uniform(rng_keys, stream, (2,)).T
                vectors[:, index] = (enabled < probability) * (start + (end - start) * fraction)
        return vectors


def get_default_weights(names: Sequence[str]) -> tuple[float, ...]:
    """Empty, unless `names` are exactly the built-in conditions."""
    is_default = sorted(names) == sorted(BUILTIN_CONDITIONS)
    return tuple(_DEFAULT_WEIGHTS[name] for name in names) if is_default else ()


def load_condition(name_or_path: PathLike) -> Condition:
    """A built-in condition by its name, or the condition in a YAML file, named by its stem."""
    if name_or_path in BUILTIN_CONDITIONS:
        path = _BUILTIN_DIRECTORY / f"{name_or_path}.yaml"
    elif not is_file(path := as_path(name_or_path)):
        raise UldaError(
            f"The condition '{name_or_path}' is neither built in nor a file. Choose from "
            f"{listed(BUILTIN_CONDITIONS)}, or give the path of a YAML file of parameter ranges."
        )
    content = read_yaml(path)
    _check_keys(content, _FILE_KEYS, f"{path}")
    description, entries = content.get("description", path.stem), content.get("parameters")
    if not isinstance(description, str) or not description.strip():
        raise UldaError(f"{path}: 'description' is {description!r}. Give one sentence.")
    if not isinstance(entries, dict) or not entries:
        raise UldaError(
            f"{path} has no parameter ranges. Under 'parameters:', add lines such as "
            "'haze: [0.3, 0.8]'."
        )
    _check_keys(entries, tuple(PARAMETERS), f"{path}: 'parameters'")
    ranges = {name: _parse_range(name, entry, path) for name, entry in entries.items()}
    return Condition(path.stem, description.strip(), ranges)


def _check_keys(mapping: dict[str, Any], valid_keys: tuple[str, ...], location: str) -> None:
    for key in mapping:
        if key not in valid_keys:
            raise UldaError(
                f"{location} has the unknown key '{key}'. "
                f"Did you mean '{nearest(key, valid_keys)}'? "
                f"Valid keys: {listed(valid_keys, len(valid_keys))}."
            )


def _parse_range(name: str, entry: Any, path: Path) -> ParameterRange:
    location = f"{path}: '{name}'"
    fields = entry if isinstance(entry, dict) else {"range": entry}
    _check_keys(fields, _RANGE_KEYS, location)
    bounds, group = fields.get("range"), fields.get("group")
    bounds = [bounds, bounds] if isinstance(bounds, str) else bounds
    if not isinstance(bounds, list) or len(bounds) != 2:
        raise UldaError(f"{location} has the range {bounds!r}. Give a number, or [start, end].")
    if not isinstance(group, str | None):
        raise UldaError(f"{location} has the group {group!r}. Give one name.")
    min_value, max_value, _ = PARAMETERS[name]
    start, end = (_parse_number(bound, min_value, max_value, location) for bound in bounds)
    probability = _parse_number(fields.get("probability", 1), 0, 1, f"{location}: 'probability'")
    return ParameterRange(start, end, probability, group)


def _parse_number(raw_value: Any, min_value: float, max_value: float, location: str) -> float:
    try:
        if min_value <= (value := float(raw_value)) <= max_value:
            return value
    except (TypeError, ValueError):
        pass
    raise UldaError(
        f"{location} has the value {raw_value!r}. Give a number from {min_value} to {max_value}."
    )
