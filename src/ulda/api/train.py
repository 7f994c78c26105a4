"""`ulda.train`."""

from pathlib import Path
from typing import Any, Unpack

from ulda.api.fingerprint import hash_classes
from ulda.api.framing import framing_fields
from ulda.api.inputs import DataInput
from ulda.api.options import FitOptions, Setup
from ulda.api.output_directory import MODEL_FILES, open_run
from ulda.api.paths import OutputDirectory
from ulda.config import defaults
from ulda.config.recipes import SMALL_SIDE, Job, default_scales
from ulda.config.settings import ScalesLike, Settings, parse_scales
from ulda.data.checks import Source, checked_source
from ulda.data.classes import Class
from ulda.data.dataset import open_dataset
from ulda.data.frame_fingerprints import record_training_frames
from ulda.errors import UldaError
from ulda.io.files import PathLike, as_path
from ulda.methods.noise import StyleNoise
from ulda.models.catalogue import check_backbone, pretrained_backbone
from ulda.models.config import ModelConfig
from ulda.models.folder import describe, save_model
from ulda.models.segmenter import EncoderDecoder, digest
from ulda.runtime.launching import on_devices
from ulda.runtime.seeding import seeded
from ulda.training.finetuning import Finetuning
from ulda.training.task import Components
from ulda.training.trainer import Trainer


@on_devices
def train(
    data: PathLike,
    *,
    out: PathLike,
    backbone: str = defaults.BACKBONE,
    steps: int | None = None,
    style_noise: bool = False,
    scales: ScalesLike | None = None,
    devices: int | None = None,
    tensorboard: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    **options: Unpack[FitOptions],
) -> Path:
    """Train the source model on the data's `train` split, and return its folder.

    `style_noise` adds noise to the statistics of its low-level features: the paper's "-G".
    """
    setup, folder = Setup(options, {"train.steps": steps}), as_path(out)
    chosen_scales = parse_scales(scales)
    check_backbone(backbone)
    dataset = open_dataset(data)
    with open_run(
        setup.inputs | {"data": DataInput(dataset)},
        OutputDirectory(folder, MODEL_FILES),
        setup.runtime.world,
        resume=resume,
        overwrite=overwrite,
    ) as output:
        segmenter = new_segmenter(backbone, len(dataset.classes), setup)
        if style_noise and "layer1" not in segmenter.points:
            raise UldaError(f"{backbone} has no stage at stride 4 for --style-noise. Leave it out.")
        source = checked_source(dataset, setup.runtime.progress)
        job = setup.job(source, backbone)
        run = setup.run("train", source, settings := setup.settings(job), output)
        if settings.local_start:
            segmenter.head.start_local()
        record = setup.record(
            settings.of_stages(["train"]),
            backbone=backbone,
            backbone_digest=digest(segmenter.backbone),
            class_list_digest=hash_classes(dataset.classes),
            style_noise=style_noise,
            scales=chosen_scales,
        )
        if output.begin(record):
            components = Components(feature_transforms=[StyleNoise()] if style_noise else [])
            trained = Trainer(Finetuning(segmenter, run), components).fit(output.log(tensorboard))
            config = describe_new(
                segmenter,
                dataset.classes,
                job,
                source,
                settings,
                run=output.fingerprint,
                training_frames=record_training_frames([source.split]),
            )
            config = config.sized(chosen_scales)
            output.publish(lambda results: save_model(results, [trained], config))
    return folder


def new_segmenter(backbone: str, classes: int, setup: Setup) -> EncoderDecoder:
    """A pretrained backbone with a random head."""
    with seeded(setup.seed, "head"):
        network = pretrained_backbone(backbone, setup.weights)
        return EncoderDecoder(network, network.new_head(classes))


def describe_new(
    segmenter: EncoderDecoder,
    classes: tuple[Class, ...],
    job: Job,
    source: Source,
    settings: Settings,
    **fields: Any,
) -> ModelConfig:
    return describe(
        segmenter,
        classes=classes,
        backbone=job.backbone,
        method="source",
        scales=default_scales(job, settings.scale),
        small_side=SMALL_SIDE,
        size_multiple=segmenter.backbone.size_multiple if settings.round_size else 1,
        **framing_fields(source, settings),
        **fields,
    )
