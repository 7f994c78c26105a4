"""The command line. Each command hands its arguments to the function of its name in `ulda`."""

import io
import os
import sys
import warnings
from typing import Annotated

import typer
from typer import Option

from ulda.cli import data, deployment, scoring, selection, simulation, studies, training
from ulda.cli.options import UnlabelledCommand
from ulda.errors import UldaError, is_out_of_memory
from ulda.runtime.allocator import reuse_freed_memory
from ulda.runtime.versions import VERSION

app = typer.Typer(
    help="Adapt a segmentation model to night, fog or any condition that a sentence describes.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command(cls=UnlabelledCommand)(training.adapt)
app.command()(training.demo)
app.command()(data.check)
app.command("import")(data.import_checkpoint)
app.command()(training.train)
app.command(cls=scoring.StressCommand)(scoring.stress)
app.command()(simulation.preview)
app.command()(simulation.simulate)
app.command()(simulation.render)
app.command(cls=UnlabelledCommand)(training.distill)
app.command("eval", cls=UnlabelledCommand)(scoring.evaluate)
app.command(cls=UnlabelledCommand)(selection.select)
app.command()(deployment.export)
app.command()(deployment.bench)
app.command()(deployment.predict)
app.command()(studies.study)


def _show_version(asked: bool) -> None:
    if asked:
        print(VERSION)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Pillow warns of garbled EXIF blocks and of large images, both of which ulda deals with.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    reuse_freed_memory()
    if os.environ.get("RANK", "0") != "0" and "TORCHELASTIC_RUN_ID" in os.environ:
        sys.stdout = io.StringIO()  # every process gets the result, and one prints it
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal lacks letters for
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="ulda")
    except (UldaError, OSError) as error:
        sys.exit(f"Error: {error}")
    except Exception as error:  # ONNX Runtime's errors share no base class
        if not is_out_of_memory(error):
            raise
        sys.exit(
            "Error: Out of memory. Lower --set crop or batch_size, or --scales, or use a smaller "
            "model."
        )
