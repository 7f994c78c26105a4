"""`ulda.render`."""

from pathlib import Path
from typing import Unpack

from ulda.api.fingerprint import hash_classes
from ulda.api.inputs import DataInput, SimulationInput
from ulda.api.options import FitOptions, Setup
from ulda.api.output_directory import open_run
from ulda.api.paths import OutputDirectory
from ulda.api.scenes import Scenes, declare_request
from ulda.data.dataset import SOURCE_SPLIT, open_dataset
from ulda.evaluation.domains import first_domain
from ulda.exporting.rendered import RENDERED_FILES, RenderedData
from ulda.io.files import PathLike, as_path
from ulda.simulation.conditions import SimulatedCondition, parse_severities
from ulda.simulation.prompts import Prompts
from ulda.simulation.request import ConditionRequest, Conditions, Examples, Sentences
from ulda.simulation.stored import SIMULATION_FILES, refuse_model_folder


def render(
    data: PathLike,
    *,
    prompts: Prompts = (),
    conditions: Conditions = (),
    avoid: Sentences = (),
    examples: Examples = (),
    out: PathLike,
    simulation: PathLike | None = None,
    split: str = SOURCE_SPLIT,
    severity: float | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **options: Unpack[FitOptions],
) -> Path:
    """Write a split's frames under each prompt, with their masks, as a data set in `out`.

    With no `severity`, it varies from frame to frame as in `adapt`. With `simulation` nothing is
    fitted, and `prompts` and `conditions` pick among its own.
    """
    request = ConditionRequest.parse(prompts, conditions, avoid, examples)
    setup, folder, dataset = Setup(options), as_path(out), open_dataset(data)
    runtime, level = setup.runtime, None if severity is None else parse_severities(severity)[0]
    refuse_model_folder(folder, "--out")
    scenes = Scenes(dataset, request, setup, simulation, split)
    if stored := scenes.stored:
        stored.require_scene("be rendered")
        stored.require_classes(dataset.classes, simulation, dataset.origin)
    inputs = setup.inputs | declare_request(request)
    inputs |= {
        "data": DataInput(None if stored else dataset, [scenes.split]),
        "split": DataInput(dataset, [split]),
        "simulation": SimulationInput(simulation),
    }
    output_directory = OutputDirectory(
        folder, (*SIMULATION_FILES, *RENDERED_FILES), has_images=True
    )
    with open_run(
        inputs, output_directory, runtime.world, resume=resume, overwrite=overwrite
    ) as output:
        clean = first_domain(dataset, split, runtime.progress, setup.seed)
        run = scenes.record | {
            "prompts": [prompt.model_dump() for prompt in scenes.prompts],
            "split": split,
            "class_list_digest": hash_classes(dataset.classes),
            "severity": level,
            "rendering_seed": setup.seed,
        }
        if not output.begin(run):
            return folder
        fitted = scenes.simulation(output.checkpoints)
        output.checkpoints.save("render", {})  # so that the frames are kept if it is stopped
        numbers = map(fitted.config.prompts.index, scenes.prompts)
        simulated = [SimulatedCondition(fitted, n, runtime.device, level) for n in numbers]
        rendered = RenderedData(clean, simulated, output.state / "frames")
        with runtime.applied():
            rendered.write_missing(runtime.progress)

        def save(results: Path) -> None:
            rendered.save(results)
            fitted.with_config(run=output.fingerprint).save(results)

        output.publish(save)
    return folder
