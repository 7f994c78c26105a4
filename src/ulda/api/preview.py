"""`ulda.preview`."""

from pathlib import Path
from typing import Unpack

from PIL import Image, ImageDraw

from ulda.api.inputs import DataInput
from ulda.api.options import FitOptions, Setup
from ulda.api.paths import OutputDirectory, OutputFile, Outputs, claim_paths
from ulda.api.scenes import Scenes, declare_request
from ulda.data.dataset import SOURCE_SPLIT
from ulda.errors import UldaError
from ulda.evaluation.domains import Domain
from ulda.io.files import PathLike, as_path
from ulda.io.folders import publish
from ulda.io.ownership import write_signed
from ulda.io.writing import picture_bytes
from ulda.reports.sheet import FRAMES_PER_SPLIT, grid
from ulda.simulation.conditions import conditions_of
from ulda.simulation.prompts import Prompts
from ulda.simulation.request import ConditionRequest, Conditions, Examples, Sentences
from ulda.simulation.scene.fit import format_refusal
from ulda.simulation.scene.sentences import MIN_MATCH
from ulda.simulation.stored import SIMULATION_FILES, Simulation, refuse_model_folder
from ulda.simulation.unlabelled import open_dataset_or_images


def preview(
    data: PathLike,
    *,
    prompts: Prompts = (),
    conditions: Conditions = (),
    avoid: Sentences = (),
    examples: Examples = (),
    out: PathLike,
    save: PathLike | None = None,
    overwrite: bool = False,
    **options: Unpack[FitOptions],
) -> Path:
    """Draw a few training frames under each condition and prompt. It needs no model.

    `data` may be a plain directory of images. A sentence that cannot be drawn is crossed out in
    the picture, and then refused.
    `save` names a folder in which to keep the fit, for `adapt` or `load_transform`.
    """
    request = ConditionRequest.parse(prompts, conditions, avoid, examples)
    setup, path, dataset = Setup(options), as_path(out), open_dataset_or_images(data)
    if save is not None:
        refuse_model_folder(as_path(save), "--save")
    outputs: Outputs = {
        "--out": OutputFile(out, ".png"),
        "--save": OutputDirectory(save, SIMULATION_FILES),
    }
    inputs = setup.inputs | declare_request(request) | {"data": DataInput(dataset)}
    with claim_paths(inputs, outputs, overwrite):
        scenes = Scenes(dataset, request, setup)
        simulation = scenes.simulation(is_preview=True)
        refusal = scenes.settings.simulate.check_prompts and format_refusal(
            zip(simulation.config.prompts, simulation.config.matches, strict=False)
        )
        if save is not None and not refusal:
            publish(as_path(save), simulation.save, overwrite)
        write_signed(path, picture_bytes(_draw_preview(scenes, simulation)))
    if refusal:
        raise UldaError(f"{refusal} {path} shows every prompt, with those crossed out.")
    return path


def _draw_preview(scenes: Scenes, simulation: Simulation) -> Image.Image:
    split, config = scenes.source.split, simulation.config
    clean, indices = Domain(SOURCE_SPLIT, scenes.dataset, split), split.spread(FRAMES_PER_SPLIT)
    rows = [("your frames", [Image.fromarray(clean.frame(index).image) for index in indices])]
    for row, condition in enumerate(conditions_of(simulation, scenes.setup.runtime.device)):
        images = [Image.fromarray(clean.under(condition).frame(index).image) for index in indices]
        caption, match = config.prompts[row].text, config.matches[row] if config.matches else None
        if match is not None and match < MIN_MATCH:
            caption = f"CANNOT BE DRAWN: {caption} (match {match:.2f}); this is the nearest"
            images = list(map(_cross_out, images))
        elif match is not None:
            caption += f" (match {match:.2f})"
        if match is not None:
            caption += f": {config.interpretations[row]}"
        rows.append((caption, images))
    return grid(rows)


def _cross_out(image: Image.Image) -> Image.Image:
    (width, height), draw = image.size, ImageDraw.Draw(image)
    for line in ((0, 0, width, height), (0, height, width, 0)):
        draw.line(line, "red", max(1, width // 100))
    return image
