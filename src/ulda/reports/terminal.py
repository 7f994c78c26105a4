"""Scores as tables for the terminal."""

from collections.abc import Sequence
from itertools import groupby

from ulda.errors import printable
from ulda.evaluation.caveats import FLATTERED, NOT_ZERO_SHOT
from ulda.evaluation.intervals import Estimate
from ulda.evaluation.scoring import Score
from ulda.evaluation.stress import StressScore
from ulda.evaluation.survey import Certainty, Survey
from ulda.reports import numbers
from ulda.reports.tables import print_table


def _scored(value: float | None, ends: tuple[float, float] | None) -> str:
    return f"{numbers.number(value)} {numbers.interval(ends)}".strip()


def _changed(change: Estimate) -> str:
    text = f"{numbers.signed(change.value)} {numbers.change_interval(change)}"
    return text if change.clear else f"{numbers.UNCLEAR}: {text}"


def _print_scores(title: str, groups: Sequence[tuple[str, Sequence[Score]]]) -> None:
    """A row for each model in each group, then what a reader must know of the models."""
    several = len(groups[0][1]) > 1
    rows = [
        [
            name if score is group[0] else "",
            score.model + "*" * score.flattered,
            str(score.images),
            _scored(score.miou, score.interval),
            *["" if score is group[0] else _changed(score.change_from(group[0]).miou)] * several,
        ]
        for name, group in groups
        for score in group
    ]
    print_table(
        [title, "model", "images", "mIoU [95%]", *["change from the first"] * several], rows, 2
    )
    scores = [score for _, group in groups for score in group]
    if any(score.flattered for score in scores):
        print(f"* This model {FLATTERED}")
    _print_not_zero_shot(scores)


def _print_not_zero_shot(rows: Sequence[Score | Certainty]) -> None:
    for model in dict.fromkeys(row.model for row in rows if not row.zero_shot):
        print(printable(f"{model} {NOT_ZERO_SHOT}"))


def print_scores(scores: Sequence[Score], by_class: bool = True) -> None:
    several = len({score.data for score in scores}) > 1

    def title(score: Score) -> str:
        return f"{score.data}: " * several + score.split + " (synthetic)" * score.synthetic

    groups = [(name, list(group)) for name, group in groupby(scores, title)]
    for name, group in groups if by_class else ():
        rows = [[c, *(_scored(s.iou[c], s.iou_interval[c]) for s in group)] for c in group[0].iou]
        print_table([f"IoU, {name}", *(score.model for score in group)], rows)
    _print_scores("split", groups)


def print_stress(scores: Sequence[StressScore]) -> None:
    """The clean frames come first, and again wherever a model changes its head."""
    groups: list[tuple[str, Sequence[Score]]] = []
    clean: list[Score] = []
    for (prompt, severity), group in groupby(scores, lambda score: (score.prompt, score.severity)):
        row = list(group)
        if clean != (clean := [score.clean for score in row]):
            groups.append((f"{clean[0].split}, clean", clean))
        if severity:
            groups.append((f"{prompt} at {severity:g}", row))
    _print_scores("synthetic condition", groups)


def print_survey(survey: Survey) -> None:
    def shown(estimate: Estimate | None) -> str:
        return _scored(estimate.value, estimate.interval) if estimate else "-"

    print_table(
        [f"{len(survey.frames)} frames, in percent", "confidence [95%]", "unsure pixels [95%]"],
        [[one.model, shown(one.confidence), shown(one.unsure)] for one in survey.results],
    )
    _print_not_zero_shot(survey.results)
    if len(survey.results) > 1:
        print(f"The models disagree on {shown(survey.disagreement)} percent of the pixels.")
    print_table(["label these first"], [[numbers.place(frame)] for frame in survey.to_label])
