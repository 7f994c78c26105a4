"""PØDA: styles from the scene loss alone, and a head for each prompt."""

from dataclasses import replace

from ulda.config.recipes import Job
from ulda.config.settings import Section, SimulateSettings
from ulda.methods.base import AdaptContext, Method
from ulda.models.segmenter import Segmenter, digest
from ulda.simulation.fitting import Stage1
from ulda.simulation.random_style import RandomStyle
from ulda.simulation.stored import Simulation
from ulda.simulation.styles import LABEL_LOSSES, fit_styles
from ulda.training.task import Components

PAPER_BATCH = 16


class PodaSettings(Section):
    key = "poda"
    stages = ("adapt",)

    mix: bool = False


class Poda(Method):
    name = "poda"
    points = ("layer1",)
    needs_clip = True
    head_per_prompt = True
    sections = (PodaSettings,)

    def build_recipe(self, job: Job) -> list[Section]:
        return [SimulateSettings(batch_size=PAPER_BATCH)] if job.recipe == "paper" else []

    def simulate(self, job: Stage1, segmenter: Segmenter) -> Simulation:
        alone = job.settings.changed({f"simulate.{loss}": 0 for loss in LABEL_LOSSES})
        styles = fit_styles(
            replace(job, settings=alone), segmenter, alone.simulate.images, PAPER_BATCH
        )
        return job.result(self.name, styles, backbone_digest=digest(segmenter.encoder))

    def build_components(self, context: AdaptContext) -> Components:
        assert context.simulation
        mix = context.run.settings[PodaSettings].mix
        return Components(
            feature_transforms=[RandomStyle(context.simulation, context.prompt, mix=mix)]
        )
