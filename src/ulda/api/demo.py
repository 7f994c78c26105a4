"""`ulda.demo`."""

from functools import partial
from importlib.util import find_spec
from typing import Unpack

from ulda.api.adapt import ADAPT_FILES, adapt
from ulda.api.bench import bench
from ulda.api.distill import distill
from ulda.api.eval import eval
from ulda.api.export import export
from ulda.api.load import load
from ulda.api.options import FitOptions, Setup
from ulda.api.output_directory import MODEL_FILES
from ulda.api.train import train
from ulda.config import defaults
from ulda.data.synthetic import CONDITIONS, SIZE, write_scenes
from ulda.errors import UldaError
from ulda.evaluation.scoring import Score
from ulda.exporting.graph import EXPORT_PACKAGES
from ulda.io.files import PathLike, as_path
from ulda.io.folders import check_folder, write_folder
from ulda.io.ownership import require_consent, require_ours
from ulda.methods.registry import MethodLike, resolve_method
from ulda.models.config import ModelConfig

PROMPTS = ("driving at night", "driving in fog")
_OUTPUTS = ("data", "source", "adapted", "fast", "fast.onnx", "scores.json", "report.html")
SPEED_FILE = "speed.json"
FRAMES = 16
_SHORTER = {"train.steps": 75, "train.reuse": 5, "scene.candidates": 96, "distill.steps": 60}
"""Drawn scenes need even less than the quick recipe."""
_REUSING = {"adapt.steps": 75, "adapt.reuse": 5, "adapt.lr": 1.5e-3}
"""For the default backbone and method, with which the head can see features several times."""


def demo(
    *,
    out: PathLike = defaults.DEMO_FOLDER,
    backbone: str = defaults.DEMO_BACKBONE,
    method: MethodLike = defaults.METHOD,
    overwrite: bool = False,
    **options: Unpack[FitOptions],
) -> list[Score]:
    """Draw synthetic street scenes, then run every step on them with real weights."""
    options.setdefault("recipe", defaults.DEMO_RECIPE)
    chosen = resolve_method(method)
    runtime = (setup := Setup(options)).runtime
    if setup.recipe == defaults.DEMO_RECIPE:
        usual = (backbone, method) == (defaults.DEMO_BACKBONE, defaults.METHOD)
        options["settings"] = _SHORTER | (_REUSING if usual else {}) | setup.changes
    options["settings"] = {**dict(Setup(options).changes), "score.enabled": False}
    options.pop("config", None)  # its settings are among those
    say = runtime.progress.say
    chosen.check_backbone(backbone, "the demo")
    if chosen.one_shot:
        raise UldaError(f"The demo has no target image for {method}. Choose another --method.")
    paths = [as_path(out) / name for name in (*_OUTPUTS, SPEED_FILE)]
    data, source, adapted, fast, graph, scores, report, speed = paths
    # Any of the user's files is found before --overwrite is suggested.
    check_folder(data, ["dataset.yaml", *(f"{split}/" for split in CONDITIONS)], overwrite=True)
    check_folder(source, MODEL_FILES, overwrite=True)
    check_folder(adapted, (*ADAPT_FILES, *chosen.subfolders), overwrite=True)
    check_folder(fast, MODEL_FILES, overwrite=True)
    require_ours([graph, scores, report, speed])
    require_consent([path for path in paths if path.exists()], overwrite)
    say(f"1/6 Drawing synthetic street scenes in {data}")
    write_folder(data, partial(write_scenes, train=FRAMES), overwrite)
    say("2/6 Training on the daytime ones")
    train(data, out=source, backbone=backbone, overwrite=overwrite, **options)
    say(f"3/6 Adapting to {' and '.join(map(repr, PROMPTS))}, with no image of either")
    adapt(source, data, prompts=PROMPTS, out=adapted, method=method, overwrite=overwrite, **options)
    say("4/6 Distilling the adapted model into a fast one")
    head = ModelConfig.describing(adapted).heads[0]
    distill(adapted, data, out=fast, head=head, overwrite=overwrite, **options)
    say("5/6 Scoring the three models on synthetic day, night and fog scenes")
    results = eval(
        [source, adapted, fast],
        data=data,
        splits=("night", "fog") if chosen.head_per_prompt else (),
        json=scores,
        report=report,
        device=runtime,
        overwrite=overwrite,
    )
    say("6/6 Exporting the fast model, and timing it")
    if all(map(find_spec, EXPORT_PACKAGES)):
        fast = export(fast, out=graph, size=SIZE, output="labels", overwrite=overwrite)
    else:
        runtime.progress.warn('It is timed in PyTorch: for an export, pip install ".[export]".')
    bench(load(fast, device="cpu"), size=SIZE, seconds=0.5, json=speed, overwrite=overwrite)
    return results
