"""The user's settings, from a config file and from single keys, as checked dotted keys."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import ValidationError

from ulda.config.settings import flattened
from ulda.errors import UldaError, explained, nearest
from ulda.io.files import PathLike, as_path, read_yaml
from ulda.methods.registry import create_settings

SHORTHANDS = {
    "crop": ("train.crop", "simulate.crop", "adapt.crop", "distill.crop"),
    "batch_size": ("train.batch_size", "adapt.batch_size", "distill.batch_size"),
    "tune": ("train.tune", "adapt.tune", "distill.tune"),
}


def checked_changes(layer: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """One layer as dotted keys. A stage's own key wins over a shorthand for all stages."""
    known, flat = [*create_settings().flat(), *SHORTHANDS], flattened(layer)
    for key in flat:
        if key not in known:
            same_end = "' or '".join(name for name in known if name.endswith(f".{key}"))
            closest = same_end or nearest(key, known)
            raise UldaError(f"Unknown setting '{key}' in {origin}. Did you mean '{closest}'?")
    changes = {name: flat[key] for key in SHORTHANDS if key in flat for name in SHORTHANDS[key]}
    changes |= {key: value for key, value in flat.items() if key not in SHORTHANDS}
    try:
        typed = create_settings().changed(changes).flat()
    except ValidationError as error:
        raise UldaError(f"Bad setting in {origin}: {explained(error)}.") from error
    return {key: typed[key] for key in changes}


def user_changes(
    config: PathLike | None, settings: Mapping[str, Any] | Iterable[str] | None
) -> dict[str, Any]:
    """What the config file says, overridden by a mapping or by KEY=VALUE strings."""
    changes = checked_changes(read_yaml(as_path(config)), str(config)) if config else {}
    if not isinstance(settings, Mapping):
        items = [settings] if isinstance(settings, str) else list(settings or ())
        if bare := [item for item in items if "=" not in item]:
            raise UldaError(f"--set {bare[0]} has no value. Write KEY=VALUE, as in crop=512.")
        pairs = (item.split("=", 1) for item in items)
        settings = {key.strip(): value.strip() for key, value in pairs}
    return changes | checked_changes(settings, "--set")
