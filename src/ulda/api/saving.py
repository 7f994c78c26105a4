"""Writing a trained model's folder so that it predicts by itself."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ulda.errors import UldaError
from ulda.exporting.graph import export_onnx
from ulda.inference.sizing import Sizing
from ulda.models.config import GRAPH_FILE, InputSize, ModelConfig
from ulda.models.folder import save_model
from ulda.models.imported import Module
from ulda.models.segmenter import Segmenter
from ulda.training.run import Run


def save_trained(folder: Path, heads: Sequence[Segmenter], config: ModelConfig, run: Run) -> None:
    """A module of the user's own gets a graph, for any size or failing that for the data's."""
    save_model(folder, heads, config)
    if not isinstance(heads[0], Module):
        return
    height, width = Sizing.of(config).working_size(run.source.height, run.source.width)
    warn, path = run.runtime.progress.warn, folder / GRAPH_FILE
    with suppress(UldaError):
        return export_onnx(heads[0].cpu(), config, path)
    try:
        export_onnx(heads[0], config, path, InputSize(width=width, height=height))
        warn(f"The module exports for one size only, so its folder runs at {width}x{height}.")
    except UldaError as failure:
        warn(
            "The folder has the weights, for 'ulda export --format native', but cannot "
            f"predict by itself: {failure}"
        )
