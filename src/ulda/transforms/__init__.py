"""`RandomCondition` for any training loop, and the batch transforms of ulda's own.

`RandomCondition` loads on first use, so that the batch transforms do not import torchvision.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ulda.simulation.transform import RandomCondition

__all__ = ["RandomCondition"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name != "RandomCondition":
            raise AttributeError(f"module 'ulda.transforms' has no attribute {name!r}")
        from ulda.simulation.transform import RandomCondition

        return RandomCondition
