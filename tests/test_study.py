import csv
import json
import statistics

import pytest
import yaml
from helpers import ROOT, TINY, photo, refusal, save, stripes
from PIL import Image

import ulda
from ulda.studies import runs as study_runs
from ulda.studies.plan import find_rows, read_study

PAPER = sorted(p for p in (ROOT / "studies/paper").iterdir() if p.stem != "common")
REDUCED = sorted(p for p in ROOT.glob("studies/c*/*.yaml") if p.stem != "common")
SMALLEST = {"crop": 32, "batch_size": 2, "simulate.images": 1, "clipstyler.patches": 1} | {
    "clipstyler.content": "resnet18",
    "scene.candidates": 4,
    "simulate.check_prompts": False,
    **dict.fromkeys(("train.steps", "adapt.steps", "simulate.steps"), 1),
}


@pytest.fixture(scope="module")
def benchmarks(tmp_path_factory):
    """Cityscapes, GTA5, ACDC and Sand-Fire as their archives unpack."""
    root, pairs = tmp_path_factory.mktemp("benchmarks"), []
    for n in range(5):
        for split in ("train", "val"):
            key = f"{split}/ulm/ulm_{n}"
            pairs.append(
                ("cityscapes", f"leftImg8bit/{key}_leftImg8bit", f"gtFine/{key}_gtFine_labelIds", 7)
            )
        pairs.append(("gta5", f"images/{n:05}", f"labels/{n:05}", 7))
        for name in ("fog", "night", "rain", "snow"):
            key = f"{name}/val/GOPR/GOPR_{n}"
            pairs.append(("acdc", f"rgb_anon/{key}_rgb_anon", f"gt/{key}_gt_labelTrainIds", 0))
    pairs += [("sand-fire", f"{n}/imgs/1", f"{n}/visualize/1_label", 0) for n in ("sand", "fire")]
    for seed, (name, image, mask, road) in enumerate(pairs):
        save(root / name / f"{image}.png", photo(seed=seed))
        save(root / name / f"{mask}.png", stripes(road, road + 1))
    return [f"{name}={root / name}" for name in ("cityscapes", "gta5", "acdc", "sand-fire")]


def test_every_study_of_the_paper_runs(benchmarks, weights, tmp_path):
    """Each with its first seed and shot, which is all that is changed besides the sizes."""
    for path in PAPER:
        methods = {
            name: entry.model_dump(exclude_none=True, mode="json") | {"seeds": [0], "shots": 1}
            for name, entry in read_study(path).methods.items()
        }
        (short := tmp_path / path.name).write_text(
            yaml.safe_dump({"include": str(path), "methods": methods}, sort_keys=False)
        )
        results = ulda.study(
            short, out=tmp_path / "out", data=benchmarks, settings=SMALLEST, weights=weights
        )
        assert any("ULDA-plus" in row for row in results.rows)
        assert any(cell.published for cell in results.cells)
        for ending in (".md", ".csv", ".json", "-chart.png"):
            assert (tmp_path / f"out/{path.stem}{ending}").stat().st_size
    assert "(53.02)" in (tmp_path / "out/table-1.md").read_text("utf-8")
    assert Image.open(tmp_path / "out/figure-2-predictions.png").width > 7 * 360
    assert (tmp_path / "out/figure-3-map.png").exists()
    assert len(list(tmp_path.glob("out/runs/source-*"))) == 3  # Cityscapes, with noise, and GTA5


@pytest.mark.parametrize("path", REDUCED, ids=lambda path: path.stem)
def test_the_reduced_studies_are_valid(path):
    assert len(find_rows(read_study(path), path)) > 2


@pytest.fixture
def write_study(scenes, tmp_path):
    def write(**changes):
        content = {
            "recipe": "quick",
            "backbone": "clip-rn50",
            "settings": TINY,
            "seeds": [0, 1],
            "seeded_from": "adapt",
            "data": {"scenes": str(scenes)},
            "sources": {"day": {"data": "scenes"}},
            "targets": {
                "day": {"data": "scenes", "in_mean": False},
                "night": {"data": "scenes"},
                "mist": {"data": "scenes", "split": "fog", "frames": 2},
            },
            "prompts": {"both": {"night": "driving at night", "mist": "driving in fog"}},
            "methods": {"Source": {"method": "source"}, "=A|<b>$^$": {"method": "poda"}},
        }
        (tmp_path / "a.yaml").write_text(yaml.safe_dump(content | changes, sort_keys=False))
        return tmp_path / "a.yaml"

    return write


def test_a_study_shares_resumes_and_reports(write_study, scenes, weights, tmp_path, monkeypatch):
    path, out, real = write_study(), tmp_path / "out", study_runs.adapt

    def stopping(*args, **options):
        real(*args, **options)
        raise KeyboardInterrupt

    for _ in range(2):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(study_runs, "adapt", stopping)
            ulda.study(path, out=out, weights=weights)
    for name in ("train", "simulate", "adapt"):
        monkeypatch.setattr(study_runs, name, None)
    results = ulda.study(path, out=out, weights=weights)
    kinds = sorted(run.name.rpartition("-")[0] for run in out.glob("runs/*-*"))
    assert kinds == ["poda", "poda", "poda-stage1", "source"]

    row = results.rows[1]
    runs = [r for r in json.loads((out / "a.json").read_text())["runs"] if r["row"] == row]
    assert [(r["target"], r["images"]) for r in runs] == [("night", 3)] * 2 + [("mist", 2)] * 2
    direct = [ulda.eval(r["model"], data=scenes, splits="night")[0].miou for r in runs[:2]]
    cell = results.cell(row, "night")
    assert (cell.mean, cell.spread) == pytest.approx(
        (statistics.mean(direct), statistics.stdev(direct))
    )
    assert cell.gain == pytest.approx(cell.mean - results.cell("Source", "night").mean)
    assert results.cell(row, "mean").mean == pytest.approx(statistics.mean(r["miou"] for r in runs))
    assert results.cell(row, "day") is None
    assert list(csv.reader((out / "a.csv").read_text().splitlines()))[-1][0] == f"'{row}"
    assert r"=A\|\<b\>" in (out / "a.md").read_text("utf-8")

    assert "--resume" in refusal(ulda.study, path, out=out, weights=weights)
    monkeypatch.setattr(study_runs, "score", None)
    assert ulda.study(path, out=out, weights=weights, resume=True).cells == results.cells
    table = out / f"{path.stem}.csv"
    table.write_text(table.read_text() + "mine\n")
    assert f"replace {table}" in refusal(ulda.study, path, out=out, weights=weights, resume=True)


def test_one_shot_rows_try_each_shot(write_study, weights, tmp_path):
    path = write_study(
        seeds=[0],
        targets={"night": {"data": "scenes"}},
        methods={"one": {"method": "sm-ppm", "shots": 2}},
    )
    runs = ulda.study(path, out=tmp_path / "out", weights=weights).measurements
    assert [run.images for run in runs] == [2, 2]
    assert runs[0].model != runs[1].model


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"methods": {"a": {"method": "pod"}}}, "Unknown method 'pod'"),
        (
            {"methods": {"a": {"method": "ulda", "settings": {"simulate.regoin": 0}}}},
            "simulate.region",
        ),
        ({"methods": {"a": {"method": "ulda", "prompts": "none"}}}, "prompt set 'none'"),
        ({"targets": {"snow": {"data": "scenes"}}}, "no split 'snow'"),
        ({"targets": {"night": {"data": "acdc"}}}, "data 'acdc'"),
        ({"published": {"ULDA": {"night": 1}}}, "row 'ULDA'"),
        ({"prompts": {"a": ["driving in snow"]}}, "no prompt is named"),
        ({"prompts": {}}, "needs a set"),
        ({"backbone": "dinov2-s"}, "CLIP's features"),
        ({"figures": {"map": "Source"}}, "figures.map"),
        ({"include": "a.yaml"}, "includes itself"),
        ({"seed": 1}, "'seed' is not a known key"),
    ],
)
def test_a_mistake_is_found_before_any_training(write_study, tmp_path, changes, said):
    assert said in refusal(ulda.study, write_study(**changes), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
