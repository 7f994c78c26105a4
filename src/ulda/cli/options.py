"""Options that several commands share."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from ulda.config import defaults

DATA_HELP = "A dataset YAML file, its folder, or FORMAT:FOLDER."
MODEL_HELP = "A model folder or a Hugging Face Hub id"
Data = Annotated[str, Argument(metavar="DATA", help=DATA_HELP)]
Model = Annotated[str, Argument(metavar="MODEL", help=f"{MODEL_HELP}.")]
OutFolder = Annotated[str, Option(metavar="DIR", help="The folder to write.")]
Prompts = Annotated[
    list[str],
    Option("--prompt", metavar="TEXT", help="A sentence, as TEXT or NAME=TEXT. Repeats."),
]
Conditions = Annotated[
    list[str],
    Option(
        "--condition",
        metavar="NAME",
        help="night, dusk, fog, rain, snow, sandstorm, fire, glare, dirty-lens, or a YAML file of "
        "parameter ranges. It needs no fit. Repeats.",
    ),
]
Avoid = Annotated[
    list[str], Option("--avoid", metavar="TEXT", help="Steer each prompt away from this. Repeats.")
]
Examples = Annotated[
    list[str],
    Option(
        "--example",
        metavar="PATH",
        help="Steer each prompt towards these photographs. The result is not zero-shot. Repeats.",
    ),
]
Backbone = Annotated[
    str, Option(help="dinov2-s, dinov2-b, dinov2-l, mobile, clip-rn50 or timm:NAME.")
]
Method = Annotated[str, Option(help="ulda-plus, ulda, poda, clipstyler or PATH.py:CLASS.")]
Steps = Annotated[int | None, Option(help="Training steps. By default, the recipe's.")]
Recipe = Annotated[str, Option(help="quick, standard or paper.")]
Config = Annotated[str | None, Option(metavar="FILE.yaml", help="Settings, over the recipe.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="A setting, over both. Repeats.")
]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N, or mps (untested).")]
Devices = Annotated[
    int | None, Option(metavar="N", help="Processes on each machine: one for each GPU.")
]
Head = Annotated[str | None, Option(metavar="NAME", help="One head of a model with several.")]
Precision = Annotated[str, Option(help="auto, 32, bf16 or 16.")]
Scales = Annotated[
    str | None, Option(metavar="1,0.5", help="The image scales whose logits are averaged.")
]
Mosaic = Annotated[
    bool, Option("--mosaic", help="A larger image shows more, as a map does: keep its scale.")
]
Weights = Annotated[
    str | None, Option(metavar="DIR", help="Pretrained weights, for use with no network.")
]
Json = Annotated[str | None, Option(metavar="FILE", help="Also write the results as JSON.")]
Models = Annotated[list[str], Argument(metavar="MODEL...", help=f"{MODEL_HELP}, or an ONNX file.")]
Report = Annotated[str | None, Option(metavar="FILE.html", help="Also write a report.")]
Frames = Annotated[int | None, Option(metavar="N", help="Take at most so many, evenly spaced.")]
FailUnder = Annotated[
    float | None, Option(metavar="MIOU", help="Exit with 1 if a row of the last model is lower.")
]
Stored = Annotated[
    str | None, Option(metavar="DIR", help="A stored simulation, in place of fitting prompts.")
]
Tensorboard = Annotated[bool, Option("--tensorboard", help="Also log to DIR/tensorboard.")]
Resume = Annotated[bool, Option("--resume", help="Continue an interrupted run.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace earlier results, and never other files.")
]


def _fit_options(
    recipe: Recipe = defaults.RECIPE,
    config: Config = None,
    settings: Set = None,
    seed: Annotated[int, Option(help="Decides every random draw.")] = 0,
    device: Device = "auto",
    precision: Precision = "auto",
    weights: Weights = None,
) -> None:
    """The options of every command that fits something."""


def add_fit_options(command: Callable[..., None]) -> Callable[..., None]:
    """Have Typer fill a command's `**options` with those that it does not declare itself."""
    *own, _ = inspect.signature(command).parameters.values()
    shared = inspect.signature(_fit_options).parameters
    added = [shared[name] for name in shared if all(name != one.name for one in own)]
    last = [one for one in own if one.name in ("tensorboard", "resume", "overwrite")]
    first = [one for one in own if one not in last]
    command.__signature__ = inspect.Signature([*first, *added, *last])  # type: ignore[attr-defined]
    return command


def collect_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """A command's `locals()`, with its `**options` among them."""
    return {k: v for k, v in arguments.items() if k != "options"} | arguments["options"]


class UnlabelledCommand(TyperCommand):
    """Lets one `--unlabelled` take several paths, as a shell's wildcard gives them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spread, option = list[str](), ""
        for word in args:
            if word.startswith("-"):
                option = word.partition("=")[0]
            elif option == "--unlabelled" and spread[-1] != option:
                spread.append(option)
            spread.append(word)
        return super().parse_args(ctx, spread)
