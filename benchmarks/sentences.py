"""How many of the conditions kept for a sentence are what it says, and what the cache saves.

    python benchmarks/sentences.py DATA [--wordings benchmarks/data/wordings-test.yaml]

A kept condition is judged by its parameters alone. It is right if it has every kind that the
sentence names and no other, and for a degree, if it lies in that half of the built-in range.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import torch
import yaml

import ulda
from ulda.reports.tables import print_table
from ulda.simulation.scene.sentences import MIN_MATCH, parse_sentence
from ulda.simulation.stored import Simulation
from ulda.transforms.condition_files import load_condition
from ulda.transforms.renderer.parameters import PARAMETERS

INTENSITIES = {
    "fog": ["haze"],
    "rain": ["streaks", "spray", "wet"],
    "snow": ["flakes", "cover"],
    "sandstorm": ["haze", "dust"],
}


def detect_kinds(p, expected):
    """Haze counts as fog unless dust explains it."""
    kinds = {
        "night": p["exposure"] < -0.6,
        "dusk": (p["exposure"] >= -0.6) & (p["exposure"] <= -0.2) & (p["sky_exposure"] > 0),
        "fog": (p["haze"] >= 0.5) & (p["dust"] == 0),
        "rain": (p["wet"] >= 0.5) | (p["streaks"] > 0),
        "snow": (p["cover"] > 0) | (p["flakes"] > 0),
        "sandstorm": p["dust"] > 0,
        "fire": p["flames"] > 0,
        "glare": p["glare"] >= 0.4,
        "dirty-lens": p["dirt"] > 0,
    }
    return torch.stack([found == (kind in expected) for kind, found in kinds.items()]).all(0)


def measure_correct_fraction(conditions, label):
    def name_columns(vectors):
        return dict(zip(PARAMETERS, vectors.T, strict=True))

    parts = [part.rpartition(" ")[::2] for part in label.split(" + ")]
    is_correct = detect_kinds(name_columns(conditions), [kind for _, kind in parts])
    for degree, kind in (part for part in parts if part[0]):
        kept, builtin = (
            sum(name_columns(vectors)[name] for name in INTENSITIES[kind])
            for vectors in (conditions, load_condition(kind).sample_parameters(1000, 0))
        )
        is_correct &= (kept > builtin.median()) == (degree == "heavy")
    return is_correct.float().mean().item()


def fit_sentences(data, sentences, directory):
    """The simulation, and the seconds that `preview` took."""
    start, settings = time.perf_counter(), {"simulate.check_prompts": False}
    paths = {"out": directory / "preview.png", "save": directory / "fit"}
    ulda.preview(data, prompts=sentences, settings=settings, overwrite=True, **paths)
    return Simulation.load(paths["save"]), time.perf_counter() - start


def get_group(label):
    if "light " in label or "heavy " in label:
        return "degrees"
    return "combinations" if " + " in label else label


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--wordings", default=Path(__file__).parent / "data/wordings-test.yaml")
    parser.add_argument("--cache", help="By default an empty one, to time the first sentence.")
    arguments = parser.parse_args()
    content = yaml.safe_load(Path(arguments.wordings).read_text("utf-8"))
    labels = {sentence: label for label, sentences in content.items() for sentence in sentences}
    with tempfile.TemporaryDirectory() as directory:
        os.environ["ULDA_CACHE"] = arguments.cache or directory
        first, second = (
            fit_sentences(arguments.data, [sentence], Path(directory))[1]
            for sentence in ("driving at night", "a road that fades into white")
        )
        simulation, _ = fit_sentences(arguments.data, list(labels), Path(directory))

    config, groups = simulation.config, {}
    for index, (sentence, label) in enumerate(labels.items()):
        match, drawn = config.matches[index], config.interpretations[index]
        if label == "refused" or match < MIN_MATCH:
            fraction = float(label == "refused" and match < MIN_MATCH)
        else:
            fraction = measure_correct_fraction(simulation.scene_parameters()[index], label)
        groups.setdefault(get_group(label), []).append(fraction)
        if label != "refused":
            route = "by CLIP" if parse_sentence(sentence) is None else "by the vocabulary"
            groups.setdefault(f"all decided {route}", []).append(fraction)
        if fraction < 0.9:
            print(f"{fraction:4.0%} '{sentence}': {label}, but {drawn} at a match of {match:.2f}")
    rows = [
        [name, str(len(f)), str(sum(x >= 0.9 for x in f)), f"{sum(f) / len(f):.0%}"]
        for name, f in sorted(groups.items(), key=lambda item: item[0].startswith("all "))
    ]
    print_table(["Sentences", "Count", "At least 90% right", "Mean right"], rows)
    print(f"First sentence: {first:.1f} s. Second: {second:.1f} s, or {second / first:.0%}.")


if __name__ == "__main__":
    main()
