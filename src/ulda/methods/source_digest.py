"""A digest of a user's code, so that editing it invalidates the results that it computed."""

import ast
import inspect
import json
import marshal
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType

from torch import nn

from ulda.io.files import is_file
from ulda.io.hashing import hash_files, hash_value


def _find_source_file(module_name: str) -> Path | None:
    origin = getattr(sys.modules.get(module_name), "__file__", None)
    if origin is None:
        with suppress(ImportError, ValueError, AttributeError):
            origin = getattr(find_spec(module_name), "origin", None)
    return Path(origin) if origin and origin.endswith(".py") and is_file(origin) else None


def _list_imports(path: Path, module_name: str) -> Iterator[str]:
    package = module_name if path.name == "__init__.py" else module_name.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def _is_library(package_name: str) -> bool:
    if package_name == "ulda" or package_name in sys.stdlib_module_names:
        return True
    directories = [
        sysconfig.get_path("purelib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    ]
    path = _find_source_file(package_name)
    return path is not None and any(map(path.is_relative_to, directories))


@cache  # by class object, so that it describes the code that is loaded and not a later edit
def _hash_class(owner: type) -> str:
    own_package = owner.__module__.partition(".")[0]
    pending, files = [base.__module__ for base in owner.__mro__], dict[str, Path | None]()
    while pending:
        package = (name := pending.pop()).partition(".")[0]
        if name in files or (package != own_package and _is_library(package)):
            continue
        files[name] = path = _find_source_file(name)
        pending += _list_imports(path, name) if path else ()
    bytecode = []
    if files.get(owner.__module__) is None:  # a notebook or an interactive session
        namespace = vars(sys.modules.get(owner.__module__, owner))
        for value in (owner, *namespace.values()):
            if getattr(value, "__module__", None) == owner.__module__:
                members = vars(value).values() if inspect.isclass(value) else [value]
                bytecode += [
                    marshal.dumps(f.__code__).hex() for f in members if inspect.isfunction(f)
                ]
    return hash_value(
        [owner.__qualname__, sorted(hash_files(filter(None, files.values()))), bytecode]
    )


def hash_implementation(instance: object) -> str:
    """Digest its attributes, its class's file, and the user's modules that this file imports."""

    def serialize(value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else repr(value)

    attributes = {**vars(type(instance)), **vars(instance)}
    state = {
        name: value
        for name, value in attributes.items()
        if name in vars(instance) or (isinstance(value, int | float) and name[:2] != "__")
    }
    owner: type = type(instance)
    return hash_value([_hash_class(owner), json.dumps(state, default=serialize)])


def _describe_value(value: object) -> object:
    """Constants and functions, without addresses or line numbers. Any other value is None."""
    if inspect.isfunction(value):
        return _describe_value((value.__code__, value.__defaults__))
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, _describe_value(value.co_consts)]
    if isinstance(value, tuple | list):
        return list(map(_describe_value, value))
    return value if isinstance(value, int | float | str) else None


def hash_network_code(network: nn.Module) -> str:
    """Digest each submodule's class and public attributes, and the methods of the user's classes.

    The rest of their files is excluded, since it is often the script that calls ulda.
    """
    modules = dict(network.named_modules())
    attributes = {
        f"{path}:{type(module).__qualname__}:{name}": _describe_value(value)
        for path, module in modules.items()
        for name, value in vars(module).items()
        if not name.startswith("_")
    }
    methods = {
        f"{owner.__qualname__}.{name}": _describe_value(value)
        for owner in dict.fromkeys(c for module in modules.values() for c in type(module).__mro__)
        if owner.__module__.partition(".")[0] not in ("torch", "builtins")
        for name, value in vars(owner).items()
        if inspect.isfunction(value)
    }
    return hash_value([attributes, methods])
