"""Each piece of work that the speed benchmark times, as the baseline, a peer and ulda do it."""

import copy
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import literal
import numpy as np
import torch
import torch.nn.functional as F

import ulda
from ulda.api.options import Setup
from ulda.api.torch_models import open_segmenter
from ulda.config.settings import SimulateSettings
from ulda.data.batch import to_tensor
from ulda.data.checks import checked_source
from ulda.data.crops import Crops
from ulda.data.dataset import open_dataset
from ulda.data.synthetic import draw_scene, write_scenes
from ulda.methods import Settings
from ulda.methods.base import AdaptContext
from ulda.methods.ulda import Ulda
from ulda.methods.ulda_plus import UldaPlus
from ulda.models.checkpoints import Checkpoints
from ulda.models.folder import describe, save_model
from ulda.models.optimizers import make_optimizer
from ulda.models.segmenter import EncoderDecoder
from ulda.runtime.seeding import seeded
from ulda.simulation.alignment import Projectors
from ulda.simulation.fitting import Stage1
from ulda.simulation.pin import statistics
from ulda.simulation.prompts import class_phrase
from ulda.simulation.request import ConditionRequest
from ulda.simulation.styles import Objective, optimise
from ulda.training.finetuning import Finetuning
from ulda.training.run import Run
from ulda.training.task import Components
from ulda.training.trainer import Trainer

HAS_PEER = bool(find_spec("segmentation_models_pytorch"))
PROMPTS = (
    "driving at night",
    "driving in fog",
    "driving under rain",
    "driving in snow",
    "driving in sandstorm",
    "driving through fire",
)


@dataclass(frozen=True)
class Sizes:
    crop: int = 352
    crops: int = 2
    prompts: int = 6
    source_batch: int = 2
    adapt_batch: int = 4
    frame: tuple[int, int] = (2048, 1024)
    steps: int = 100


SIZES = {
    "cpu": Sizes(),
    "paper": Sizes(crop=768, adapt_batch=8),
    "tiny": Sizes(64, 2, 2, 2, 2, (96, 64), 3),
}


class Bench:
    """The networks and inputs that every contender shares.

    With no `model` the head is random, and with no `data` the frames are synthetic.
    """

    def __init__(self, folder: Path, sizes: Sizes, options, model=None, data=None):
        unchecked = {"settings": {"simulate.check_prompts": False}}  # the weights may be random
        self.folder, self.sizes, self.setup = folder, sizes, Setup(options | unchecked)
        self.runtime, self.device = self.setup.runtime, self.setup.runtime.device
        self.data = data or write_scenes(folder / "data", 8, 1, (sizes.crop * 4 // 3, sizes.crop))
        dataset = open_dataset(self.data)
        source, request = (
            checked_source(dataset, self.runtime.progress),
            ConditionRequest.parse(PROMPTS[: sizes.prompts]),
        )
        self.job = Stage1(
            source,
            dataset.classes,
            request,
            self.setup.settings(self.setup.job(source, "dinov2-b"), UldaPlus()),
            0,
            self.runtime,
            Checkpoints(),
            self.setup.weights,
        )
        self.clip, self.model = self.job.clip, model or folder / "model"
        if not model:
            with seeded("head"):
                segmenter = EncoderDecoder(
                    self.clip.tower, self.clip.tower.new_head(len(dataset.classes))
                )
            config = describe(
                segmenter, classes=dataset.classes, backbone="clip-rn50", method="source"
            )
            save_model(self.model, [segmenter], config)
        self.segmenter = open_segmenter(self.model, None)[0]
        prompts = request.prompts
        self.prompts = self.clip.texts([prompt.text for prompt in prompts])
        phrases = [class_phrase(c.text, p.text) for p in prompts for c in dataset.classes]
        self.class_texts = self.clip.texts(phrases, 10).unflatten(0, (len(prompts), -1))

    def batch(self, count):
        crops = Crops(self.job.source.split, 0, (self.sizes.crop,) * 2)
        return next(crops.batches(range(count), count, self.device))

    def ours(self):
        return self.runtime.place(copy.deepcopy(self.segmenter))

    def build_finetuning(self):
        """With the paper's settings."""
        run = Run("adapt", self.job.source, Settings(), 0, self.runtime, Checkpoints())
        return Finetuning(self.ours(), run)

    def baseline(self):
        head = copy.deepcopy(self.segmenter.head).to(self.device)
        return literal.Network(self.clip.model.visual, head)

    def peer(self):
        import segmentation_models_pytorch as smp

        network = smp.DeepLabV3Plus("resnet50", encoder_weights=None, classes=len(self.job.classes))
        return network.to(self.device)

    def objective(self, **settings):
        segmenter = self.ours().requires_grad_(False)
        with seeded("projectors"):
            projectors = Projectors(
                len(self.prompts), 4 * self.clip.tower.width, self.prompts.shape[1]
            )
        return Objective(
            segmenter.backbone,
            segmenter.head,
            self.clip,
            projectors.to(self.device),
            self.prompts,
            self.class_texts,
            SimulateSettings(**settings),
            self.runtime,
        )


def descending(loss, parameters):
    optimizer = make_optimizer("sgd", [{"params": list(parameters), "lr": 1e-4}], 1e-4)

    def step():
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def stage1_step(bench):
    batch, network = bench.batch(bench.sizes.crops), bench.baseline()
    network.head.requires_grad_(False)
    f, projectors = network.low_level(batch.images), bench.objective().projectors
    mu, sigma = (own.repeat(len(bench.prompts), 1, 1).requires_grad_() for own in statistics(f))
    inputs = (projectors, f, batch.labels, mu, sigma, bench.prompts, bench.class_texts)
    leaves = [mu, sigma, *projectors.parameters()]
    yield "baseline", descending(lambda: network.stage1_losses(*inputs)["total"], leaves)
    steps = optimise(bench.objective(steps=10**6), batch)
    yield "ulda", lambda: next(steps)


def _our_step(bench, batch, components):
    trainer = Trainer(bench.build_finetuning(), components)

    def step():
        trainer.compute_gradients(batch)
        trainer.optimizer.step()

    return step


def _literal_step(bench, batch, restyle, extra=()):
    network = bench.baseline()
    network.head.train()

    def loss():
        logits = network.logits(restyle(network.low_level(batch.images)), batch.labels.shape[1:])
        return F.cross_entropy(logits, batch.labels, ignore_index=255)

    return descending(loss, [*network.head.parameters(), *extra])


def source_step(bench):
    batch = bench.batch(bench.sizes.source_batch)
    yield "baseline", _literal_step(bench, batch, lambda f: f)
    if HAS_PEER:
        peer, images = bench.peer(), batch.images.contiguous()

        def loss():
            return F.cross_entropy(peer(images), batch.labels, ignore_index=255)

        yield "peer", descending(loss, peer.parameters())
    yield "ulda", _our_step(bench, batch, Components())


def rectified_styles(bench):
    shape = (len(bench.prompts), 2, 4 * bench.clip.tower.width)
    tensors = {"styles.mu": torch.rand(shape), "styles.sigma": torch.rand(shape)}
    simulation = bench.job.result("ulda", tensors | {"prompts": bench.prompts.cpu()})
    run = bench.build_finetuning().run
    return Ulda().build_components(AdaptContext(run, bench.ours(), bench.job.classes, simulation))


def stage2_step(bench):
    batch, components = bench.batch(bench.sizes.adapt_batch), rectified_styles(bench)
    styles = components.feature_transforms[0].to(bench.device)
    mu, sigma, texts = styles.sample_styles(batch.rng_keys)

    def restyle(f):
        return literal.rectify(styles.rectifier, literal.pin(f, mu, sigma), texts)

    yield "baseline", _literal_step(bench, batch, restyle, styles.rectifier.parameters())
    yield "ulda", _our_step(bench, batch, components)


def prediction(bench):
    """From RGB bytes to a mask, both in the host's memory."""
    pixels, network = np.array(draw_scene(0, bench.sizes.frame)[0]), bench.baseline()

    def predicting(logits):
        def predict():
            with torch.inference_mode():
                images = to_tensor(pixels[None], bench.device).contiguous()
                return logits(images)[0].max(0).indices.byte().cpu().numpy()

        return predict

    yield "baseline", predicting(lambda x: network.logits(network.low_level(x), x.shape[2:]))
    if HAS_PEER:
        yield "peer", predicting(bench.peer().eval())
    # As a mosaic, or ulda would shrink the frame and the others would not.
    options = {"device": str(bench.device), "precision": bench.runtime.precision}
    model = ulda.load(bench.model, mosaic=True, **options)
    yield "ulda", lambda: model.predict(pixels)
    if bench.device.type == "cpu":
        path = ulda.export(
            bench.model, out=bench.folder / "int8.onnx", int8=bench.data, mosaic=True
        )
        quantised = ulda.load(path)
        yield "ulda int8", lambda: quantised.predict(pixels)


def scene_fit(bench):
    """All that `ulda-plus` does in stage 1 on the default backbone, once CLIP is loaded."""
    return UldaPlus().simulate(bench.job, None)


def convergence(bench):
    """The losses of the paper's SGD at its end, and of the `standard` optimiser at each step.

    The projectors alone could lower the total, so the scene loss is reported too.
    """
    batch, fast = bench.batch(bench.sizes.crops), bench.job.settings.simulate

    def trajectory(**settings):  # each loss is measured before its step
        for losses, _ in optimise(bench.objective(steps=bench.sizes.steps + 1, **settings), batch):
            yield {name: round(float(losses[name]), 4) for name in ("total", "scene")}

    *_, goal = trajectory()
    return goal, trajectory(optimizer=fast.optimizer, lr=fast.lr, projector_lr=fast.projector_lr)
