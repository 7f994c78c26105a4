"""Opening models in PyTorch, for the commands that train, score or export them."""

import copy
from pathlib import Path

from ulda.api.load import by_head, exported_file
from ulda.config.settings import ScalesLike, parse_scales
from ulda.errors import UldaError
from ulda.inference.model import Model, ModelLike
from ulda.inference.onnx_model import OnnxModel
from ulda.inference.torch_model import TorchModel
from ulda.methods.ulda_plus import UldaPlus
from ulda.models.config import DISTILLED, GRAPH_FILE, ModelConfig
from ulda.models.folder import load_heads
from ulda.models.heads import choose_head
from ulda.models.imported import Module, OnnxGraph
from ulda.models.onnx_session import Session, has_cuda
from ulda.models.segmenter import Segmenter
from ulda.runtime.devices import Runtime
from ulda.simulation.stored import Simulation


def open_heads(model: ModelLike) -> tuple[dict[str, Segmenter], ModelConfig]:
    if isinstance(model, TorchModel):
        return {model.head: model.segmenter}, model.config
    return load_heads(model.name if isinstance(model, Model) else model)


def open_segmenter(model: ModelLike, head: str | None) -> tuple[Segmenter, ModelConfig]:
    """The named head, or the only one, on the CPU and with a config that lists it alone."""
    heads, config = open_heads(model)
    name = choose_head(heads, head, model)
    segmenter = copy.deepcopy(heads[name]).cpu() if isinstance(model, Model) else heads[name]
    return segmenter, config.model_copy(update={"heads": (name,)})


def stored_graph(model: ModelLike) -> Path:
    """The graph that stands in for a wrapped module's code in its folder."""
    if not (path := ModelConfig.locate(str(model), GRAPH_FILE) / GRAPH_FILE).is_file():
        raise UldaError(
            f"{model} holds the weights of a module of your own, and no graph of it. Run 'ulda "
            "export --format native', load those weights into the module, and use ulda.wrap."
        )
    return path


def _check_provider(session: Session, name: object, runtime: Runtime) -> None:
    """A graph that ONNX Runtime runs on the CPU must not pass for one on the GPU."""
    if runtime.device.type != "cuda" or session.on_gpu:
        return
    cause = (
        "ONNX Runtime could not load its CUDA provider. Install the CUDA and cuDNN libraries that "
        "onnxruntime-gpu was built for"
        if has_cuda()
        else "that needs onnxruntime-gpu. Install it"
    )
    message = f"{name} cannot run on {runtime.device}: {cause}, or use --device cpu."
    if not runtime.automatic:
        raise UldaError(message)
    if has_cuda():
        runtime.progress.warn(f"{message} It runs on the CPU.")


def _exported(path: Path, mosaic: bool, runtime: Runtime) -> OnnxModel:
    exported = OnnxModel(path, runtime.progress, str(runtime.device), mosaic)
    _check_provider(exported.session, path, runtime)
    return exported


def load_each_head(
    model: ModelLike, scales: ScalesLike | None, mosaic: bool, runtime: Runtime
) -> dict[str, Model]:
    chosen = parse_scales(scales)
    if path := exported_file(model):
        return by_head(_exported(path, mosaic, runtime), chosen)
    heads, config = open_heads(model)
    if any(isinstance(one, Module) and not one.has_code for one in heads.values()):
        exported = _exported(stored_graph(model), mosaic, runtime)
        exported.name = str(model)
        return by_head(exported, chosen)
    for segmenter in heads.values():
        if isinstance(segmenter, OnnxGraph):
            _check_provider(segmenter.network.get_session(runtime.device), model, runtime)
    config = config.sized(chosen, mosaic)
    if isinstance(model, TorchModel) and model.runtime.device != runtime.device:
        heads = copy.deepcopy(heads)
    return {
        name: TorchModel(str(model), config.model_copy(update={"heads": (name,)}), one, runtime)
        for name, one in heads.items()
    }


def scene_simulation(model: ModelLike, config: ModelConfig) -> Simulation | None:
    """The scene model that a model folder was trained under, if any."""
    if config.method not in (UldaPlus.name, DISTILLED) or not config.prompts:
        return None
    return None if exported_file(model) else Simulation.load(str(model))
