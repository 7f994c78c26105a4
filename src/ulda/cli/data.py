"""The commands that check data and import networks."""

from typing import Annotated, Any

from typer import Argument, Option

import ulda
from ulda.cli.options import Data, Json, OutFolder, Overwrite
from ulda.errors import UldaError

_IMPORT_PANEL = "Importing a network"


def _create_import_option(metavar: str, description: str) -> Any:
    return Option(metavar=metavar, help=description, rich_help_panel=_IMPORT_PANEL)


ImportClasses = Annotated[
    str | None, _create_import_option("DATA|NAME,NAME", "Its classes, in the order of its outputs.")
]
ImportNormalize = Annotated[
    str | None, _create_import_option("imagenet|none|R,G,B/R,G,B", "What it was trained with.")
]
ImportChannelOrder = Annotated[
    str | None, _create_import_option("rgb|bgr", "bgr if it was trained on OpenCV's frames.")
]
ImportCheckpoint = Annotated[
    str | None, _create_import_option("FILE", "The weights of torchvision:NAME.")
]
ImportKey = Annotated[
    str | None,
    _create_import_option("NAME", "Which of several outputs, or of a checkpoint's networks."),
]
ImportSize = Annotated[str | None, _create_import_option("WxH", "Resize every image to this.")]


def check(
    data: Data,
    json: Json = None,
    sheet: Annotated[str | None, Option(metavar="FILE.png", help="Draw a contact sheet.")] = None,
    describe: Annotated[
        str | None, Option(metavar="FILE.yaml", help="Write the data's description, to edit.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Read every image and mask, and report every problem."""
    result = ulda.check(**locals())
    from ulda.reports.tables import print_counts

    print_counts(result)
    for note in result.notes:
        print(f"Note: {note}")
    if result.problems:
        raise UldaError(
            "\n".join([f"{len(result.problems)} problem(s) in {data}:", *result.problems])
        )
    print("No problems found.")


def import_checkpoint(
    source: Annotated[
        str,
        Argument(
            metavar="SOURCE",
            help="A segmentation_models.pytorch or transformers folder or Hub id, an ONNX file, "
            "torchvision:NAME, or a released PØDA or ULDA .pth file.",
        ),
    ],
    out: OutFolder,
    classes: ImportClasses = None,
    normalize: ImportNormalize = None,
    channel_order: ImportChannelOrder = None,
    checkpoint: ImportCheckpoint = None,
    key: ImportKey = None,
    size: ImportSize = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn a trained network into a model folder."""
    print(f"Wrote {ulda.import_checkpoint(**locals())}")
