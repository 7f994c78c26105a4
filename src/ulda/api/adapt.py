"""`ulda.adapt`: import, teacher, both stages, control, scores and native export."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from ulda.api.adaptation import Adaptation
from ulda.api.evidence import format_command
from ulda.api.export import write_native
from ulda.api.framing import framing_fields
from ulda.api.import_model import declare_classes, import_for_adaptation, is_importable_source
from ulda.api.inputs import DataInput, FileInput, Input, MethodInput, ModelInput, SimulationInput
from ulda.api.options import FitOptions, Setup
from ulda.api.output_directory import MODEL_FILES, Output, open_run
from ulda.api.paths import OutputDirectory
from ulda.api.saving import save_trained
from ulda.api.scenes import declare_request, resolve_request
from ulda.api.supervision import Supervision
from ulda.api.teacher import AUTO_TEACHER, NO_TEACHER, TeacherStage
from ulda.api.time_estimates import TimeEstimator
from ulda.api.torch_models import load_each_head
from ulda.api.verdict import REPORT_FILE, SCORES_FILE, Verdict
from ulda.config import defaults
from ulda.config.settings import ScalesLike, SizeLike, parse_scales
from ulda.data.dataset import Dataset, open_dataset
from ulda.errors import UldaError, listed
from ulda.inference.model import Model, ModelLike
from ulda.inference.torch_model import TorchModel
from ulda.io.files import PathLike, as_path
from ulda.io.images import Pixels, pixel_digest, read_image
from ulda.io.writing import remove
from ulda.methods.base import Method
from ulda.methods.finetune import Finetune
from ulda.methods.registry import MethodLike, find_method, resolve_method
from ulda.methods.ulda_plus import UldaPlus
from ulda.models.config import ModelConfig
from ulda.models.imported import Imported
from ulda.models.imported.describing import ClassesLike, NormalisationLike
from ulda.models.segmenter import Segmenter
from ulda.runtime.devices import Runtime
from ulda.runtime.distributed import World
from ulda.runtime.launching import on_devices
from ulda.runtime.schedule import Stage
from ulda.simulation.prompts import Prompts
from ulda.simulation.request import ConditionRequest, Conditions, Examples, Sentences
from ulda.simulation.stored import Simulation
from ulda.training.run import Run

ADAPT_FILES = (*MODEL_FILES, SCORES_FILE, REPORT_FILE, "native/", "teacher/", "control/")


@on_devices
def adapt(
    model: ModelLike,
    data: PathLike,
    *,
    out: PathLike,
    conditions: Conditions = (),
    prompts: Prompts = (),
    unlabelled: PathLike | Iterable[PathLike] = (),
    labelled: PathLike | None = None,
    control: bool = False,
    teacher: ModelLike | None = None,
    steps: int | None = None,
    classes: ClassesLike | None = None,
    normalize: NormalisationLike | None = None,
    channel_order: str | None = None,
    checkpoint: PathLike | None = None,
    key: str | None = None,
    size: SizeLike | None = None,
    avoid: Sentences = (),
    examples: Examples = (),
    method: MethodLike | None = None,
    simulation: PathLike | None = None,
    target_image: PathLike | None = None,
    head: str | None = None,
    scales: ScalesLike | None = None,
    devices: int | None = None,
    tensorboard: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    **options: Unpack[FitOptions],
) -> Path:
    """Adapt a network to night and bad weather, score it, and return the output directory.

    `model` is a model, or anything that `import_checkpoint` takes, with that function's options.
    With no `conditions`, `prompts` or `simulation`, every built-in condition is used.
    `unlabelled` and `labelled` are real frames of the target; the result is then not zero-shot.
    `teacher` is "auto", "none" or a model; by default the recipe decides.
    `control` also trains `finetune` for as long, and adds it to the comparison.
    """
    arguments = {k: v for k, v in locals().items() if k != "options"} | dict(options)
    stored = None if simulation is None else Simulation.load(simulation)
    default_name = stored.config.method if stored else defaults.METHOD
    chosen = resolve_method(method) if method else find_method(default_name)
    setup, output_directory = Setup(options, {"adapt.steps": steps}), as_path(out)
    runtime, chosen_scales, dataset = setup.runtime, parse_scales(scales), open_dataset(data)
    target = _read_target_image(chosen, target_image, data)
    request = ConditionRequest.parse(prompts, conditions, avoid, examples)
    request = _complete_request(request, chosen, stored)
    supervision = Supervision(dataset, unlabelled, labelled, runtime.progress)
    if control and isinstance(chosen, Finetune):
        raise UldaError("--method finetune is the control itself. Leave out --control.")
    import_options = {name: arguments[name] for name in _IMPORT_OPTIONS}
    needs_import = _check_import(model, import_options)
    inputs: dict[str, Input] = {
        **setup.inputs,
        **declare_request(request),
        **declare_classes(classes),
        **supervision.declare_inputs(),
        "model": FileInput(str(model)) if needs_import else ModelInput(model),
        "method": MethodInput(chosen),
        "checkpoint": FileInput(checkpoint),
        "teacher": ModelInput(None if teacher in (AUTO_TEACHER, NO_TEACHER) else teacher),
        "data": DataInput(dataset),
        "simulation": SimulationInput(simulation),
        "target_image": FileInput(target_image),
    }
    names = (*ADAPT_FILES, *chosen.subfolders)
    declared_output = OutputDirectory(output_directory, names, bool(chosen.subfolders))
    with (
        open_run(
            inputs, declared_output, runtime.world, resume=resume, overwrite=overwrite
        ) as output,
        _import_if_needed(model, needs_import, import_options, dataset, output, runtime) as source,
    ):
        job = Adaptation(source, head, data, chosen, request, setup, str(model))
        job.check_trainable()
        run = setup.run("adapt", job.source, job.settings, output)
        if stored:
            job.check(stored, simulation)
        teaching = TeacherStage(teacher, source, data, job, supervision, labelled)
        record = job.record(
            *(["adapt"] if stored else ["simulate", "adapt"]),
            *teaching.list_setting_stages(),
            *["labelled"] * (labelled is not None),
            scales=chosen_scales,
            teacher=teaching.mode,
            control=control,
            imported_network_digest=ModelInput(source if needs_import else None).compute_digest(),
        )
        if stored:  # its stage 1 stands in for the one that the settings describe
            record["stage_1"] = stored.config.run.get("settings")
        score_settings = job.settings.score
        verdict = Verdict(job.dataset, score_settings, runtime) if score_settings.enabled else None
        scoring = {"held_out_data_or_scoring_digest": verdict.compute_digest() if verdict else None}
        if not output.begin(record, scoring):
            return output_directory
        job.check_skill()
        supervision.check_inputs(job.classes, job.name, job.source.split)
        kept = job.kept_simulation(output, stored) if chosen.simulates else None
        with runtime.progress.schedule.plan_stages(
            _plan_stages(job, run, teaching, control, verdict)
        ):
            teaching.load_teacher(output, kept)
            heads, kept = job.train_heads(run, output.log(tensorboard), kept, target, supervision)
            if control:
                _train_control(source, data, head, chosen_scales, job, output)
            provenance = supervision.describe_training(job.source.split, teaching.list_parents())
            provenance["seen_images"] += (() if target is None else (pixel_digest(target),)) + (
                kept.config.seen_images if kept else ()
            )
            config = job.config.sized(chosen_scales).model_copy(
                update={
                    "classes": job.classes,
                    "heads": tuple(heads),
                    "method": chosen.name,
                    "prompts": request.prompts,
                    **framing_fields(job.source, job.settings),
                    **provenance,
                    "run": output.fingerprint,
                    "source": job.config.lineage() | teaching.describe_lineage(),
                }
            )
            command = format_command("adapt", arguments, runtime)

            def save_results(results: Path) -> None:
                if kept:
                    kept.save(results)
                save_trained(results, list(heads.values()), config, run)
                if verdict:
                    runtime.progress.schedule.start_stage("score")
                    local_runtime = replace(runtime, world=World())
                    models = _list_compared(job, heads, results, output_directory, local_runtime)
                    verdict.write_files(models, kept, results, command, local_runtime)
                if len(heads) == 1 and isinstance(network := next(iter(heads.values())), Imported):
                    write_native(network.cpu(), config, results / "native")

            output.publish(save_results)
    return output_directory


_IMPORT_OPTIONS = ("classes", "normalize", "channel_order", "checkpoint", "key", "size")


def _read_target_image(method: Method, image: PathLike | None, data: PathLike) -> Pixels | None:
    if method.one_shot and image is None:
        raise UldaError(
            f"The method {method.name} needs one image of the target. Pass --target-image FILE."
        )
    if image is not None and not method.one_shot:
        raise UldaError(
            f"The method {method.name} sees no target image. "
            f"Leave out --target-image {image}, or use --method sm-ppm."
        )
    return None if image is None else read_image(image, open_dataset(data).description.bit_depth)


def _complete_request(
    request: ConditionRequest, method: Method, stored: Simulation | None
) -> ConditionRequest:
    if method.simulates:
        if not (request or stored) and isinstance(method, UldaPlus):
            request = ConditionRequest.from_builtin_conditions()
        return resolve_request(request, method, stored)
    values = {
        "--example": request.examples,
        "--prompt": request.sentences,
        "--condition": request.conditions,
        "--simulation": stored,
    }
    if option := next((option for option, value in values.items() if value), None):
        raise UldaError(
            f"The method {method.name} simulates nothing, so {option} would have no effect. "
            "Leave it out, or choose another --method."
        )
    return request


def _check_import(model: ModelLike, import_options: Mapping[str, Any]) -> bool:
    """Return whether `model` must be imported first."""
    if is_importable_source(model):
        return True
    if given := [name for name, value in import_options.items() if value is not None]:
        options = listed(f"--{name.replace('_', '-')}" for name in given)
        raise UldaError(
            f"{model} is not a network to import, so {options} would have no effect. Leave that "
            "out, or give the network's own files."
        )
    return False


@contextmanager
def _import_if_needed(
    model: ModelLike,
    needs_import: bool,
    import_options: Mapping[str, Any],
    dataset: Dataset,
    output: Output,
    runtime: Runtime,
) -> Iterator[ModelLike]:
    """The import is deterministic, so a resumed run repeats it."""
    if not needs_import:
        yield model
        return
    directory = output.work / "imported"
    try:
        yield runtime.world.rank_zero(
            lambda: import_for_adaptation(str(model), dataset, directory, runtime, **import_options)
        )
    finally:
        if runtime.world.rank == 0:
            remove(directory)


def _plan_stages(
    job: Adaptation, run: Run, teaching: TeacherStage, control: bool, verdict: Verdict | None
) -> Iterator[Stage]:
    estimator = TimeEstimator(run, job.segmenter)
    yield from teaching.plan_stages(estimator)
    seconds_per_pixel = estimator.network_seconds_per_pixel
    seconds = estimator.estimate_training(run.loop, seconds_per_pixel)
    head_count = len(job.prompts) if job.method.head_per_prompt else 1
    yield from [Stage("adapt", seconds, "Adapting", "network")] * head_count
    if control:
        yield Stage("control", seconds, "Adapting", "network")
    if verdict:
        pixels_per_frame = sum(scale**2 for scale in job.config.scales)
        model_count = 1 if run.loop.tune == "head" else 2 + control  # a frozen backbone runs once
        frame_count = verdict.count_frames(len(job.prompts)) * pixels_per_frame * model_count
        yield Stage("score", estimator.estimate_prediction(frame_count, seconds_per_pixel))


def _train_control(
    source: ModelLike,
    data: PathLike,
    head: str | None,
    scales: ScalesLike | None,
    job: Adaptation,
    output: Output,
) -> None:
    """With the same settings for stage 2, and with the train split alone."""
    job.setup.runtime.progress.say("Training the control, finetune")
    job.setup.runtime.progress.schedule.start_stage("control")
    stage_2 = {k: v for k, v in job.settings.flat().items() if k.startswith("adapt.")}
    adapt(
        source,
        data,
        out=output.get_stage_directory("control"),
        method=Finetune.name,
        head=head,
        scales=scales,
        teacher=NO_TEACHER,
        resume=True,
        **job.setup.build_stage_options(("scale",), stage_2 | {"adapt.check": False}),
    )


def _list_compared(
    job: Adaptation,
    heads: Mapping[str, Segmenter],
    results: Path,
    output_directory: Path,
    runtime: Runtime,
) -> list[Mapping[str, Model]]:
    """The source model, any control, and the result, under the names that the user knows."""
    config = ModelConfig.describing(results)
    same_scales = {"scales": config.scales, "small_side": config.small_side}
    source_config = job.config.model_copy(update=same_scales)
    source = TorchModel(job.name, source_config, job.segmenter, runtime)
    controls = []
    if (results / "control").is_dir():
        controls.append(load_each_head(results / "control", None, False, runtime))
        for model in controls[0].values():
            model.name = str(output_directory / "control")
    adapted = {
        name: TorchModel(
            str(output_directory), config.model_copy(update={"heads": (name,)}), head, runtime
        )
        for name, head in heads.items()
    }
    return [{source.head: source}, *controls, adapted]
