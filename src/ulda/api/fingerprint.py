"""The fingerprint of everything that decides a result. Work is reused only if it is unchanged."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from ulda.api.inputs import Inputs
from ulda.config.settings import flattened
from ulda.data.classes import Class
from ulda.io.hashing import hash_files, hash_value
from ulda.io.writing import json_text

Fingerprint = dict[str, Any]

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_PRESENTATION_PACKAGES = ("cli", "reports", "studies")
"""Their code decides no model, simulation, mask or score."""


@cache
def hash_package_code() -> str:
    paths = [
        path
        for path in sorted(_PACKAGE_DIRECTORY.rglob("*.py"))
        if path.relative_to(_PACKAGE_DIRECTORY).parts[0] not in _PRESENTATION_PACKAGES
    ]
    return hash_value(hash_files(paths))


def hash_classes(classes: Iterable[Class]) -> str:
    """For a result that stores the classes' texts and colours, which a data digest omits."""
    return hash_value([entry.model_dump(mode="json") for entry in classes])


def compute_fingerprint(inputs: Inputs, options: Mapping[str, Any]) -> Fingerprint:
    """Return `options`, a `NAME_digest` for each input, and the digest of ulda's own code."""
    digests = {f"{name}_digest": value.compute_digest() for name, value in inputs.items()}
    present = {key: digest for key, digest in digests.items() if digest}
    return json.loads(json_text({**options, **present, "code_digest": hash_package_code()}))


def list_differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Describe each key in which two fingerprints differ."""
    before, now = flattened(stored), flattened(current)
    # Each fingerprint has only the settings that its stages used.
    unshared = {key for key in now.keys() ^ before.keys() if key.startswith("settings.")}
    keys = [key for key in before | now if key not in unshared and before.get(key) != now.get(key)]
    return [
        f"the {key.removesuffix('_digest').replace('_', ' ')} has changed"
        if key.endswith("_digest")
        else f"{key.removeprefix('settings.')} was {before.get(key)!r} and is now {now.get(key)!r}"
        for key in keys
    ]
