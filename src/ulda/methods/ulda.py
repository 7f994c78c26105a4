"""The paper's method: styles on CLIP's low-level feature, rectified by the prompt."""

from torch import Tensor

from ulda.config.settings import Section, Weight
from ulda.methods.base import AdaptContext, Method
from ulda.models.segmenter import Segmenter, digest
from ulda.simulation.fitting import Stage1
from ulda.simulation.pin import Rectifier, pin, rectified
from ulda.simulation.random_style import RandomStyle
from ulda.simulation.stored import Simulation
from ulda.simulation.styles import fit_styles
from ulda.training.task import Components


class RectifierSettings(Section):
    key = "rectifier"
    stages = ("adapt",)

    enabled: bool = True
    lr: Weight = 0.001
    beta_lr: Weight = 0.0001


class RectifiedStyle(RandomStyle):
    def __init__(self, simulation: Simulation) -> None:
        super().__init__(simulation)
        self.rectifier = Rectifier(self.prompts.shape[-1], self.mu.shape[-1])

    def forward(self, features: Tensor, rng_keys: Tensor) -> Tensor:
        mu, sigma, prompts = self.sample_styles(rng_keys)
        return rectified(pin(features, mu, sigma), *self.rectifier(prompts))

    def get_learned_tensors(self) -> dict[str, Tensor]:
        mu, sigma = self.rectifier(self.prompts)
        return {"rectifier.mu": mu, "rectifier.sigma": sigma}


class Ulda(Method):
    name = "ulda"
    points = ("layer1",)
    needs_clip = True
    sections = (RectifierSettings,)

    def simulate(self, job: Stage1, segmenter: Segmenter) -> Simulation:
        styles = fit_styles(job, segmenter, job.settings.simulate.images)
        return job.result(self.name, styles, backbone_digest=digest(segmenter.encoder))

    def build_components(self, context: AdaptContext) -> Components:
        assert context.simulation
        settings = context.run.settings[RectifierSettings]
        if not settings.enabled:
            return Components(feature_transforms=[RandomStyle(context.simulation)])
        style = RectifiedStyle(context.simulation)
        maps = [*style.rectifier.to_mu.parameters(), *style.rectifier.to_sigma.parameters()]
        return Components(
            feature_transforms=[style],
            parameter_groups=[
                {"params": maps, "lr": settings.lr},
                {"params": [style.rectifier.beta], "lr": settings.beta_lr},
            ],
            get_learned_tensors=style.get_learned_tensors,
        )
