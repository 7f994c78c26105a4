"""The commands that train a model."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import ulda
from ulda.cli.data import (
    ImportChannelOrder,
    ImportCheckpoint,
    ImportClasses,
    ImportKey,
    ImportNormalize,
    ImportSize,
)
from ulda.cli.options import (
    MODEL_HELP,
    Avoid,
    Backbone,
    Conditions,
    Data,
    Devices,
    Examples,
    Head,
    Method,
    OutFolder,
    Overwrite,
    Prompts,
    Recipe,
    Resume,
    Scales,
    Steps,
    Stored,
    Tensorboard,
    add_fit_options,
    collect_arguments,
)
from ulda.config import defaults
from ulda.errors import printable

Unlabelled = Annotated[
    list[str],
    Option(metavar="PATH...", help="Images, videos and folders for the teacher to label."),
]


@add_fit_options
def demo(
    out: OutFolder = defaults.DEMO_FOLDER,
    backbone: Backbone = defaults.DEMO_BACKBONE,
    method: Method = defaults.METHOD,
    recipe: Recipe = defaults.DEMO_RECIPE,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Run the whole job on built-in synthetic scenes."""
    scores = ulda.demo(**collect_arguments(locals()))
    from ulda.api.demo import SPEED_FILE
    from ulda.io.files import read_json
    from ulda.reports.terminal import print_scores

    print_scores(scores, by_class=False)
    print(f"These scenes are synthetic. The report is {Path(out, 'report.html')}")
    [speed] = read_json(Path(out, SPEED_FILE))["results"]
    model, fps, (width, height) = speed["model"], speed["fps"], speed["size"]
    print(f"{model} takes {fps:.0f} frames of {width}x{height} a second on this CPU.")


@add_fit_options
def train(
    data: Data,
    out: OutFolder,
    backbone: Backbone = defaults.BACKBONE,
    steps: Steps = None,
    style_noise: Annotated[
        bool, Option("--style-noise", help='Add noise to feature statistics: the paper\'s "-G".')
    ] = False,
    devices: Devices = None,
    scales: Scales = None,
    tensorboard: Tensorboard = False,
    resume: Resume = False,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Train a new model on the train split."""
    print(f"Wrote {ulda.train(**collect_arguments(locals()))}")


@add_fit_options
def adapt(
    model: Annotated[
        str, Argument(metavar="NETWORK", help=f"{MODEL_HELP}, or anything that import takes.")
    ],
    data: Data,
    out: OutFolder,
    conditions: Conditions = [],  # noqa: B006
    prompts: Prompts = [],  # noqa: B006
    unlabelled: Unlabelled = [],  # noqa: B006
    labelled: Annotated[
        str | None, Option(metavar="DATA", help="A few labelled frames of the target.")
    ] = None,
    control: Annotated[
        bool, Option("--control", help="Also train finetune for as long, to compare with.")
    ] = False,
    teacher: Annotated[
        str | None,
        Option(metavar="auto|none|MODEL", help="auto trains DINOv2. By default, the recipe's."),
    ] = None,
    steps: Steps = None,
    classes: ImportClasses = None,
    normalize: ImportNormalize = None,
    channel_order: ImportChannelOrder = None,
    checkpoint: ImportCheckpoint = None,
    key: ImportKey = None,
    size: ImportSize = None,
    avoid: Avoid = [],  # noqa: B006
    examples: Examples = [],  # noqa: B006
    method: Annotated[
        str | None,
        Option(
            help="ulda-plus (the default), ulda, poda, clipstyler, sm-ppm, finetune, noise, "
            "or your own as PATH.py:CLASS."
        ),
    ] = None,
    simulation: Stored = None,
    target_image: Annotated[
        str | None, Option(metavar="FILE", help="The one target image that sm-ppm sees.")
    ] = None,
    head: Head = None,
    devices: Devices = None,
    scales: Scales = None,
    tensorboard: Tensorboard = False,
    resume: Resume = False,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Make a network hold up at night and in bad weather.

    By default it is adapted to every built-in condition, and then scored on the held-out splits.
    """
    output_directory = ulda.adapt(**collect_arguments(locals()))
    from ulda.api.verdict import REPORT_FILE, SCORES_FILE
    from ulda.io.files import read_json

    print(f"Wrote {output_directory}")
    if (output_directory / "native").is_dir():
        print(f"The network in its own format is in {output_directory / 'native'}")
    if (output_directory / SCORES_FILE).is_file():
        print(f"The report is {output_directory / REPORT_FILE}")
        for line in read_json(output_directory / SCORES_FILE).get("verdict", ()):
            print(printable(line))


@add_fit_options
def distill(
    teacher: Annotated[
        str, Argument(metavar="TEACHER", help=f"{MODEL_HELP}, best an adapted one.")
    ],
    data: Data,
    out: OutFolder,
    student: Annotated[
        str, Option(metavar="BACKBONE|MODEL", help="A backbone, or a model to go on training.")
    ] = defaults.MOBILE_BACKBONE,
    unlabelled: Unlabelled = [],  # noqa: B006
    steps: Steps = None,
    head: Head = None,
    devices: Devices = None,
    tensorboard: Tensorboard = False,
    resume: Resume = False,
    overwrite: Overwrite = False,
    **options: Any,
) -> None:
    """Train a fast network on what a robust one knows."""
    print(f"Wrote {ulda.distill(**collect_arguments(locals()))}")
