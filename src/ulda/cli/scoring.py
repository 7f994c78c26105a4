"""The commands that score models."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

import ulda
from ulda.cli.options import (
    DATA_HELP,
    Avoid,
    Conditions,
    Device,
    Devices,
    Examples,
    FailUnder,
    Frames,
    Head,
    Json,
    Models,
    Mosaic,
    Overwrite,
    Precision,
    Prompts,
    Report,
    Scales,
    Stored,
    add_fit_options,
    collect_arguments,
)
from ulda.config import defaults
from ulda.errors import BelowThreshold, UldaError


class StressCommand(TyperCommand):
    """`eval` repeats these options. Keeping only the last would weaken --fail-under unseen."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [word.partition("=")[0] for word in args]
        for option in ("--data", "--split", "--severity"):
            if options.count(option) > 1:
                fix = "Put commas between them" if option == "--severity" else "Run it for each"
                raise UldaError(f"stress takes one {option}, and got several. {fix}.")
        return super().parse_args(ctx, args)


@contextmanager
def _showing_failed(show: Callable[[list[Any]], None]) -> Iterator[None]:
    """Scores that fail --fail-under are still shown."""
    try:
        yield
    except BelowThreshold as error:
        show(error.scores)
        raise


@add_fit_options
def stress(
    models: Models,
    data: Annotated[str, Option("--data", metavar="DATA", help=DATA_HELP)],
    prompts: Prompts = [],  # noqa: B006
    conditions: Conditions = [],  # noqa: B006
    avoid: Avoid = [],  # noqa: B006
    examples: Examples = [],  # noqa: B006
    simulation: Stored = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="By default, the first labelled one but train.")
    ] = None,
    severity: Annotated[
        str, Option(metavar="S,S", help="From 0, the clean frame, to 1, the condition as fitted.")
    ] = defaults.SEVERITIES,
    frames: Frames = None,
    json: Json = None,
    report: Report = None,
    fail_under: FailUnder = None,
    head: Head = None,
    devices: Devices = None,
    scales: Scales = None,
    mosaic: Mosaic = False,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Find where models fail, as each simulated condition gets worse."""
    arguments = collect_arguments(locals())
    from ulda.reports.terminal import print_stress

    with _showing_failed(print_stress):
        print_stress(ulda.stress(**arguments))


def evaluate(
    models: Models,
    data: Annotated[list[str], Option("--data", metavar="DATA", help=f"{DATA_HELP} Repeats.")] = [],  # noqa: B006
    splits: Annotated[
        list[str], Option("--split", metavar="NAME", help="Repeats. By default, all but train.")
    ] = [],  # noqa: B006
    unlabelled: Annotated[
        list[str],
        Option(metavar="PATH...", help="In place of --data: images, videos and folders."),
    ] = [],  # noqa: B006
    frames: Frames = None,
    json: Json = None,
    report: Report = None,
    fail_under: FailUnder = None,
    simulation: Annotated[
        str | None, Option(metavar="DIR", help="Also score under this simulation's prompts.")
    ] = None,
    head: Head = None,
    devices: Devices = None,
    scales: Scales = None,
    bit_depth: Annotated[
        int | None, Option(metavar="N", help="How many bits of 16-bit unlabelled frames are used.")
    ] = None,
    mosaic: Mosaic = False,
    device: Device = "auto",
    precision: Precision = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Score models, or with no labels, find where they disagree."""
    arguments = dict(locals())
    from ulda.reports.terminal import print_scores, print_survey

    with _showing_failed(print_scores):
        result = ulda.eval(**arguments)
    (print_survey if unlabelled else print_scores)(result)
