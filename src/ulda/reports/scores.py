"""The report of `eval` on labelled frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ulda.evaluation.scoring import Score, Scored, comparisons
from ulda.reports.page import Strip, page, ranked_frames, scored_strip

FRAMES_SHOWN = 2
MOST_MATRIX_CLASSES = 30


def _class_rows(result: Scored) -> list[dict[str, Any]]:
    """Worst first: by the change from the first model to the last, or by IoU for one model."""
    first, last = result.scores[0], result.scores[-1]
    changes = last.change_from(first).iou
    ranks = last.iou if last is first else {k: v and v.value for k, v in changes.items()}
    classes = sorted(
        result.domain.dataset.classes, key=lambda c: (ranks[c.name] is None, ranks[c.name] or 0)
    )
    return [{"cls": c, "change": changes[c.name]} for c in classes]


def _matrix(score: Score) -> dict[str, Any]:
    counts, names = score.confusion, list(score.iou)
    errors = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
    kept = np.sort(np.argsort(-errors, kind="stable")[:MOST_MATRIX_CLASSES])
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    return {
        "model": score.model,
        "names": [names[index] for index in kept],
        "shares": shares[np.ix_(kept, kept)].tolist(),
        "cut": len(kept) < len(names),
    }


def _strips(result: Scored) -> list[Strip]:
    ranked = ranked_frames(result)
    kinds = dict.fromkeys(ranked[:FRAMES_SHOWN], "Worst")
    kinds |= dict.fromkeys(ranked[len(kinds) :][-FRAMES_SHOWN:], "Best")
    return [scored_strip(result, index, kind) for index, kind in kinds.items()]


def scores_page(
    results: Sequence[Scored], provenance: dict[str, Any], verdict: Sequence[str] = ()
) -> str:
    sections = [
        {
            "scores": result.scores,
            "changes": comparisons(result.scores),
            "classes": _class_rows(result),
            "matrices": [*map(_matrix, result.scores)],
            "strips": _strips(result),
        }
        for result in results
    ]
    scores = [score for result in results for score in result.scores]
    return page("scores.html", provenance, sections=sections, scores=scores, verdict=verdict)
