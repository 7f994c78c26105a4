"""The one trainer. It knows data sources, transforms and loss terms, and no network or method."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR

from ulda.data.batch import Batch
from ulda.models.checkpoints import require_finite
from ulda.models.optimizers import make_optimizer
from ulda.models.segmenter import EncoderDecoder, Features, Segmenter
from ulda.runtime.seeding import keyed, seed_generators, seeded
from ulda.training.capture import CapturedFunction, iterate_on_side_stream
from ulda.training.feature_cache import reuse_features
from ulda.training.finetuning import Finetuning
from ulda.training.log import Log
from ulda.training.losses import SegmentationLoss
from ulda.training.pipeline import DataPipeline, DataSource, StagedBatch
from ulda.training.task import Components, TrainingTask
from ulda.transforms.base import ApplyToSources, BatchTransform
from ulda.transforms.color import ColorJitter

DECAY_POWER = 0.9
MAX_LOG_ROWS = 1000
TITLES = {"train": "Training", "adapt": "Adapting", "distill": "Distilling"}


class StepResult(NamedTuple):
    loss: Tensor
    gradients: list[Tensor | None]


class Trainer:
    def __init__(self, finetuning: Finetuning, components: Components) -> None:
        self.finetuning, self.components, self.run = finetuning, components, finetuning.run
        loop, runtime = self.run.loop, self.run.runtime
        self.pipeline = self._build_pipeline().to(runtime.device)
        losses = {"segmentation": SegmentationLoss(runtime.world, loop.dice)} | components.losses
        self.task = runtime.place(
            TrainingTask(finetuning.segmenter, components.feature_transforms, losses)
        )
        groups = finetuning.build_parameter_groups() + components.parameter_groups
        self.parameters = [parameter for group in groups for parameter in group["params"]]
        self.optimizer = make_optimizer(loop.optimizer, groups, loop.weight_decay)
        self.scaler = torch.amp.GradScaler(runtime.device.type, enabled=runtime.precision == "16")
        self._compute_losses = runtime.world.replicate_module(self.task)

    @property
    def _is_captured(self) -> bool:
        runtime = self.run.runtime
        return (
            runtime.device.type == "cuda" and runtime.world.size == 1 and self.run.settings.capture
        )

    def _build_pipeline(self) -> DataPipeline:
        components, loop = self.components, self.run.loop
        train_frames = components.train_frames or DataSource(self.run.source.split)
        remainder = max(0, 1 - sum(source.weight for source in components.sources))
        sources = [replace(train_frames, weight=remainder), *components.sources]
        rendered = [index for index, source in enumerate(sources) if not source.shows_target]
        transforms: list[BatchTransform] = [*components.clean_transforms]
        if loop.jitter:
            transforms.append(ColorJitter(loop.jitter))
        for transform in components.transforms:
            is_for_all = len(rendered) == len(sources)
            transforms.append(transform if is_for_all else ApplyToSources(transform, rendered))
        return DataPipeline(self.run, sources, transforms, components.framing)

    @property
    def reuses_features(self) -> bool:
        """Cached features have no gradient, and no teacher's targets."""
        loop, components = self.run.loop, self.components
        return (
            loop.reuse > 1
            and loop.tune == "head"
            and isinstance(self.finetuning.segmenter, EncoderDecoder)
            and not any(True for _ in self.task.feature_transforms.parameters())
            and components.losses.keys() <= {"segmentation"}
        )

    def iterate_batches(self, first_step: int) -> Iterator[Batch]:
        run, runtime = self.run, self.run.runtime
        prepare_batch: Callable[[StagedBatch], Batch] = self.pipeline
        if self._is_captured:
            prepare_batch = CapturedFunction(self.pipeline, "Rendering", runtime.progress)

        def load_batches(steps: range) -> Iterator[Batch]:
            batches = map(prepare_batch, self.pipeline.stage_batches(steps))
            return iterate_on_side_stream(batches) if self._is_captured else batches

        def compute_features(batch: Batch) -> Features:
            with torch.no_grad(), runtime.autocast():
                transforms = self.task.bind_feature_transforms(batch)
                return self.finetuning.segmenter.encode(batch.images, transforms)

        if not self.reuses_features:
            return load_batches(range(first_step, run.loop.steps))
        seed, size = keyed(run.seed, run.stage), self.pipeline.crop_size
        return reuse_features(
            load_batches, compute_features, run.loop, size, first_step, seed, runtime.world
        )

    def compute_gradients(self, batch: Batch) -> StepResult:
        runtime = self.run.runtime
        self.optimizer.zero_grad()
        with runtime.autocast():
            loss = torch.stack(list(self._compute_losses(batch).values())).sum()
        # Each process holds its part of the whole batch's gradient, which DDP averages.
        self.scaler.scale(loss * runtime.world.size).backward()
        return StepResult(loss.detach(), [parameter.grad for parameter in self.parameters])

    def iterate_steps(self, first_step: int = 0) -> Iterator[Tensor]:
        """Train, and yield each step's loss. No step waits for the device."""
        run, loop, runtime = self.run, self.run.loop, self.run.runtime
        compute_gradients: Callable[[Batch], StepResult] = self.compute_gradients
        if self._is_captured:
            compute_gradients = CapturedFunction(
                self.compute_gradients,
                "The network",
                runtime.progress,
                list(self.task.buffers()),
                _flatten_result,
            )

        def compute_rate_factor(step_count: int) -> float:
            step = first_step + step_count
            warmup = min(1, (step + 1) / max(2, loop.warmup * loop.steps)) if loop.warmup else 1
            return warmup * (1 - step / loop.steps) ** DECAY_POWER

        scheduler = LambdaLR(self.optimizer, compute_rate_factor)
        for step, batch in enumerate(self.iterate_batches(first_step), first_step):
            seed_generators(run.seed, run.stage, step, runtime.world.rank, device=runtime.device)
            loss, gradients = compute_gradients(batch)
            for parameter, gradient in zip(self.parameters, gradients, strict=True):
                if parameter.grad is not gradient:
                    parameter.grad = gradient
            self.scaler.step(self.optimizer)
            self.scaler.update()
            yield loss.clone()
            scheduler.step()

    def fit(self, log: Log, part: int = 0, keep: float = 0) -> Segmenter:
        """Train from the last checkpoint on. `part` counts the run's earlier trainers.

        The result is averaged with the fraction `keep` of the weights that it started from.
        """
        run, loop, runtime = self.run, self.run.loop, self.run.runtime
        name, earlier_steps = run.stage + f"-{part}" * bool(part), part * loop.steps
        first_step = 0
        if saved := run.checkpoints.load(name):
            self._load_state(saved)
            log.rows = saved["log"]
            first_step = log.rows[-1][0] - earlier_steps
        self._announce_run()
        log_interval, losses, note = max(10, loop.steps // MAX_LOG_ROWS), [], ""
        start_time = time.monotonic() - (log.rows[-1][3] if log.rows else 0)
        with (
            torch.cuda.device(runtime.device) if self._is_captured else nullcontext(),
            seeded(run.seed, device=runtime.device),
            runtime.progress.bar(TITLES[run.stage], loop.steps, first_step) as advance,
        ):
            for step_count, loss in enumerate(self.iterate_steps(first_step), first_step + 1):
                losses.append(loss)
                saves = step_count % run.settings.checkpoint_every == 0 or step_count == loop.steps
                if saves or step_count % log_interval == 0:
                    mean_loss, losses = torch.stack(losses).mean(), []
                    weights = _select_changing_state(self.task) if saves else {}
                    where, setting = f"by step {step_count}", f"{run.stage}.lr"
                    require_finite(mean_loss, *weights.values(), where=where, setting=setting)
                    rate, seconds = (
                        self.optimizer.param_groups[0]["lr"],
                        time.monotonic() - start_time,
                    )
                    log.add(earlier_steps + step_count, float(mean_loss), rate, seconds)
                    note = f"loss {float(mean_loss):.3f}"
                if saves:
                    optimizer, scaler = self.optimizer.state_dict(), self.scaler.state_dict()
                    state = {"weights": weights, "optimizer": optimizer, "scaler": scaler}
                    run.checkpoints.save(name, state | {"log": log.rows})
                    log.flush()
                advance(note)
        log.flush()
        return self.finish_training(keep)

    def finish_training(self, keep: float = 0) -> Segmenter:
        self.optimizer.zero_grad()
        self.task.extractor.remove_hook()
        return self.finetuning.build_result(keep)

    def _load_state(self, saved: dict[str, Any]) -> None:
        self.task.load_state_dict(self.task.state_dict() | saved["weights"])
        self.optimizer.load_state_dict(saved["optimizer"])
        self.scaler.load_state_dict(saved["scaler"])

    def _announce_run(self) -> None:
        loop, runtime = self.run.loop, self.run.runtime
        (width, height), scale = self.pipeline.crop_size, self.pipeline.scale
        resized = f", from frames at {scale:g} of their size" * (scale != 1)
        runtime.progress.say(
            f"{loop.steps} steps of {loop.batch_size} crops of {width}x{height}{resized}, "
            f"on {runtime.description()}"
        )
        if self.reuses_features:
            runtime.progress.say(
                f"Features are used about {loop.reuse} times each, so the first steps are the "
                "slowest."
            )


def _flatten_result(result: StepResult) -> list[Tensor]:
    return [result.loss, torch.cat([x.flatten() for x in result.gradients if x is not None])]


def _select_changing_state(task: nn.Module) -> dict[str, Tensor]:
    frozen = {name for name, p in task.named_parameters() if not p.requires_grad}
    return {name: tensor for name, tensor in task.state_dict().items() if name not in frozen}
