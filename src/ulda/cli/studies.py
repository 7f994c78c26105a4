"""The command that runs a study."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import ulda
from ulda.cli.options import Config, Device, Devices, Precision, Set, Weights


def study(
    file: Annotated[str, Argument(metavar="FILE.yaml", help="The study to run.")],
    out: Annotated[str | None, Option(metavar="DIR", help="For its tables and runs.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="List the runs, missing inputs and estimated time.")
    ] = False,
    only: Annotated[
        list[str], Option("--only", metavar="PATTERN", help="Only the rows that match. Repeats.")
    ] = [],  # noqa: B006
    method: Annotated[
        list[str],
        Option("--method", metavar="PATH.py:CLASS", help="A method that the file names. Repeats."),
    ] = [],  # noqa: B006
    data: Annotated[
        list[str], Option("--data", metavar="NAME=FOLDER", help="Where its data lies. Repeats.")
    ] = [],  # noqa: B006
    recipe: Annotated[str | None, Option(help="A recipe in place of the study's.")] = None,
    config: Config = None,
    settings: Set = None,
    device: Device = "auto",
    devices: Devices = None,
    precision: Precision = "auto",
    weights: Weights = None,
    resume: Annotated[bool, Option("--resume", help="Bring finished tables up to date.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="As --resume: runs are kept.")] = False,
) -> None:
    """Run a grid of methods, prompts and seeds, as tables and figures."""
    results = ulda.study(**locals())
    from ulda.errors import printable
    from ulda.reports.tables import print_table

    header, *rows = results.table()
    print_table(header, rows, 2 if dry_run else 1)
    if dry_run:
        print(printable(results.format_summary()))
        return
    for caveat in results.list_caveats():
        print(printable(caveat))
    print(printable(f"Wrote {Path(str(out), Path(file).stem)}.md, with its CSV, JSON and figures"))
