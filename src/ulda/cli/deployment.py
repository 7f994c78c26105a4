"""The commands that export, time and run a model."""

from typing import Annotated

from typer import Argument, Option

import ulda
from ulda.cli.options import (
    MODEL_HELP,
    Device,
    Head,
    Json,
    Model,
    Models,
    Mosaic,
    OutFolder,
    Overwrite,
    Precision,
    Resume,
    Scales,
)


def export(
    model: Model,
    out: Annotated[str, Option(metavar="FILE.onnx|DIR", help="The file or folder to write.")],
    format: Annotated[str, Option(help="onnx, or native for an imported network.")] = "onnx",
    output: Annotated[str, Option(help="logits, or labels with the argmax inside.")] = "logits",
    fp16: Annotated[bool, Option("--fp16", help="Half precision, for a GPU.")] = False,
    int8: Annotated[
        str | None, Option(metavar="DATA", help="Quantise, calibrating on this data's train split.")
    ] = None,
    head: Head = None,
    scales: Scales = None,
    mosaic: Mosaic = False,
    size: Annotated[str | None, Option(metavar="WxH", help="A graph for this size alone.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a verified ONNX file, or an imported network's own files."""
    print(f"Wrote {ulda.export(**locals())}")


def bench(
    models: Models,
    size: Annotated[
        str | None, Option(metavar="WxH", help="By default, the model's fixed size or 480x360.")
    ] = None,
    json: Json = None,
    seconds: Annotated[float, Option(help="How long to time each model.")] = 3,
    head: Head = None,
    scales: Scales = None,
    mosaic: Mosaic = False,
    device: Device = "auto",
    precision: Precision = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Measure each model's frame rate and memory on this machine."""
    timings = ulda.bench(**locals())
    from ulda.reports.timings import print_timings

    print_timings(timings)


def predict(
    model: Annotated[str, Argument(metavar="MODEL", help=f"{MODEL_HELP}, or an ONNX file.")],
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Images, videos and folders.")],
    out: OutFolder,
    submission: Annotated[
        str | None, Option(help="Also write a zip for a server: cityscapes or acdc.")
    ] = None,
    head: Head = None,
    scales: Scales = None,
    bit_depth: Annotated[
        int | None, Option(metavar="N", help="How many bits of a 16-bit image are used.")
    ] = None,
    mosaic: Mosaic = False,
    device: Device = "auto",
    precision: Precision = "auto",
    resume: Resume = False,
    overwrite: Overwrite = False,
) -> None:
    """Write masks and overlays."""
    print(f"Wrote {len(ulda.predict(**locals()))} result(s) to {out}")
