"""Our method: images rendered by the fitted scene model, and ULDA's styles where they apply."""

from dataclasses import replace

from ulda.config.recipes import Job
from ulda.config.settings import AdaptSettings, Section
from ulda.methods.base import AdaptContext, Method
from ulda.models.clip_resnet import ClipResNet
from ulda.models.segmenter import Segmenter, digest
from ulda.simulation.fitting import Stage1
from ulda.simulation.random_style import RandomStyle
from ulda.simulation.scene.fit import fit_scene
from ulda.simulation.scene.settings import SceneSettings
from ulda.simulation.stored import Simulation
from ulda.simulation.styles import fit_styles
from ulda.training.task import Components
from ulda.transforms.renderer.parameters import PARAMETERS


class UldaPlus(Method):
    name = "ulda-plus"
    sections = (SceneSettings,)

    def build_recipe(self, job: Job) -> list[Section]:
        if job.recipe != "standard":
            return [SceneSettings(candidates=320)] if job.recipe == "quick" else []
        sections: list[Section] = [SceneSettings(candidates=2560)] if job.gpu else []
        if job.network == "clip":  # its features of a dark image are too poor for a head to mend
            sections.append(AdaptSettings(tune="all", backbone_lr=0.1, lr=3e-4, keep=0.25))
        return sections

    def simulate(self, job: Stage1, segmenter: Segmenter | None) -> Simulation:
        fit, styles, backbone_digest = fit_scene(job), {}, ""
        if (
            segmenter
            and job.request.sentences
            and isinstance(segmenter.encoder, ClipResNet)
            and job.settings[SceneSettings].styled
        ):
            styles = fit_styles(
                replace(job, request=job.request.describe_conditions()),
                segmenter,
                max(1, job.settings.simulate.images // 2),
            )
            backbone_digest = digest(segmenter.encoder)
        scenes = {f"scene.{name}": fit.conditions[..., n] for n, name in enumerate(PARAMETERS)}
        return job.result(
            self.name,
            scenes | styles,
            backbone_digest=backbone_digest,
            roles=fit.roles,
            horizon=fit.horizon,
            matches=fit.matches,
            interpretations=fit.interpretations,
            shares=fit.shares,
        )

    def build_components(self, context: AdaptContext) -> Components:
        simulation, settings = context.simulation, context.run.settings[SceneSettings]
        assert simulation
        class_names = [c.name for c in context.classes]
        renderer = simulation.build_renderer(class_names, probability=1 - settings.clean)
        components = Components(transforms=[renderer])
        if simulation.has_styles and settings.styled:
            components.feature_transforms.append(
                RandomStyle(simulation, probability=settings.styled)
            )
        return components
