"""CLIPstyler as a baseline: stylise source crops, then train a head on each prompt's."""

from ulda.config.recipes import Job
from ulda.config.settings import Count, Section, SimulateSettings
from ulda.methods.base import AdaptContext, Method
from ulda.models.segmenter import Segmenter
from ulda.simulation.fitting import Stage1
from ulda.simulation.stored import GALLERY, Simulation
from ulda.simulation.styler.gallery import fill_gallery, gallery_source
from ulda.training.pipeline import DataSource
from ulda.training.task import Components

_SMALL_CONTENT_NETWORK = "resnet18.a1_in1k"


class ClipStylerSettings(Section):
    key = "clipstyler"
    stages = ("simulate",)

    content: str = "vgg19.tv_in1k"
    patches: Count = 64


class ClipStyler(Method):
    name = "clipstyler"
    head_per_prompt = True
    subfolders = (f"{GALLERY}/",)
    sections = (ClipStylerSettings,)

    def build_recipe(self, job: Job) -> list[Section]:
        full_length = SimulateSettings(steps=200)  # a new U-Net needs them just to redraw the image
        if job.recipe == "paper":
            return [full_length]
        if job.recipe == "quick":
            return [ClipStylerSettings(content=_SMALL_CONTENT_NETWORK, patches=4)]
        patches = 64 if job.gpu else 8
        return [full_length, ClipStylerSettings(content=_SMALL_CONTENT_NETWORK, patches=patches)]

    def simulate(self, job: Stage1, segmenter: Segmenter) -> Simulation:
        own = job.settings[ClipStylerSettings]
        return fill_gallery(job, self.name, own.content, own.patches)

    def build_components(self, context: AdaptContext) -> Components:
        assert context.simulation and context.prompt is not None
        source = gallery_source(context.simulation, context.prompt, context.classes)
        return Components(train_frames=DataSource(source.split), framing=(source, 1.0))
