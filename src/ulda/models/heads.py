"""Choosing among a model's heads."""

from collections.abc import Collection

from ulda.errors import UldaError, listed


def choose_head(heads: Collection[str], head: str | None, model: object) -> str:
    if head is None and len(heads) == 1:
        return next(iter(heads))
    if head is None or head not in heads:
        problem = "has a head for each prompt" if head is None else f"has no head '{head}'"
        raise UldaError(
            f"{model} {problem}. Choose with --head from: {listed(map(repr, heads), 30)}."
        )
    return head
