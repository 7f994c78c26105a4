"""`ulda.distill`."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from ulda.api.adaptation import Adaptation
from ulda.api.fingerprint import hash_classes
from ulda.api.framing import framing_fields
from ulda.api.inputs import DataInput, ModelInput, SimulationInput
from ulda.api.options import FitOptions, Setup
from ulda.api.output_directory import MODEL_FILES, open_run
from ulda.api.paths import OutputDirectory
from ulda.api.saving import save_trained
from ulda.api.supervision import Supervision
from ulda.api.torch_models import load_each_head, scene_simulation
from ulda.api.train import describe_new, new_segmenter
from ulda.config import defaults
from ulda.config.settings import Settings
from ulda.data.checks import Source, checked_source
from ulda.data.classes import positions
from ulda.data.dataset import Dataset, open_dataset
from ulda.inference.model import Model, ModelLike
from ulda.io.files import PathLike, as_path
from ulda.methods.finetune import Finetune
from ulda.models.catalogue import check_backbone, is_backbone
from ulda.models.config import DISTILLED, ONLY_HEAD, ModelConfig
from ulda.models.heads import choose_head
from ulda.models.segmenter import Segmenter, digest
from ulda.runtime.launching import on_devices
from ulda.simulation.request import ConditionRequest
from ulda.training.finetuning import Finetuning
from ulda.training.task import Components
from ulda.training.trainer import Trainer


@dataclass(frozen=True)
class _Student:
    segmenter: Segmenter
    config: ModelConfig
    source: Source
    settings: Settings


@on_devices
def distill(
    teacher: ModelLike,
    data: PathLike,
    *,
    out: PathLike,
    student: ModelLike = defaults.MOBILE_BACKBONE,
    unlabelled: PathLike | Iterable[PathLike] = (),
    steps: int | None = None,
    head: str | None = None,
    devices: int | None = None,
    tensorboard: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    **options: Unpack[FitOptions],
) -> Path:
    """Train a fast network on a teacher's predictions and features, under its simulation.

    `student` is a backbone's name, or a model to go on training. `unlabelled` are images, videos
    and folders for the teacher to label; a model that saw any is not zero-shot. `head` is the
    teacher's, if it has several.
    """
    setup, folder = Setup(options, {"distill.steps": steps}), as_path(out)
    runtime, progress = setup.runtime, setup.runtime.progress
    dataset = open_dataset(data)
    supervision = Supervision(dataset, unlabelled, None, progress)
    inputs = setup.inputs | {
        "teacher": ModelInput(teacher),
        "student": ModelInput(None if _is_backbone(student) else student),
        "data": DataInput(dataset),
        **supervision.declare_inputs(),
    }
    with open_run(
        inputs,
        OutputDirectory(folder, MODEL_FILES),
        runtime.world,
        resume=resume,
        overwrite=overwrite,
    ) as output:
        heads = load_each_head(teacher, None, False, runtime)
        expert = heads[choose_head(heads, head, teacher)]
        dataset = dataset.in_order_of(expert.classes, expert.name)
        start = _student(student, data, dataset, expert, setup)
        classes, settings = start.config.classes, start.settings
        positions(classes, expert.classes, str(student), expert.name)
        run = setup.run("distill", start.source, settings, output)
        simulation = scene_simulation(teacher, expert.config)
        record = setup.record(
            settings.of_stages(["distill"]),
            head=expert.head,
            simulation_digest=simulation and SimulationInput(str(teacher)).compute_digest(),
            student=start.config.backbone,
            initial_weights_digest=digest(start.segmenter),
            class_list_digest=hash_classes(classes),
        )
        if not output.begin(record):
            return folder
        if not simulation:
            progress.warn(
                f"{teacher} has no scene model, so the student sees no rendered frames. For "
                "those, give a teacher folder that 'ulda adapt' made with its default method."
            )
        log, finetuning = output.log(tensorboard), Finetuning(start.segmenter, run)
        components = Components()
        if simulation:
            names, probability = [c.name for c in classes], 1 - settings.distill.clean
            components.transforms.append(simulation.build_renderer(names, probability=probability))
        supervision.teacher = expert
        components = supervision.extend_components(components, finetuning, classes, output.state)
        trained = Trainer(finetuning, components).fit(log)
        parents = (expert.config, start.config)
        earlier = {} if _is_backbone(student) else {"student": start.config.lineage()}
        changes = {
            "heads": (ONLY_HEAD,),
            "method": DISTILLED,
            "prompts": simulation.config.prompts if simulation else (),
            **supervision.describe_training(start.source.split, parents),
            **framing_fields(start.source, settings),
            "run": output.fingerprint,
            "source": expert.config.lineage() | earlier,
        }

        def save(results: Path) -> None:
            if simulation:
                simulation.save(results)
            save_trained(results, [trained], start.config.model_copy(update=changes), run)

        output.publish(save)
    return folder


def _is_backbone(student: ModelLike) -> bool:
    """A backbone's name wins over a folder's, for which `./` can be put before it."""
    return isinstance(student, str) and is_backbone(student)


def _student(
    student: ModelLike, data: PathLike, dataset: Dataset, teacher: Model, setup: Setup
) -> _Student:
    if isinstance(student, str) and "/" not in student and not as_path(student).exists():
        check_backbone(student)
    if not _is_backbone(student):
        job = Adaptation(student, None, data, Finetune(), ConditionRequest(), setup)
        job.check_trainable()
        job.check_skill()
        return _Student(job.segmenter, job.config, job.source, job.settings)
    segmenter = new_segmenter(str(student), len(teacher.classes), setup)
    source = checked_source(dataset, setup.runtime.progress)
    setup.changes = {"mosaic": teacher.config.mosaic} | setup.changes
    settings = setup.settings(sized := setup.job(source, str(student)))
    if settings.local_start:
        segmenter.head.start_local()
    config = describe_new(segmenter, teacher.classes, sized, source, settings)
    return _Student(segmenter, config.sized((1,)), source, settings)
