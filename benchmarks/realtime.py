"""The distilled student beside what an engineer would train today, on real adverse frames.

    python benchmarks/realtime.py TEACHER --day CAMVID --real ADVERSE --out OUT [--seeds 0,1,2]

The peer is `users_network.py` with Albumentations' night and weather, trained for as long as the
whole of `distill` took. `--real` has the splits `night` and `weather`. Each student then takes
`--more` steps, with and without the first `--given` night frames unlabelled, and is scored on the
rest. `--others` are further models for the table and the chart, as NAME=MODEL with a name repeated
for each seed, and are timed as they are. Run it on a quiet machine; run it again to go on where it
stopped. It needs `pip install ".[benchmarks]"`.
"""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import users_network
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import ulda
from ulda.data.dataset import open_dataset
from ulda.evaluation.domains import Domain
from ulda.evaluation.scoring import score
from ulda.io.writing import write_json
from ulda.reports.tables import print_table
from ulda.runtime.allocator import reuse_freed_memory
from ulda.runtime.devices import Runtime

SIZE = "480x360"
TRIAL_STEPS = (25, 45)
PEER, STUDENT = "The peer", "The student"


def train_student(folder, given, **options):
    """The seconds that it has taken, over all attempts."""
    clock = folder.with_suffix(".json")
    seconds, start = json.loads(clock.read_text()) if clock.exists() else 0, time.monotonic()
    if (folder / "config.json").exists():
        return seconds
    try:
        ulda.distill(given.teacher, given.day, out=folder, resume=True, **options)
    finally:
        write_json(clock, seconds := seconds + time.monotonic() - start)
    return seconds


def train_peer(folder, given, seed, seconds):
    """Two short trials give the time of a step."""
    if (folder / "config.json").exists():
        return
    frames = given.day / "train"
    with tempfile.TemporaryDirectory() as native:

        def timed(steps):
            start = time.monotonic()
            users_network.train(frames, native, steps, seed, "albumentations")
            return time.monotonic() - start

        longer, shorter = map(timed, TRIAL_STEPS[::-1])
        step = (longer - shorter) / (TRIAL_STEPS[1] - TRIAL_STEPS[0])
        timed(steps := max(TRIAL_STEPS[0], round(seconds / step)))
        print(f"The peer took {steps} steps for the student's {seconds:.0f} s.")
        ulda.import_checkpoint(native, out=folder, classes=given.day, normalize="imagenet")


def domains(given):
    day, real = open_dataset(given.day), open_dataset(given.real)
    found = {
        name: Domain(name, data, data.split(name))
        for name, data in (("day", day), ("night", real), ("weather", real))
    }
    night = found["night"]
    return found | {"night, not given": night.only(range(given.given, len(night.split)))}


def scores_of(model, splits, kept):
    if not kept.exists():
        runtime, loaded = Runtime.choose(), ulda.load(model, scales=1)
        write_json(kept, {n: score([loaded], one, runtime)[0].miou for n, one in splits.items()})
    return json.loads(kept.read_text())


def exported(folder):
    path = folder.with_suffix(".onnx")
    return path if path.exists() else ulda.export(folder, out=path, size=SIZE, output="labels")


def draw(points, path):
    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, point in points.items():
        axes.scatter(*point, s=50, color="grey" if name == PEER else "C0")
        axes.annotate(name, point, (0, 8), textcoords="offset points", ha="center")
    axes.set(xscale="log", xlabel=f"Frames a second at {SIZE}", ylabel="mIoU at night, zero-shot")
    axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(0.17)
    figure.savefig(path, dpi=130)


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--day", "--real", "--out"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("teacher", type=Path)
    parser.add_argument("--seeds", default="0,1,2")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--more", type=int, default=800)
    parser.add_argument("--others", nargs="*", default=[])
    parser.add_argument("--given", type=int, default=17)
    given = parser.parse_args(words)
    splits, seeds = domains(given), [int(seed) for seed in given.seeds.split(",")]
    frames = [sample.image for sample in splits["night"].split.samples[: given.given]]
    unseen = {name: one for name, one in splits.items() if name != "night"}

    rows, models = {}, {}
    for number, (name, model) in enumerate(other.split("=", 1) for other in given.others):
        found = scores_of(model, splits, given.out / f"other-{number}.scores.json")
        rows.setdefault(name, []).append(found)
        models[name] = model
    for seed in seeds:
        here = given.out / f"seed-{seed}"
        seconds = train_student(here / "student", given, seed=seed, steps=given.steps)
        print(f"With seed {seed}, distill took {seconds / 60:.1f} minutes.")
        train_peer(here / "peer", given, seed, seconds)
        further = {"student": here / "student", "seed": seed, "steps": given.more}
        train_student(here / "unlabelled", given, unlabelled=frames, **further)
        train_student(here / "longer", given, **further)
        for name, folder, scored in (
            (PEER, "peer", splits),
            (STUDENT, "student", splits),
            ("More steps", "longer", splits),
            ("More steps, --unlabelled", "unlabelled", unseen),
        ):
            found = scores_of(here / folder, scored, here / f"{folder}.scores.json")
            rows.setdefault(name, []).append(found)

    models |= {PEER: exported(here / "peer"), STUDENT: exported(here / "student")}
    timings = ulda.bench(
        models.values(), size=SIZE, scales=1, json=given.out / "speed.json", overwrite=True
    )
    rates = {name: timing.fps for name, timing in zip(models, timings, strict=True)}

    def cell(runs, split):
        values = [run[split] for run in runs if split in run]
        spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.1f}{spread}" if values else "-"

    table = [
        [name, *(cell(runs, split) for split in splits), str(rates.get(name, "-"))]
        for name, runs in rows.items()
    ]
    print_table(["Model", *splits, "Frames a second"], table)
    night = {name: statistics.mean(run["night"] for run in rows[name]) for name in rates}
    draw({name: (rates[name], night[name]) for name in rates}, given.out / "chart.png")


if __name__ == "__main__":
    reuse_freed_memory()
    main()
