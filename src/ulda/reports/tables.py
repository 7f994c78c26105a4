"""Results as tables for the terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ulda.data.checks import CheckResult
from ulda.errors import printable


def _text(cell: str) -> Text:
    return Text(printable(cell))  # as Text, so that brackets in a name are not markup


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], names: int = 1) -> None:
    """The first `names` columns hold names, and the rest numbers."""
    table = Table(box=box.SIMPLE_HEAD)
    for column, title in enumerate(header):
        table.add_column(
            _text(title), justify="right" if column >= names else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(_text, row))
    console = Console()
    console.width = console.width if console.is_terminal else 10_000
    console.print(table)


def print_counts(result: CheckResult) -> None:
    splits = list(result.splits.values())
    totals = [max(1, sum(counts.pixels.values()) + counts.ignored) for counts in splits]
    columns = [[*counts.pixels.values(), counts.ignored] for counts in splits]
    rows = [
        [
            name,
            *(
                f"{column[n]:,} ({column[n] / total:5.1%})"
                for column, total in zip(columns, totals, strict=True)
            ),
        ]
        for n, name in enumerate([*splits[0].pixels, "(ignored)"])
    ]
    print_table(
        ["pixels", *result.splits],
        [*rows, ["(images)", *(f"{counts.images:,}" for counts in splits)]],
    )
