"""How well does a test without adverse labels rank models as real adverse frames do?

    python benchmarks/ranking.py MODEL... --day DATA --real DATA --simulation DIR \
        [--pair CONTROL ADAPTED ...] [--frames N] [--scales 1] [--scores FILE.json]

`--day` has a split `day`, and `--real` the splits `night` and `weather`. The simulation has the
four `PROMPTS`, which `stress` renders at severity 1. Weather pools fog, rain and snow, each on a
third as many frames. A pair shows how far the renderer flatters a model trained on it. `--scores`
keeps what has been measured, so that models can be added.
"""

import argparse
import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import synthetic_weather
from scipy.stats import spearmanr

import ulda
from ulda.data.dataset import open_dataset
from ulda.evaluation.caveats import trained_on_renderer
from ulda.evaluation.domains import Domain
from ulda.evaluation.metrics import mean_iou
from ulda.evaluation.scoring import score
from ulda.runtime.devices import Runtime
from ulda.simulation.stored import Simulation

PROMPTS = {
    "night": "driving at night",
    "fog": "driving in fog",
    "rain": "driving under rain",
    "snow": "driving in snow",
}
TARGETS = {"night": ["night"], "weather": ["fog", "rain", "snow"]}


@dataclass(frozen=True)
class Albumentations:
    name: str

    def __call__(self, image, mask, classes, seed):
        effect = synthetic_weather.conditions()[self.name]
        effect.set_random_seed(seed)
        return effect(image=image)["image"], mask, None


def albumented(models, day, names, frames):
    dataset = open_dataset(day)
    clean = Domain("day", dataset, dataset.split("day")).thinned(frames)
    domains = (clean.under(Albumentations(name)) for name in names)
    return [one for domain in domains for one in score(models, domain, Runtime.choose())]


def tests(day, real, simulation, frames):
    """For each column of the table, what scores a list of models."""
    frames = frames or len(open_dataset(day).split("day"))
    columns = {"clean": partial(ulda.eval, data=day, splits="day", frames=frames)}
    for target, names in TARGETS.items():
        each, prompts = max(1, frames // len(names)), [PROMPTS[name] for name in names]
        job = {"simulation": simulation, "prompts": prompts, "severity": 1, "frames": each}
        columns |= {
            f"real {target}": partial(ulda.eval, data=real, splits=target),
            f"Albumentations {target}": partial(albumented, day=day, names=names, frames=each),
            f"stress {target}": partial(ulda.stress, data=day, split="day", **job),
        }
    return columns


def measured(models, columns, simulation, file):
    """Each column's mIoU by model. A kept score holds for the same weights, frames and fit."""
    kept = json.loads(file.read_text()) if file and file.exists() else {}
    fit, table = Simulation.load(simulation).config.sha256, {}
    for column, test in columns.items():
        inputs = (test.keywords.get("frames"), fit if "simulation" in test.keywords else None)
        keys = {m: repr((column, m.config.sha256, m.config.scales, *inputs)) for m in models}
        if missing := [model for model in models if keys[model] not in kept]:
            scores = test(missing)
            for model in missing:
                pooled = sum(one.confusion for one in scores if one.model == model.name)
                kept[keys[model]] = mean_iou(pooled)
            if file:
                file.write_text(json.dumps(kept, indent=1))
        table[column] = np.array([kept[keys[model]] for model in models])
    return table


def print_rows(header, rows):
    for row in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print("|", " | ".join(row), "|")
    print()


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    for flag in ("--day", "--real", "--simulation"):
        parser.add_argument(flag, required=True)
    parser.add_argument("--pair", nargs=2, action="append", default=[])
    parser.add_argument("--frames", type=int)
    parser.add_argument("--scales")
    parser.add_argument("--scores", type=Path)
    given = parser.parse_args(words)
    models = [ulda.load(name, scales=given.scales) for name in given.models]
    columns = tests(given.day, given.real, given.simulation, given.frames)
    table = measured(models, columns, given.simulation, given.scores)

    trained = np.array([trained_on_renderer(model.config) for model in models])
    names = [model.name + "*" * int(flag) for model, flag in zip(models, trained, strict=True)]
    rows = [[name, *(f"{c[n]:.1f}" for c in table.values())] for n, name in enumerate(names)]
    print_rows(["mIoU (* trained on the renderer)", *table], rows)
    rows = [
        [
            f"{target}, {title} ({among.sum()})",
            *(
                f"{spearmanr(table[test][among], table[f'real {target}'][among]).statistic:.2f}"
                for test in (f"stress {target}", "clean", f"Albumentations {target}")
            ),
        ]
        for target in TARGETS
        for title, among in (("all", trained | True), ("without *", ~trained))
    ]
    print_rows(["Spearman with real frames", "stress", "clean", "Albumentations"], rows)
    shown = [f"{test} {target}" for target in TARGETS for test in ("stress", "real")]
    rows = [
        [f"{names[b]} over {names[a]}", *(f"{table[c][b] - table[c][a]:+.1f}" for c in shown)]
        for a, b in (map(given.models.index, pair) for pair in given.pair)
    ]
    print_rows(["Gain", *shown], rows)


if __name__ == "__main__":
    main()
