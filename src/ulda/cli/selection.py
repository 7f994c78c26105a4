"""The command that chooses frames to label."""

from typing import Annotated

from typer import Option

import ulda
from ulda.cli.options import Device, Head, Models, Mosaic, OutFolder, Overwrite, Precision, Scales
from ulda.config import defaults
from ulda.errors import printable


def select(
    models: Models,
    unlabelled: Annotated[list[str], Option(metavar="PATH...", help="Images, videos and folders.")],
    out: OutFolder,
    count: Annotated[
        int, Option(metavar="N", help="How many frames to write.")
    ] = defaults.FRAMES_TO_LABEL,
    frames: Annotated[
        int | None, Option(metavar="N", help="Choose among at most so many, evenly spaced.")
    ] = None,
    head: Head = None,
    scales: Scales = None,
    bit_depth: Annotated[
        int | None, Option(metavar="N", help="How many bits of 16-bit frames are used.")
    ] = None,
    mosaic: Mosaic = False,
    device: Device = "auto",
    precision: Precision = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Write the frames most worth labelling, with the last model's masks to correct."""
    output_directory = ulda.select(**locals())
    print(
        printable(
            f"Wrote the frames to {output_directory / 'images'}. Correct the model-labelled masks "
            f"in {output_directory / 'masks'}, then pass --labelled {output_directory} to adapt."
        )
    )
