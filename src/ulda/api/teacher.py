"""The teacher of an `adapt` run: none, the user's, or one that is trained on the same data."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from ulda.api.adaptation import Adaptation
from ulda.api.options import Setup
from ulda.api.output_directory import Output
from ulda.api.supervision import Supervision
from ulda.api.time_estimates import TimeEstimator
from ulda.api.torch_models import load_each_head
from ulda.api.train import train
from ulda.config.settings import LoopSettings
from ulda.data.classes import positions
from ulda.errors import UldaError
from ulda.inference.model import Model, ModelLike
from ulda.io.files import PathLike
from ulda.io.video import is_video
from ulda.methods.finetune import Finetune
from ulda.methods.ulda_plus import UldaPlus
from ulda.models.catalogue import check_backbone
from ulda.models.config import ModelConfig
from ulda.models.heads import choose_head
from ulda.runtime.schedule import Stage
from ulda.simulation.stored import Simulation

AUTO_TEACHER, NO_TEACHER = "auto", "none"
_INHERITED_SETTINGS = (
    *(f"train.{key}" for key in LoopSettings.model_fields if key != "tune"),
    "scene.",
    "adapt.crop",
    "adapt.batch_size",
    "adapt.labelled_share",
)
"""The user's settings that also hold for the teacher. Others, such as `adapt.lr`, do not."""


class TeacherStage:
    def __init__(
        self,
        teacher: ModelLike | None,
        source: ModelLike,
        data: PathLike,
        job: Adaptation,
        supervision: Supervision,
        labelled: PathLike | None,
    ) -> None:
        """`source` is the model that `job` adapts, after any import."""
        self.source, self.data, self.labelled = source, data, labelled
        self.job, self.supervision, self.settings = job, supervision, job.settings.teacher
        has_unlabelled = bool(supervision.unlabelled_files)
        if teacher is None:
            pays = self.settings.default and isinstance(job.method, UldaPlus)
            teacher = AUTO_TEACHER if has_unlabelled or pays else NO_TEACHER
        self.mode: Literal["auto", "none", "model"] = "model"
        if teacher in (AUTO_TEACHER, NO_TEACHER):
            self.mode = "auto" if teacher == AUTO_TEACHER else "none"
        if self.mode == "none" and has_unlabelled:
            raise UldaError(
                "--unlabelled frames are labelled by a teacher. Leave out --teacher none."
            )
        if self.mode != "none" and job.method.head_per_prompt:
            raise UldaError(
                f"The method {job.method.name} trains a head for each prompt, and takes no "
                "--teacher or --unlabelled. Leave them out, or use --method ulda-plus."
            )
        if self.mode == "auto":
            check_backbone(self.settings.backbone)
        elif self.mode == "model":
            supervision.teacher = model = self._load_model(teacher)
            positions(job.classes, model.classes, job.name, model.name)
        # Without unlabelled frames, a teacher has nothing else to give.
        supervision.uses_teacher_targets = self.settings.soft_targets or not has_unlabelled
        is_specified = {"teacher.backbone", "teacher.source_steps"} & job.setup.changes.keys()
        self._adapts_source = job.config.backbone.startswith("dinov2") and not is_specified
        """Whether the source model is as good a start as a new teacher."""

    def _load_model(self, teacher: ModelLike) -> Model:
        heads = load_each_head(teacher, None, False, self.job.setup.runtime)
        return heads[choose_head(heads, None, teacher)]

    def list_setting_stages(self) -> list[str]:
        return {"auto": ["teacher", "train"], "model": ["teacher"], "none": []}[self.mode]

    def list_parents(self) -> list[ModelConfig]:
        """A teacher that is trained here has seen nothing that the result has not."""
        given = self.supervision.teacher if self.mode == "model" else None
        return [self.job.config, *([given.config] if given else [])]

    def describe_lineage(self) -> dict[str, Any]:
        teacher = self.supervision.teacher
        return {"teacher": teacher.config.lineage()} if teacher else {}

    def _build_options(self) -> Any:
        changes, options = self.job.setup.changes, {"adapt.steps": self.settings.steps}
        if "train.steps" not in changes:
            options["train.steps"] = self.settings.source_steps
        return self.job.setup.build_stage_options(_INHERITED_SETTINGS, options)

    def plan_stages(self, estimator: TimeEstimator) -> Iterator[Stage]:
        if self.mode == "none":
            return
        job, seconds_per_pixel = self.job, estimator.teacher_seconds_per_pixel
        if self.mode == "auto":
            setup = Setup(self._build_options())
            settings = setup.settings(setup.job(job.source, self.settings.backbone))
            for name, loop, title in (
                *[("teacher source", settings.train, "Training")] * (not self._adapts_source),
                ("teacher", settings.adapt, "Adapting"),
            ):
                seconds = estimator.estimate_training(loop, seconds_per_pixel)
                yield Stage(name, seconds, title, "teacher")
        files, limit = self.supervision.unlabelled_files, job.settings.distill.unlabelled_frames
        # An unlabelled frame is predicted at two scales.
        frame_count = 2.5 * (limit if any(map(is_video, files)) else min(limit, len(files)))
        if self.supervision.uses_teacher_targets:
            loop = job.settings.adapt
            crop_count = loop.steps * loop.batch_size
            is_cached = job.settings.distill.cache_teacher
            frame_count += min(crop_count, len(job.source.split)) * is_cached
        seconds = estimator.estimate_prediction(frame_count, seconds_per_pixel)
        yield Stage("labels", seconds, workload="teacher")

    def load_teacher(self, output: Output, simulation: Simulation | None) -> None:
        """Train it first, if it is `auto`. Each of its two stages is resumed separately."""
        from ulda.api.adapt import adapt

        progress = self.job.setup.runtime.progress
        if self.mode == "auto":
            source, options = self.source, self._build_options()
            if not self._adapts_source:
                progress.say(f"Training the teacher, {self.settings.backbone}")
                progress.schedule.start_stage("teacher source")
                out, backbone = output.state / "teacher-source", self.settings.backbone
                source = train(self.data, out=out, backbone=backbone, resume=True, **options)
            progress.say("Adapting the teacher")
            progress.schedule.start_stage("teacher")
            scenes = output.state / "teacher-simulation"
            is_rendered = bool(simulation and simulation.has_scene)
            if simulation and is_rendered:
                output.world.rank_zero(partial(_remove_styles(simulation).save, scenes))
            directory = adapt(
                source,
                self.data,
                out=output.get_stage_directory("teacher"),
                simulation=scenes if is_rendered else None,
                method=UldaPlus.name if is_rendered else Finetune.name,
                head=self.job.config.heads[0] if self._adapts_source else None,
                labelled=self.labelled,
                teacher=NO_TEACHER,
                resume=True,
                **options,
            )
            self.supervision.teacher = self._load_model(directory)
        progress.schedule.start_stage("labels")


def _remove_styles(simulation: Simulation) -> Simulation:
    """They belong to the source model's backbone."""
    tensors = {k: v for k, v in simulation.tensors.items() if k.startswith("scene.")}
    return replace(simulation, tensors=tensors).with_config(backbone_digest="")
