"""A study's scores, summed up as Markdown, CSV and JSON."""

import csv
import io
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any
from urllib.parse import quote

import numpy as np

from ulda.evaluation.caveats import FLATTERED, NOT_ZERO_SHOT
from ulda.studies.plan import MEAN, Row, Study


@dataclass(frozen=True)
class Measurement:
    """One model on one target."""

    row: str
    target: str
    seed: int
    shot: int
    model: str
    images: int
    miou: float
    iou: dict[str, float | None]
    source_miou: float
    """Its source model's, on the same frames."""
    zero_shot: bool
    synthetic: bool
    flattered: bool
    """As in `eval`'s scores."""


@dataclass(frozen=True)
class Cell:
    """One row's mIoU on one target, or on their mean, over its runs."""

    row: str
    target: str
    mean: float
    spread: float | None
    """The sample standard deviation, if there is more than one run."""
    runs: int
    gain: float | None
    """Over the source model."""
    published: float | None
    zero_shot: bool
    synthetic: bool
    flattered: bool


@dataclass(frozen=True)
class Results:
    study: Study = field(repr=False)
    cells: list[Cell]
    measurements: list[Measurement] = field(repr=False)
    warnings: list[str]

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(cell.row for cell in self.cells))

    @property
    def columns(self) -> list[str]:
        used = {cell.target for cell in self.cells}
        return [name for name in (*self.study.targets, MEAN) if name in used]

    def cell(self, row: str, target: str) -> Cell | None:
        return next((c for c in self.cells if (c.row, c.target) == (row, target)), None)

    def table(self) -> list[list[str]]:
        """The header and the rows, as text."""

        def shown(cell: Cell | None) -> str:
            if cell is None:
                return ""
            spread = "" if cell.spread is None else f" ± {cell.spread:.1f}"
            published = "" if cell.published is None else f" ({cell.published:.2f})"
            return f"{cell.mean:.1f}{spread}{'*' * cell.flattered}{published}"

        synthetic = {cell.target for cell in self.cells if cell.synthetic}
        titles = [name + " (synthetic)" * (name in synthetic) for name in self.columns]
        lines = [["", *titles, "gain", "runs"]]
        for row in self.rows:
            cells, mean = [self.cell(row, name) for name in self.columns], self.cell(row, MEAN)
            gain = "" if mean is None or mean.gain is None else f"{mean.gain:+.1f}"
            runs = max(cell.runs for cell in cells if cell)
            mark = " (not zero-shot)" * any(not cell.zero_shot for cell in cells if cell)
            lines.append([row + mark, *map(shown, cells), gain, str(runs)])
        return lines

    def list_caveats(self) -> list[str]:
        """What the table's marks mean."""
        rows = dict.fromkeys(cell.row for cell in self.cells if not cell.zero_shot)
        flattered = [f"* This model {FLATTERED}"] * any(cell.flattered for cell in self.cells)
        return [*flattered, *(f"{row} {NOT_ZERO_SHOT}" for row in rows)]

    def to_markdown(self, figures: Sequence[str]) -> str:
        header, *rows = ([_plain(text) for text in line] for line in self.table())
        lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
        aside = [name for name, target in self.study.targets.items() if not target.in_mean]
        legend = (
            "mIoU, with the standard deviation over runs. Gain is the mean's, "
            "over the source model."
            + f" The mean leaves out {_plain(', '.join(aside))}." * bool(aside)
            + " Published numbers are in brackets." * bool(self.study.published)
        )
        parts = [
            f"# {_plain(self.study.title)}",
            "\n".join(f"| {' | '.join(line)} |" for line in lines),
            legend,
            *map(_plain, self.list_caveats()),
            *(f"Warning: {_plain(warning)}" for warning in self.warnings),
            _plain(self.study.note),
            *(f"![{_plain(name)}]({quote(os.fsencode(name))})" for name in figures),
        ]
        return "\n\n".join(filter(None, parts)) + "\n"

    def to_csv(self) -> str:
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerow(Cell.__annotations__)
        for cell in self.cells:
            writer.writerow(map(_no_formula, asdict(cell).values()))
        return text.getvalue()

    def to_json(self) -> dict[str, Any]:
        return {
            "title": self.study.title,
            "cells": [asdict(cell) for cell in self.cells],
            "runs": [asdict(one) for one in self.measurements],
            "warnings": self.warnings,
        }


def _plain(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&$~#])", r"\\\1", " ".join(text.split()))


def _no_formula(value: object) -> object:
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value


def _by_target(study: Study, row: Row, measured: Sequence[Measurement]) -> dict[str, np.ndarray]:
    """Each run's mIoU and its source's, by target, and for the mean if the row has them all."""
    own = sorted((m for m in measured if m.row == row.label), key=lambda m: (m.seed, m.shot))
    scores = {
        name: np.array(pairs)
        for name in row.targets
        if (pairs := [(m.miou, m.source_miou) for m in own if m.target == name])
    }
    averaged = [name for name in row.targets if study.targets[name].in_mean]
    if averaged and all(name in scores for name in averaged):
        scores[MEAN] = np.mean([scores[name] for name in averaged], 0)
    return scores


def summarise(
    study: Study, rows: Sequence[Row], measured: list[Measurement], warnings: Sequence[str]
) -> Results:
    def compute_marks(row: Row, target: str) -> dict[str, bool]:
        names = [n for n in row.targets if study.targets[n].in_mean] if target == MEAN else [target]
        parts = [m for m in measured if m.row == row.label and m.target in names]
        return {
            "zero_shot": all(m.zero_shot for m in parts),
            "synthetic": any(m.synthetic for m in parts),
            "flattered": any(m.flattered for m in parts),
        }

    cells = [
        Cell(
            row.label,
            target,
            mean=float(pairs[:, 0].mean()),
            spread=float(pairs[:, 0].std(ddof=1)) if len(pairs) > 1 else None,
            runs=len(pairs),
            gain=float((pairs[:, 0] - pairs[:, 1]).mean()) if row.method else None,
            published=study.published.get(row.label, {}).get(target),
            **compute_marks(row, target),
        )
        for row in rows
        for target, pairs in _by_target(study, row, measured).items()
    ]
    return Results(study, cells, measured, list(dict.fromkeys(warnings)))
