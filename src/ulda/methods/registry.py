"""Methods by name: the built-in ones, entry points, and those that the user passes.

Only `resolve_method` imports code by path. Names that come from a file, such as a study or a stored
simulation, go through `find_method`, which does not.
"""

import hashlib
import importlib
import re
import sys
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import create_model

from ulda.config.settings import Section, Settings
from ulda.errors import UldaError, gist, listed
from ulda.io.files import as_path, reading
from ulda.methods.base import Method
from ulda.methods.clipstyler import ClipStyler
from ulda.methods.finetune import Finetune
from ulda.methods.noise import Noise
from ulda.methods.poda import Poda
from ulda.methods.sm_ppm import SmPpm
from ulda.methods.source_digest import hash_implementation
from ulda.methods.ulda import Ulda
from ulda.methods.ulda_plus import UldaPlus

MethodLike = str | Method
"""A name, MODULE:CLASS, PATH.py:CLASS or an instance."""

ENTRY_POINT_GROUP = "ulda.methods"
UNADAPTED = "source"
"""The `method` of a model that was not adapted."""
METHODS = {
    method.name: method
    for method in (UldaPlus(), Ulda(), Poda(), ClipStyler(), SmPpm(), Finetune(), Noise())
}
_RESERVED_NAMES = {*METHODS, UNADAPTED, "imported", "distilled"}
_BUILTIN_SECTIONS = tuple(dict.fromkeys(s for method in METHODS.values() for s in method.sections))

_external_methods: dict[str, Method] = {}
_digests: dict[str, str] = {}


@cache
def build_settings_class(sections: tuple[type[Section], ...] = ()) -> type[Settings]:
    """Return the shared settings, with the built-in methods' sections and `sections`."""
    fields: dict[str, Any] = {s.key: (s, s()) for s in (*_BUILTIN_SECTIONS, *sections)}
    return create_model("Settings", __base__=Settings, **fields)


def create_settings() -> Settings:
    """Return the defaults, with the sections of every method that is registered so far."""
    sections = tuple(s for method in _external_methods.values() for s in method.sections)
    return build_settings_class(sections)()


def get_method_digest(method: Method) -> str | None:
    """Return the digest of its code and attributes. None if built in: ulda's own digest has it."""
    return _digests.get(method.name)


def _validate_sections(method: Method) -> None:
    others = (other for name, other in _external_methods.items() if name != method.name)
    taken = {s.key: s for s in (*_BUILTIN_SECTIONS, *(s for m in others for s in m.sections))}
    for section in (s for s in method.sections if s not in _BUILTIN_SECTIONS):
        key, stages = getattr(section, "key", ""), getattr(section, "stages", None)
        if not key.isidentifier() or stages is None or not set(stages) <= {"simulate", "adapt"}:
            problem = 'needs a key, as in key = "mine", and stages among ("simulate", "adapt")'
        elif hasattr(Settings, key) or key in Settings.model_fields:
            problem = f"has the key '{key}', which is reserved. Choose another"
        elif taken.setdefault(key, section).__qualname__ != section.__qualname__:
            problem = f"has the key '{key}', as {taken[key].__name__} does. Choose another"
        elif required := [name for name, f in section.model_fields.items() if f.is_required()]:
            problem = f"needs a default for {listed(required)}"
        else:
            continue
        raise UldaError(f"The section {section.__name__} of the method {method.name} {problem}.")


def register_method(method: Method) -> Method:
    """Make `method` known by its name, in place of an earlier one of that name."""
    class_name, name = type(method).__name__, getattr(method, "name", None)
    if type(METHODS.get(str(name))) is type(method) and not vars(method):
        return METHODS[method.name]
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name) or name in _RESERVED_NAMES:
        raise UldaError(
            f"The method {class_name} has the name {name!r}. Give it one of its own, of letters, "
            'digits and hyphens, as in name = "my-method".'
        )
    if method.simulates and type(method).simulate is Method.simulate:
        raise UldaError(f"The method {class_name} has no simulate(). Add it, or simulates = False.")
    _validate_sections(method)
    _external_methods[name], _digests[name] = method, hash_implementation(method)
    return method


def find_method(name: str) -> Method:
    """Return a built-in or registered method, or the entry point of that name."""
    if method := METHODS.get(name) or _external_methods.get(name):
        return method
    entry_points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    if name not in entry_points.names:
        raise UldaError(
            f"Unknown method {name!r}. Choose from: "
            f"{listed([*METHODS, *_external_methods, *sorted(entry_points.names)], 20)}. "
            "For your own, pass --method PATH.py:CLASS; files refer to it by its name."
        )
    method = _load_method(entry_points[name].value)
    if getattr(method, "name", None) != name:
        raise UldaError(
            f"The entry point '{name}' loads a method of another name. Make them equal."
        )
    return register_method(method)


def resolve_method(method: MethodLike) -> Method:
    """Return the method that the user passed. Call this before parsing their settings."""
    if isinstance(method, Method):
        return register_method(method)
    return register_method(_load_method(method)) if ":" in method else find_method(method)


def _load_method(reference: str) -> Method:
    location, _, class_name = reference.rpartition(":")
    try:
        module = _run_file(as_path(location)) if location.endswith(".py") else _import(location)
        method_class = getattr(module, class_name, None)
        if not (isinstance(method_class, type) and issubclass(method_class, Method)):
            raise UldaError(
                f"{location} has no subclass of ulda.methods.Method named '{class_name}'. "
                "Check the name after the colon."
            )
        return method_class()
    except UldaError:
        raise
    except Exception as error:  # the user's code may raise anything
        raise UldaError(
            f"The method {reference} did not load ({type(error).__name__}: {gist(error)}). "
            "Correct it, or give its file as PATH.py:CLASS."
        ) from error


def _extend_import_path(directory: Path) -> None:
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
    importlib.invalidate_caches()


def _import(module_name: str) -> ModuleType:
    _extend_import_path(Path.cwd())
    return importlib.import_module(module_name)


def _run_file(path: Path) -> ModuleType:
    """Run the file's current source. As for a script, its directory's modules can be imported."""
    with reading(path):
        source, path = path.read_bytes(), path.resolve()
    _extend_import_path(path.parent)
    name = f"ulda_method_{hashlib.sha256(bytes(path)).hexdigest()[:16]}"
    sys.modules[name] = module = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(source, path, "exec"), vars(module))
    return module
