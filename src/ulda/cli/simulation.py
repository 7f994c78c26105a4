"""The commands that fit and render conditions."""

from typing import Annotated, Any

from typer import Option

import ulda
from ulda.cli.options import (
    Avoid,
    Conditions,
    Data,
    Devices,
    Examples,
    Head,
    Method,
    Model,
    OutFolder,
    Overwrite,
    Prompts,
    Resume,
    Stored,
    add_fit_options,
    collect_arguments,
)
from ulda.config import defaults


@add_fit_options
def preview(
    data: Data,
    out: Annotated[str, Option(metavar="FILE.png", help="The picture to write.")],
    prompts: Prompts = [],  # noqa: B006
    conditions: Conditions = [],  # noqa: B006
    avoid: Avoid = [],  # noqa: B006
    examples: Examples = [],  # noqa: B006
    save: Annotated[
        str | None, Option(metavar="DIR", help="Also keep the fit, as a simulation.")
    ] = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Show what each condition or sentence does to your frames."""
    print(f"Wrote {ulda.preview(**collect_arguments(locals()))}")


@add_fit_options
def simulate(
    model: Model,
    data: Data,
    out: OutFolder,
    prompts: Prompts = [],  # noqa: B006
    conditions: Conditions = [],  # noqa: B006
    avoid: Avoid = [],  # noqa: B006
    examples: Examples = [],  # noqa: B006
    method: Method = defaults.METHOD,
    head: Head = None,
    devices: Devices = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Fit and store a simulation of each prompt, for reuse."""
    print(f"Wrote {ulda.simulate(**collect_arguments(locals()))}")


@add_fit_options
def render(
    data: Data,
    out: OutFolder,
    prompts: Prompts = [],  # noqa: B006
    conditions: Conditions = [],  # noqa: B006
    avoid: Avoid = [],  # noqa: B006
    examples: Examples = [],  # noqa: B006
    simulation: Stored = None,
    split: Annotated[str, Option(metavar="NAME", help="The split to render.")] = "train",
    severity: Annotated[
        float | None, Option(metavar="S", help="From 0 to 1. By default it varies, as in adapt.")
    ] = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Write the simulated frames and their masks as a data set."""
    print(f"Wrote {ulda.render(**collect_arguments(locals()))}")
