"""Make synthetic night, fog, rain and snow test sets from labelled daytime splits.

    python benchmarks/synthetic_weather.py OUT DATA SPLIT [DATA SPLIT ...]

The effects come from Albumentations and share nothing with ulda's scene model. Each condition takes
every third frame of each split. The data sets must have the same classes.
"""

import os
import sys
from pathlib import Path

import yaml
from PIL import Image

from ulda.data.dataset import open_dataset
from ulda.io.writing import save_picture


def conditions() -> dict:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as a

    effects = {
        "night": [
            a.PlanckianJitter(temperature_limit=(3000, 7000), p=1),
            a.RandomGamma((160, 220), p=1),
            a.MultiplicativeNoise((0.3, 0.5), p=1),
            a.GaussNoise(std_range=(0.005, 0.02), p=1),
        ],
        "fog": [a.RandomFog(fog_coef_range=(0.6, 1), alpha_coef=0.15, p=1)],
        "rain": [a.RandomRain(blur_value=3, rain_type="heavy", p=1)],
        "snow": [a.RandomSnow(method="texture", p=1)],
    }
    return {name: a.Compose(steps, seed=0) for name, steps in effects.items()}


def main(out: Path, sources: list[tuple[str, str]]) -> None:
    classes, splits = open_dataset(sources[0][0]).classes, {}
    for offset, (condition, effect) in enumerate(conditions().items()):
        name = f"synthetic-{condition}"
        splits[name] = {kind: f"{name}/{kind}" for kind in ("images", "masks")}
        for data, split_name in sources:
            split = open_dataset(data).in_order_of(classes, sources[0][0]).split(split_name)
            for index in range(offset % 3, len(split), 3):
                image, mask = split.read(index)
                for kind, pixels in (("images", effect(image=image)["image"]), ("masks", mask)):
                    save_picture(
                        Image.fromarray(pixels), out / name / kind / f"{split_name}-{index}.png"
                    )
    entries = [{"name": c.name, "values": [index]} for index, c in enumerate(classes)]
    (out / "dataset.yaml").write_text(
        yaml.safe_dump({"classes": entries, "ignore": [255], "splits": splits}, sort_keys=False)
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), list(zip(sys.argv[2::2], sys.argv[3::2], strict=True)))
