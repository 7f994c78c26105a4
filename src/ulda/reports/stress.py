"""The report of `stress`."""

import math
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

from ulda.data.classes import Class
from ulda.evaluation.scoring import Score, comparisons
from ulda.evaluation.stress import GIVING_WAY, Collapse, Curve, StressScore, collapses
from ulda.reports.page import page, ranked_frames, scored_strip

FRAMES_SHOWN = 2


def _points(rising: Sequence[StressScore]) -> dict[float, Score]:
    return {0: rising[0].clean} | {score.severity: score for score in rising}


class _Cell(NamedTuple):
    """One model's IoU of one labelled class."""

    clean: float
    lowest: float
    collapse: Collapse | None
    fails: bool
    """On the clean frames already."""

    def rank(self) -> tuple[float, float]:
        if self.fails:
            return 0, self.clean
        return self.collapse.severity if self.collapse else math.inf, self.lowest / self.clean


def _cells(rising: Sequence[StressScore]) -> dict[str, _Cell]:
    clean, found = rising[0].clean, collapses(rising)
    return {
        name: _Cell(
            iou or 0, min(one.iou[name] or 0 for one in rising), found.get(name), name not in found
        )
        for name, iou in clean.iou.items()
    }


def _class_rows(curve: Curve) -> list[tuple[Class, list[_Cell]]]:
    """Those that give way soonest for the last model come first, then those that lose most."""
    models, classes = [*map(_cells, curve.by_model())], curve.clean.domain.dataset.classes
    labelled = compress(classes, curve.clean.scores[0].confusion.sum(1))
    rows = [(c, [cells[c.name] for cells in models]) for c in labelled]
    return sorted(rows, key=lambda row: row[1][-1].rank())


def stress_page(curves: Sequence[Curve], provenance: dict[str, Any]) -> str:
    sections, scores = [], []
    for curve in curves:
        rows, worst = curve.rows(), curve.steps[max(curve.steps)]
        scores += [one for row in (curve.clean.scores, *rows) for one in row]
        frames, lines = ranked_frames(worst)[:FRAMES_SHOWN], [*map(_points, curve.by_model())]
        by_severity = [comparisons([line[level] for line in lines]) for level in lines[0]]
        sections.append(
            {
                "prompt": curve.prompt,
                "lines": lines,
                "worst": rows[-1],
                "changes": [*zip(*by_severity, strict=True)],
                "classes": _class_rows(curve),
                "strips": [scored_strip(worst, index, "Worst") for index in frames],
            }
        )
    top = 20 * max(1, math.ceil(max(one.interval[1] for one in scores) / 20))
    return page(
        "stress.html", provenance, sections=sections, scores=scores, top=top, giving_way=GIVING_WAY
    )
