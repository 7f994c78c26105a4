"""The two stages of adapting a model, which `simulate` and `adapt` put together."""

from dataclasses import replace
from typing import Any

from ulda.api.fingerprint import compute_fingerprint, hash_classes
from ulda.api.framing import framed_for
from ulda.api.options import Setup
from ulda.api.output_directory import Output
from ulda.api.supervision import Supervision
from ulda.api.torch_models import open_segmenter
from ulda.data.batch import to_tensor
from ulda.data.checks import checked_source
from ulda.data.dataset import SOURCE_SPLIT, open_dataset
from ulda.errors import UldaError, listed
from ulda.evaluation.domains import Domain
from ulda.evaluation.sanity import require_skill
from ulda.inference.model import ModelLike
from ulda.inference.sizing import Sizing
from ulda.inference.torch_model import TorchModel, resized, views
from ulda.io.files import PathLike
from ulda.io.images import Pixels
from ulda.methods.base import AdaptContext, Method
from ulda.models.config import ONLY_HEAD
from ulda.models.imported import Imported, Module, OnnxGraph
from ulda.models.segmenter import Segmenter, digest
from ulda.runtime.seeding import seeded
from ulda.simulation.fitting import Stage1
from ulda.simulation.request import ConditionRequest
from ulda.simulation.stored import Simulation, SimulationConfig
from ulda.training.finetuning import Finetuning
from ulda.training.log import Log
from ulda.training.run import Run
from ulda.training.trainer import Trainer


class Adaptation:
    """A source model with its data and settings, ready for either stage."""

    def __init__(
        self,
        model: ModelLike,
        head: str | None,
        data: PathLike,
        method: Method,
        request: ConditionRequest,
        setup: Setup,
        name: str | None = None,
    ) -> None:
        self.name = name or str(model)
        self.method, self.request, self.setup = method, request, setup
        self.prompts = request.prompts
        self.segmenter, self.config = open_segmenter(model, head)
        method.check_backbone(self.config.backbone, self.name, self.segmenter.points)
        self.dataset = dataset = open_dataset(data).in_order_of(self.config.classes, self.name)
        # The data file may word a class for CLIP better than it did at training time.
        worded = zip(self.config.classes, dataset.description.classes, strict=True)
        self.classes = tuple(
            c.model_copy(update={"text": entry.text or c.text}) for c, entry in worded
        )
        source = checked_source(dataset, setup.runtime.progress)
        self.source, scale = framed_for(self.config, source)
        setup.changes = {"mosaic": self.config.mosaic} | setup.changes
        job = setup.job(self.source, self.config.backbone, scale)
        if isinstance(self.segmenter, Imported):
            is_transformer = self.segmenter.is_transformer
            job = replace(
                job, imported_kind="imported-transformer" if is_transformer else "imported"
            )
        self.settings = setup.settings(job, method)

    def check_trainable(self) -> None:
        network, heads = self.segmenter, self.method.head_per_prompt and len(self.prompts) > 1
        if isinstance(network, OnnxGraph):
            raise UldaError(
                f"{self.name} is an ONNX graph, which can be scored and run but not trained. "
                "Import the PyTorch network that it was exported from."
            )
        if isinstance(network, Module) and not network.has_code:
            raise UldaError(
                f"{self.name} holds no code for its module. Run 'ulda export --format native', "
                "load those weights into the module, and adapt what ulda.wrap makes of it."
            )
        tunes_ours = not isinstance(network, Imported) and self.settings.adapt.tune != "head"
        if heads and (tunes_ours or isinstance(network, Module)):
            raise UldaError(
                f"The method {self.method.name} trains a head for each prompt, and {self.name} "
                "would need a whole network for each. Give one prompt at a time"
                f"{', or --set tune=head' * tunes_ours}."
            )

    def check_skill(self) -> None:
        """The classes and normalisation of a network that was just imported are unproven."""
        if (
            isinstance(self.segmenter, Imported)
            and self.config.method == "imported"
            and self.settings.adapt.check
        ):
            model = TorchModel(self.name, self.config, self.segmenter, self.setup.runtime)
            domain = Domain(SOURCE_SPLIT, self.dataset, self.source.split)
            require_skill(model, domain, self.source.width, self.source.height)

    def record(self, *stages: str, **options: Any) -> dict[str, Any]:
        return self.setup.record(
            self.method.settings_used(self.settings, *stages),
            head=self.config.heads[0],
            method=self.method.name,
            **self.request.to_record(),
            class_list_digest=hash_classes(self.classes),
            **options,
        )

    def simulate(self, output: Output) -> Simulation:
        job = Stage1(
            self.source,
            self.classes,
            self.request,
            self.settings,
            self.setup.seed,
            self.setup.runtime,
            output.checkpoints,
            self.setup.weights,
        )
        run = output.world.rank_zero(
            lambda: compute_fingerprint(output.inputs, self.record("simulate"))
        )
        return self.method.simulate(job, self.segmenter).with_config(run=run)

    def check(self, simulation: Simulation, origin: object) -> None:
        """Refuse a stored simulation that was made for something else."""
        stored = simulation.config
        if stored.method != self.method.name:
            raise UldaError(
                f"{origin} was simulated for {stored.method}. Pass --method {stored.method}, "
                "or simulate again."
            )
        if {p.text for p in stored.prompts} != {p.text for p in self.prompts}:
            raise UldaError(
                f"{origin} was simulated for other prompts: "
                f"{listed(repr(p.text) for p in stored.prompts)}. "
                "Leave out --prompt to use those, or simulate again."
            )
        if simulation.has_styles and stored.backbone_digest != digest(self.segmenter.encoder):
            raise UldaError(
                f"The styles in {origin} belong to another backbone than {self.name}'s. "
                "Simulate again."
            )
        simulation.require_classes(self.classes, origin, self.name)

    def kept_simulation(self, output: Output, given: Simulation | None) -> Simulation:
        """Stage 1, run at most once however often the run is resumed."""
        if not output.world.rank_zero((output.state / SimulationConfig.JSON_FILE).exists):
            made = given or self.simulate(output)
            output.world.rank_zero(lambda: made.save(output.state))
        return Simulation.load(output.state)

    def train_heads(
        self,
        run: Run,
        log: Log,
        simulation: Simulation | None,
        target: Pixels | None,
        supervision: Supervision,
    ) -> tuple[dict[str, Segmenter], Simulation | None]:
        """Stage 2: the heads by name, and the simulation with whatever the method learned."""
        prompt_of: dict[str, int | None] = {ONLY_HEAD: None}
        if simulation and self.method.head_per_prompt:
            texts = [prompt.text for prompt in simulation.config.prompts]
            prompt_of = {prompt.name: texts.index(prompt.text) for prompt in self.prompts}
        source, heads, shot = run.runtime.place(self.segmenter), {}, None
        if target is not None:
            sizing = replace(Sizing.of(self.config), scales=(1,))
            [shot] = views(sizing, resized(sizing, to_tensor(target[None], run.runtime.device)))
        for part, (name, prompt) in enumerate(prompt_of.items()):
            if prompt is not None:
                run.runtime.progress.say(f"Head {part + 1} of {len(prompt_of)}: {name}")
            with seeded(run.seed, "contribution"):
                context = AdaptContext(run, source, self.classes, simulation, prompt, shot)
                components = self.method.build_components(context)
            finetuning, directory = Finetuning(source, run), run.checkpoints.folder
            assert directory
            components = supervision.extend_components(
                components, finetuning, self.classes, directory
            )
            run.runtime.progress.schedule.start_stage("adapt")
            trainer = Trainer(finetuning, components)
            heads[name] = trainer.fit(log, part, self.settings.adapt.keep)
        learned = components.get_learned_tensors() if components.get_learned_tensors else {}
        return heads, simulation and simulation.with_learned(learned)
