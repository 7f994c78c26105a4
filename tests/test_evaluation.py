import copy
import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from helpers import PROMPTS, Page, refusal, save, with_settings

import ulda
from ulda.data.classes import CITYSCAPES_CLASSES, CITYSCAPES_LABEL_IDS
from ulda.evaluation.metrics import class_iou, confusion, mean_iou


@pytest.mark.parametrize("seed", range(3))
def test_scores_are_those_of_cityscapesscripts(seed, tmp_path):
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as official

    rng, label_ids = np.random.default_rng(seed), np.zeros(256, np.uint8)
    label_ids[:19] = CITYSCAPES_LABEL_IDS
    options = copy.copy(official.args)
    options.evalInstLevelScore, options.quiet = False, True
    ours, theirs = np.zeros((19, 19), np.int64), official.generateMatrix(options)
    for _ in range(3):
        size = rng.integers(8, 20, 2)
        # Class 15 is predicted but never true, and 16 to 18 do not occur at all.
        truth = rng.choice([*range(15), 255], size).astype(np.uint8)
        guess = np.where((rng.random(size) < 0.6) & (truth < 255), truth, rng.integers(0, 16, size))
        ours += confusion(torch.tensor(truth), torch.tensor(guess).byte(), 19)
        files = [
            str(save(tmp_path / f"{n}.png", label_ids[mask]))
            for n, mask in enumerate((guess, truth))
        ]
        official.evaluatePair(*files, theirs, official.generateInstanceStats(options), {}, options)
    scores = {
        c.name: official.getIouScoreForLabel(label, theirs, options)
        for c, label in zip(CITYSCAPES_CLASSES, CITYSCAPES_LABEL_IDS, strict=True)
    }
    assert class_iou(ours) == pytest.approx(
        [None if np.isnan(s) else 100 * s for s in scores.values()]
    )
    assert class_iou(ours)[15:] == [0, None, None, None]
    assert mean_iou(ours) == pytest.approx(100 * official.getScoreAverage(scores, options))


def test_our_class_table_is_the_official_one():
    from cityscapesscripts.helpers.labels import trainId2label

    official = [
        (trainId2label[n].name, trainId2label[n].color, trainId2label[n].id) for n in range(19)
    ]
    assert [
        (c.name, c.color, i) for c, i in zip(CITYSCAPES_CLASSES, CITYSCAPES_LABEL_IDS, strict=True)
    ] == official


def changed_copy(scenes, folder, change):
    shutil.copytree(scenes.parent, folder)
    content = yaml.safe_load(scenes.read_text())
    change(content["classes"])
    (folder / "dataset.yaml").write_text(yaml.safe_dump(content))
    return folder


def test_side_by_side_is_the_same_as_one_by_one(source, adapted, scenes, tiny, tmp_path):
    models = [source, adapted, ulda.train(scenes, out=tmp_path / "vit", **tiny)]
    together = ulda.eval(models, data=scenes, json=tmp_path / "scores.json")
    assert [score.split for score in together[::3]] == ["day", "night", "fog"]
    for number, model in enumerate(models):
        assert together[number::3] == ulda.eval(model, data=scenes)
    first = json.loads((tmp_path / "scores.json").read_text())["results"][0]
    assert (first["model"], first["split"], first["images"]) == (str(source), "day", 3)
    assert first["miou"] == pytest.approx(
        np.mean([v for v in first["iou"].values() if v is not None])
    )
    assert "--overwrite" in refusal(ulda.eval, source, data=scenes, json=tmp_path / "scores.json")


def test_classes_match_by_name(source, scenes, tiny, tmp_path):
    backwards = changed_copy(scenes, tmp_path / "backwards", list.reverse)
    usual, other = ulda.eval(source, data=[scenes, backwards], splits="day")
    assert usual.iou == other.iou
    a, b = (
        ulda.adapt(source, data, prompts="fog", out=tmp_path / str(n), **tiny)
        for n, data in enumerate((scenes, backwards))
    )
    assert ulda.load(a).config.sha256 == ulda.load(b).config.sha256
    renamed = changed_copy(
        scenes, tmp_path / "renamed", lambda classes: classes[0].update(name="heaven")
    )
    assert "Only in the model: sky. Only in the data: heaven." in refusal(
        ulda.eval, source, data=renamed
    )


def test_the_report_is_self_contained_and_text_stays_text(scenes, tiny, tmp_path):
    name, prompt = "<script>a</script> & $x$", "<i>fog</i> {{ 7 * 7 }}"
    data = changed_copy(scenes, tmp_path / "data", lambda classes: classes[0].update(name=name))
    before = ulda.train(data, out=tmp_path / "a", **tiny)
    after = ulda.adapt(before, data, prompts=prompt, out=tmp_path / "b", **tiny)
    scores = ulda.eval(
        [before, after], data=data, splits="day", simulation=after, report=tmp_path / "r.html"
    )
    page = Page(tmp_path / "r.html")
    assert not page.tags & {"script", "i", "link"}
    assert all(source.startswith(("data:image/", "#")) for source in page.sources)
    assert sum(source.startswith("data:") for source in page.sources) == 3 * 4 + 3 * 5
    for text in (name, prompt, "optimistic", *(f"{score.miou:.1f}" for score in scores)):
        assert text in page.text


@pytest.mark.parametrize("method", ["ulda", "ulda-plus"])
def test_scoring_under_a_simulation(method, source, scenes, tiny, tmp_path):
    stored = ulda.simulate(source, scenes, prompts=PROMPTS, method=method, out=tmp_path, **tiny)
    real, *simulated = scores = ulda.eval(source, data=scenes, splits="day", simulation=stored)
    assert [(s.split, s.synthetic) for s in simulated] == [
        (f"day + {prompt}", True) for prompt in PROMPTS
    ]
    assert not real.synthetic
    assert len({score.miou for score in scores}) == 3


def test_loaded_models_that_share_a_name_are_all_scored_as_they_were_loaded(source, scenes):
    models = [ulda.load(source, precision=p, scales=s) for p, s in ((32, 1), ("bf16", 1), (32, 2))]
    scores = ulda.eval(models, data=scenes, splits="day", precision=32)
    assert [score.model for score in scores] == [str(source), f"{source} #2", f"{source} #3"]
    assert len({score.miou for score in scores}) == 3
    assert scores[1].miou == ulda.eval(source, data=scenes, splits="day", precision="bf16")[0].miou


def test_one_backbone_under_two_decoders_shares_no_features(scenes, tiny, tmp_path):
    options = with_settings(tiny, tune="head") | {"steps": 1}
    models = [
        ulda.train(scenes, backbone=name, out=tmp_path / name[:4], **options)
        for name in ("mobile", "timm:mobilenetv3_large_100.ra_in1k")
    ]
    assert len({ulda.load(model).backbone_digest for model in models}) == 1
    job = {"data": scenes, "splits": "day", "frames": 1}
    assert ulda.eval(models, **job)[1] == ulda.eval(models[1], **job)[0]
