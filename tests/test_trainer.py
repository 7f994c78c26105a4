"""The step is static: it traces once, and never reads a value back from the device."""

import copy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from helpers import stage2
from timm.layers import BatchNormAct2d
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map_only

import ulda
from ulda.data.checks import Source
from ulda.data.dataset import Split, open_dataset
from ulda.methods import METHODS
from ulda.models.checkpoints import Checkpoints
from ulda.simulation.stored import Simulation
from ulda.training.distillation import add_teacher
from ulda.training.finetuning import Finetuning, synchronize_batch_norms
from ulda.training.pipeline import DataPipeline, DataSource
from ulda.training.task import Components
from ulda.training.trainer import Trainer

SETTINGS = {"adapt.crop": 64, "adapt.batch_size": 2, "adapt.dice": 1, "adapt.zoom_out": 0.75}
SETTINGS |= {"scene.styled": 0.5, "poda.mix": True, "distill.cache_teacher": False}


@pytest.fixture
def build_context(adapted, scenes):
    def build(**settings):
        inputs = {"simulation": Simulation.load(adapted), "target": torch.rand(1, 3, 64, 64)}
        context = stage2(adapted, SETTINGS | settings, prompt=0, **inputs)
        source = Source(open_dataset(scenes).split("train"), 96, 72, 72)
        return replace(context, run=replace(context.run, source=source))

    return build


def build_trainer(context, method, teacher=None):
    finetuning = Finetuning(context.segmenter, context.run)
    components = METHODS[method].build_components(context)
    if teacher:
        components.sources.append(DataSource(context.run.source.split, 0.5, shows_target=True))
        components, _ = add_teacher(components, finetuning, teacher, range(8), (), Path())
    return Trainer(finetuning, components)


def test_the_step_with_rendering_traces_once(build_context):
    trainer, counter = build_trainer(build_context(), "ulda-plus"), CompileCounter()

    @torch.compile(fullgraph=True, backend=counter)
    def compute_loss(staged):
        return trainer.task(trainer.pipeline(staged))["segmentation"]

    for staged in trainer.pipeline.stage_batches(range(20)):
        loss = compute_loss(staged)
        loss.backward()
        trainer.optimizer.step()
        trainer.optimizer.zero_grad()
    assert counter.frame_count == 1
    expected = trainer.task(trainer.pipeline(staged))["segmentation"]
    torch.manual_seed(0)
    assert compute_loss(staged).item() == pytest.approx(expected.item(), rel=0.1)


@pytest.mark.parametrize("method", [*(name for name in METHODS if name != "clipstyler"), "teacher"])
def test_a_step_runs_on_fake_cuda_tensors(method, build_context, source):
    """They have no values, and refuse to meet a CPU tensor."""
    teacher = ulda.load(source, precision=32) if method == "teacher" else None
    trainer = build_trainer(build_context(), "ulda-plus" if teacher else method, teacher)
    [staged] = trainer.pipeline.stage_batches(range(1))
    step = nn.Sequential(trainer.pipeline, trainer.task)

    def create_fake(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda")

    with FakeTensorMode(), torch.no_grad():
        state = {
            name: create_fake(x) for name, x in [*step.named_parameters(), *step.named_buffers()]
        }
        fake_batch = tree_map_only(torch.Tensor, create_fake, staged)
        losses = torch.func.functional_call(step, state, (fake_batch,))
    assert list(losses) == ["segmentation", *["predictions", "features"] * bool(teacher)]
    assert all(loss.is_cuda and loss.ndim == 0 for loss in losses.values())


def test_each_source_has_its_fraction_of_every_batch(build_context):
    run = build_context(**{"adapt.batch_size": 4}).run
    sources = [DataSource(run.source.split, weight) for weight in (0.45, 0.25, 0.3)]
    pipeline = DataPipeline(run, sources, [])
    batches = list(pipeline.stage_batches(range(50)))
    counts = torch.stack([batch.source_indices.bincount(minlength=3) for batch in batches])
    assert (counts[:, 1] == 1).all() and set(counts[:, 2].tolist()) == {1, 2}
    assert counts[:, 2].sum().item() == pytest.approx(60, abs=2)
    [resumed] = pipeline.stage_batches(range(37, 38))
    assert torch.equal(resumed.windows.pixels, batches[37].windows.pixels)


def test_frames_of_the_target_are_not_rendered(build_context):
    context = build_context(**{"scene.clean": 0, "adapt.jitter": 0})
    target = Components(sources=[DataSource(context.run.source.split, 0.5, shows_target=True)])
    rendered, plain = (
        next(Trainer(Finetuning(context.segmenter, context.run), one).iterate_batches(0))
        for one in (METHODS["ulda-plus"].build_components(context) + target, target)
    )
    assert rendered.source_indices.tolist() == [0, 1]
    assert list(map(torch.equal, rendered.images, plain.images)) == [False, True]


@pytest.mark.parametrize(
    ("memory_gb", "disk_gb", "is_decoded_again"),
    [(0, 1, False), (1e-4, 1, False), (1, 0, False), (1e-4, 1e-4, True)],
)
def test_the_frame_cache_keeps_its_limits_and_changes_no_crop(
    memory_gb, disk_gb, is_decoded_again, build_context, tmp_path, monkeypatch
):
    def build_pipeline(memory_gb, disk_gb):
        run = build_context(**{"cache.memory_gb": memory_gb, "cache.disk_gb": disk_gb}).run
        run = replace(run, checkpoints=Checkpoints(tmp_path))
        return DataPipeline(run, [DataSource(run.source.split)], [])

    def load_images(pipeline):
        return torch.cat([pipeline(x).images for x in pipeline.stage_batches(range(7))])

    expected, pipeline = load_images(build_pipeline(0, 0)), build_pipeline(memory_gb, disk_gb)
    assert torch.equal(load_images(pipeline), expected)
    decoded, read = [], Split.read
    monkeypatch.setattr(Split, "read", lambda *inputs: decoded.append(1) or read(*inputs))
    assert torch.equal(load_images(pipeline), expected)
    assert bool(decoded) == is_decoded_again
    cache = pipeline.run.frame_cache
    assert cache.free_memory_bytes >= 0 and cache.free_disk_bytes >= 0
    assert not any(tmp_path.iterdir())


def test_layer_decay_lowers_the_rate_block_by_block(scenes, tiny, tmp_path):
    model = ulda.train(scenes, out=tmp_path, backbone="dinov2-s", steps=1, **tiny)
    settings = {"adapt.tune": "all", "adapt.backbone_lr": 0.1, "adapt.layer_decay": 0.5}
    context = stage2(model, settings | {"adapt.lr": 1})
    finetuning = Finetuning(context.segmenter, context.run)
    rates = {
        p: group["lr"] for group in finetuning.build_parameter_groups() for p in group["params"]
    }
    network = finetuning.segmenter.backbone.network
    parameters = [network.pos_embed, *(block.mlp.fc1.weight for block in network.blocks)]
    assert [rates[p] for p in parameters] == pytest.approx([0.1 / 2**n for n in (4, 3, 2, 1, 0)])
    assert rates[finetuning.segmenter.head.coarse.weight] == 1


def test_synchronising_batch_norms_keeps_what_a_network_computes():
    class DoubledNorm(nn.BatchNorm2d):
        def forward(self, x):
            return 2 * super().forward(x)

    network = nn.Sequential(nn.Sequential(nn.BatchNorm2d(3), DoubledNorm(3)), BatchNormAct2d(3))
    converted, images = copy.deepcopy(network).eval(), torch.randn(2, 3, 4, 4)
    synchronize_batch_norms(converted)
    assert torch.equal(converted.eval()(images), network.eval()(images))
    assert all(isinstance(x, nn.SyncBatchNorm) for x in (converted[0][0], converted[1]))
