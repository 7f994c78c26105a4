"""Adapt a segmentation model to new conditions from sentences alone.

Each command is a function here. They load on first use, so that `import ulda` is instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ulda.api.adapt import adapt
    from ulda.api.bench import bench
    from ulda.api.check import check
    from ulda.api.demo import demo
    from ulda.api.distill import distill
    from ulda.api.eval import eval
    from ulda.api.export import export
    from ulda.api.import_model import import_checkpoint, wrap
    from ulda.api.load import load
    from ulda.api.load_transform import load_transform
    from ulda.api.predict import predict
    from ulda.api.preview import preview
    from ulda.api.render import render
    from ulda.api.select import select
    from ulda.api.simulate import simulate
    from ulda.api.stress import stress
    from ulda.api.train import train
    from ulda.errors import UldaError
    from ulda.studies.studying import study

__all__ = [
    "UldaError",
    "adapt",
    "bench",
    "check",
    "demo",
    "distill",
    "eval",
    "export",
    "import_checkpoint",
    "load",
    "load_transform",
    "predict",
    "preview",
    "render",
    "select",
    "simulate",
    "stress",
    "study",
    "train",
    "wrap",
]

_HOMES = {
    "UldaError": "errors",
    "adapt": "api.adapt",
    "bench": "api.bench",
    "check": "api.check",
    "demo": "api.demo",
    "distill": "api.distill",
    "eval": "api.eval",
    "export": "api.export",
    "import_checkpoint": "api.import_model",
    "load": "api.load",
    "load_transform": "api.load_transform",
    "predict": "api.predict",
    "preview": "api.preview",
    "render": "api.render",
    "select": "api.select",
    "simulate": "api.simulate",
    "stress": "api.stress",
    "study": "studies.studying",
    "train": "api.train",
    "wrap": "api.import_model",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'ulda' has no attribute {name!r}")
        found = getattr(importlib.import_module(f"ulda.{_HOMES[name]}"), name)
        if not isinstance(found, type):
            found = importlib.import_module("ulda.arguments").checked(found)
            found.__module__ = __name__  # where pickle will look for it
        return globals().setdefault(name, found)


def __dir__() -> list[str]:
    return __all__
