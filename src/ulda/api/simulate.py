"""`ulda.simulate`."""

from pathlib import Path
from typing import Unpack

from ulda.api.adaptation import Adaptation
from ulda.api.inputs import DataInput, MethodInput, ModelInput
from ulda.api.options import FitOptions, Setup
from ulda.api.output_directory import open_run
from ulda.api.paths import OutputDirectory
from ulda.api.scenes import declare_request, resolve_request
from ulda.config import defaults
from ulda.data.dataset import open_dataset
from ulda.errors import UldaError
from ulda.inference.model import ModelLike
from ulda.io.files import PathLike, as_path
from ulda.methods.registry import MethodLike, resolve_method
from ulda.runtime.launching import on_devices
from ulda.simulation.prompts import Prompts
from ulda.simulation.request import ConditionRequest, Conditions, Examples, Sentences
from ulda.simulation.stored import SIMULATION_FILES, refuse_model_folder


@on_devices
def simulate(
    model: ModelLike,
    data: PathLike,
    *,
    prompts: Prompts = (),
    conditions: Conditions = (),
    avoid: Sentences = (),
    examples: Examples = (),
    out: PathLike,
    method: MethodLike = defaults.METHOD,
    head: str | None = None,
    devices: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    **options: Unpack[FitOptions],
) -> Path:
    """Run stage 1 alone, and return the folder that `adapt(simulation=...)` can reuse."""
    chosen, setup, folder = resolve_method(method), Setup(options), as_path(out)
    if not chosen.simulates:
        raise UldaError(f"The method {chosen.name} has no simulation. Run 'ulda adapt' with it.")
    refuse_model_folder(folder, "--out")
    request = resolve_request(ConditionRequest.parse(prompts, conditions, avoid, examples), chosen)
    inputs = setup.inputs | declare_request(request) | {"method": MethodInput(chosen)}
    inputs |= {"model": ModelInput(model), "data": DataInput(open_dataset(data))}
    with open_run(
        inputs,
        OutputDirectory(folder, (*SIMULATION_FILES, *chosen.subfolders), bool(chosen.subfolders)),
        setup.runtime.world,
        resume=resume,
        overwrite=overwrite,
    ) as output:
        job = Adaptation(model, head, data, chosen, request, setup)
        if output.begin(job.record("simulate")):
            output.publish(job.simulate(output).save)
    return folder
