"""`stress`, `render`, `eval --unlabelled`, and what their files must tell a reviewer."""

import json
import shlex
import shutil
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import PROMPTS, Page, assert_protected, contents, photo, refusal, save, write_video
from PIL import Image
from typer.testing import CliRunner

import ulda
from ulda import cli
from ulda.data.duplicates import compute_signature
from ulda.errors import BelowThreshold
from ulda.evaluation.caveats import trained_on_renderer
from ulda.evaluation.stress import collapses
from ulda.evaluation.survey import SurveyedFrame, worth_labelling
from ulda.exporting import rendered
from ulda.io.files import sha256
from ulda.reports import numbers
from ulda.reports.stress import _cells


@pytest.fixture(scope="module")
def stressed(source, adapted, scenes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stress")
    files = {"json": folder / "a.json", "report": folder / "a.html"}
    scores = ulda.stress(
        [source, adapted], data=scenes, simulation=adapted, severity="1,0,0.5", **files
    )
    return scores, json.loads(files["json"].read_text()), Page(files["report"])


def test_stress_runs_from_the_clean_frames_to_the_condition(stressed, source, adapted, scenes):
    scores, written, _ = stressed
    assert [(r["prompt"], r["severity"], r["model"]) for r in written["results"]] == [
        (prompt, severity, str(model))
        for prompt in PROMPTS
        for severity in (0, 0.5, 1)
        for model in (source, adapted)
    ]
    assert all(r["interval"][0] <= r["miou"] <= r["interval"][1] for r in written["results"])
    clean, night, fog = ulda.eval(source, data=scenes, splits="day", simulation=adapted)
    assert [scores[n].miou for n in (0, 4, 10)] == [clean.miou, night.miou, fog.miou]
    assert len({scores[n].miou for n in (0, 2, 4)}) == 3
    assert written["results"][4]["change"] == pytest.approx(night.miou - clean.miou)
    assert written["comparisons"][2]["change"] == pytest.approx(scores[5].miou - night.miou)


def test_the_frames_depend_on_the_seed_and_not_on_the_company(stressed, adapted, scenes):
    job = {"data": scenes, "simulation": adapted, "prompts": PROMPTS[1], "severity": 1}
    assert ulda.stress(adapted, **job) == stressed[0][-1:]
    assert ulda.stress(adapted, seed=1, **job)[0].miou != stressed[0][-1].miou


def test_a_model_trained_on_the_renderer_is_flagged(stressed, source, adapted):
    scores, _, page = stressed
    assert [score.flattered for score in scores[:4]] == [False, False, False, True]
    assert f"{adapted} flattered" in page.text and f"{source} flattered" not in page.text
    config = ulda.load(adapted).config
    later = {"method": "finetune", "prompts": (), "source": config.model_dump()}
    assert trained_on_renderer(config.model_copy(update=later))


def test_the_files_say_what_was_run_and_the_command_repeats_it(stressed, source):
    _, written, page = stressed
    record = written["provenance"]
    for text in (sha256(source / "model.safetensors"), record["data"][0]["digest"], *PROMPTS):
        assert text in page.text
    assert record["command"] in page.text and torch.__version__.split("+")[0] in page.text
    words = shlex.split(record["command"])
    shown = CliRunner().invoke(cli.app, [*words[1:], "--overwrite"], catch_exceptions=False).stdout
    assert f"{PROMPTS[0]} at 0.5" in shown
    again = Path(words[words.index("--json") + 1])
    assert json.loads(again.read_text())["results"] == written["results"]


def test_the_command_does_not_fix_a_precision_that_each_model_chose(source, scenes, tmp_path):
    """An imported network runs in float32 unless a precision is named."""
    ulda.eval(source, data=scenes, splits="day", frames=1, json=tmp_path / "a.json")
    record = json.loads((tmp_path / "a.json").read_text())["provenance"]
    assert "--precision auto" in record["command"]
    assert record["models"][0]["precision"] == ulda.load(source).runtime.precision


def test_a_class_gives_way_where_it_has_lost_a_quarter(stressed):
    def keeping(severity, *shares):
        tally = np.zeros_like(stressed[0][0].tally)
        tally[:, 1:, :3], tally[:, 0, :3] = 1000, np.multiply(800, shares)
        iou = {name: 80 * (n < 3) for n, name in enumerate(stressed[0][0].iou)}
        return replace(stressed[0][0], severity=severity, tally=tally, iou=iou)

    rising = [keeping(0.5, 0.7, 0.8, 1), keeping(1, 0.1, 0.7, 0.8)]
    found = collapses([replace(one, clean=keeping(0, 1, 1, 1)) for one in rising])
    assert list(found.values()) == [(0.5, True), (1, True), None]


def test_the_report_shows_a_class_that_never_worked_and_one_that_recovers(stressed):
    def scoring(severity, *ious):
        tally = np.zeros_like(stressed[0][0].tally)
        tally[:, 1:, :2], tally[:, 0, :2] = 100, ious
        iou = dict(zip_longest(stressed[0][0].iou, ious))
        return replace(stressed[0][0], severity=severity, tally=tally, iou=iou)

    rising = [
        replace(one, clean=scoring(0, 80, 1)) for one in (scoring(0.5, 40, 1), scoring(1, 70, 2))
    ]
    recovers, never, *_ = _cells(rising).values()
    assert recovers == (80, 40, (0.5, True), False) and never == (1, 1, None, True)


def test_the_report_compares_the_models_on_clean_frames_too(source, adapted, scenes, tmp_path):
    job = {"data": scenes, "simulation": adapted, "prompts": PROMPTS[0], "severity": 1}
    first, last = ulda.stress([source, adapted], report=tmp_path / "a.html", **job)
    text = Page(tmp_path / "a.html").text
    assert numbers.change_interval(last.clean.change_from(first.clean).miou) in text
    assert f"Worst: {scenes.parent / 'day/images'}" in text


def test_stress_fits_with_no_training_split_and_keeps_text_as_text(source, scenes, tiny, tmp_path):
    data = shutil.copytree(scenes.parent, tmp_path / "<b>data") / scenes.name
    content = yaml.safe_load(data.read_text())
    data.write_text(yaml.safe_dump(content | {"splits": {"day": content["splits"]["day"]}}))
    prompt, report = '"><script>fog</script> {{ 7 * 7 }}', tmp_path / "a.html"
    scores = ulda.stress(source, data=data, prompts=prompt, frames=2, report=report, **tiny)
    assert [(s.severity, s.images) for s in scores] == [(0.25, 2), (0.5, 2), (1, 2)]
    assert "script" not in (page := Page(report)).tags
    assert prompt in page.text and str(data) in page.text


def test_fail_under_judges_the_last_model_after_writing(stressed, source, scenes, tmp_path):
    miou = stressed[0][0].miou
    assert ulda.eval(source, data=scenes, splits="day", fail_under=miou)
    words = ["eval", source, "--data", scenes, "--split", "day", "--json", tmp_path / "a.json"]
    words += ["--report", tmp_path / "a.html"]
    result = CliRunner().invoke(cli.app, [*map(str, words), "--fail-under", str(miou + 0.01)])
    assert isinstance(result.exception, BelowThreshold) and result.exit_code == 1
    assert f"{miou:.1f}" in result.stdout and (tmp_path / "a.json").exists()
    assert f"Failed: {result.exception}" in Page(tmp_path / "a.html").text
    assert "Failed" not in stressed[2].text


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"severity": "0.5,2"}, "Bad severity '0.5,2'"),
        ({"severity": float("nan")}, "Bad severity nan"),
        ({"severity": []}, "Bad severity"),
        ({"frames": 0}, "--frames is 0"),
        ({"fail_under": 101}, "from 0 to 100"),
        ({"prompts": "hail"}, f"Choose from: {PROMPTS[0]}"),
        ({"settings": "scene.horizon=false"}, "scene.horizon would have no effect"),
        ({"recipe": "paper"}, "--recipe paper would have no effect"),
        ({"prompts": [f"a={PROMPTS[0]}", f"b={PROMPTS[0]}"]}, "two names"),
        ({"prompts": {PROMPTS[1]: PROMPTS[0]}}, "has another prompt named"),
        ({"split": "nite"}, "No split 'nite'"),
        ({"simulation": None}, "No prompt"),
    ],
)
def test_stress_refuses(options, said, source, adapted, scenes):
    assert said in refusal(ulda.stress, source, data=scenes, **{"simulation": adapted} | options)


def test_rendered_data_holds_the_frames_that_stress_scores(stressed, adapted, scenes, tmp_path):
    job = {"simulation": adapted, "prompts": PROMPTS[0], "split": "day", "severity": 0.5}
    out = ulda.render(scenes, out=tmp_path / "out", **job)
    assert not ulda.check(out).problems
    [score] = ulda.eval(adapted, data=out)
    assert (score.miou, score.flattered) == (stressed[0][3].miou, True)
    assert "--overwrite" in refusal(ulda.render, scenes, out=out, **job)
    assert "as an input" in refusal(ulda.render, scenes, out=scenes.parent, **job)
    assert "part of" in refusal(ulda.render, scenes, out=scenes.parent / "train/images/a", **job)
    ulda.render(scenes, out=out, overwrite=True, **job | {"prompts": PROMPTS[1]})
    assert [path.name for path in (out / "images").iterdir()] == ["a-foggy-road"]
    assert_protected(save(out / "images/mine.png", photo()), ulda.render, scenes, out=out, **job)


def test_a_stored_prompt_takes_the_name_that_it_is_given(stressed, adapted, scenes, tiny, tmp_path):
    job = {"prompts": f"mist={PROMPTS[1]}", "split": "day", "severity": 1}
    out = ulda.render(scenes, out=tmp_path / "out", simulation=adapted, **job, **tiny)
    assert [path.name for path in (out / "images").iterdir()] == ["mist"]
    [score] = ulda.stress(adapted, data=scenes, simulation=out, **job | {"prompts": "mist"})
    assert (score.split, score.miou) == ("day + mist at 1", stressed[0][-1].miou)


def test_copies_of_a_frame_do_not_narrow_an_interval(stressed, adapted, scenes, tmp_path):
    out = ulda.render(scenes, out=tmp_path / "out", simulation=adapted, split="day", severity=0)
    [twice], once = ulda.eval(adapted, data=out), stressed[0][1]
    assert (twice.images, twice.runs) == (2 * once.images, once.runs)
    assert twice.interval == pytest.approx(once.interval)


def test_render_resumes(scenes, tiny, tmp_path, monkeypatch):
    job, saved = {"prompts": ["../fog", "Fog!"], "split": "day", **tiny}, []
    whole, real = ulda.render(scenes, out=tmp_path / "whole", **job), rendered.save_picture

    def save_five(picture, path):
        saved.append(path)
        if len(saved) in (6, 7):
            raise KeyboardInterrupt
        real(picture, path)

    monkeypatch.setattr(rendered, "save_picture", save_five)
    with pytest.raises(KeyboardInterrupt):
        ulda.render(scenes, out=(out := tmp_path / "broken"), **job)
    assert not (out / "dataset.yaml").exists()
    assert "severity was None" in refusal(
        ulda.render, scenes, out=out, resume=True, severity=1, **job
    )
    saved[:] = [None] * 7
    assert contents(ulda.render(scenes, out=out, resume=True, **job)) == contents(whole)
    assert len(saved) - 7 < 12 == len(list(whole.glob("*/fog-[01]/*.png")))


def test_the_transform_needs_no_mask(adapted):
    transform = ulda.load_transform(adapted, p=1)
    for image in (photo(), Image.fromarray(photo()), torch.rand(2, 3, 32, 40)):
        changed = transform(image)
        assert type(changed) is type(image) and np.shape(changed) == np.shape(image)
        assert not np.array_equal(changed, image)


def test_unlabelled_frames(source, adapted, scenes, tmp_path):
    folder = shutil.copytree(scenes.parent / "night/images", tmp_path / "<i>raw")
    views = [np.array(Image.open(p)) for p in sorted(scenes.parent.glob("train/images/*"))[:4]]
    film = write_video(folder / "drive.mp4", range(4), frames=views)
    student = ulda.load(adapted)
    student.config.unlabelled_frames = 5
    files = {"json": tmp_path / "a.json", "report": tmp_path / "a.html"}
    found = ulda.eval([source, student], unlabelled=folder, **files)
    assert [(f.file == film, f.frame) for f in found.frames[2:5]] == [
        (False, None),
        (True, 0),
        (True, 1),
    ]
    first, model = found.frames[0], ulda.load(source)
    differing = model.predict(first.file) != student.predict(first.file)
    assert first.disagreement == pytest.approx(100 * differing.mean())
    top = model.logits(np.array(Image.open(first.file))).softmax(1).amax(1)
    assert first.confidence[0] == pytest.approx(100 * float(top.mean()), abs=2)
    assert len(json.loads(files["json"].read_text())["to_label"]) == 7
    assert "i" not in (page := Page(files["report"])).tags
    assert f"{film}, frame 3 (0:00.1)" in page.text and f"{adapted} not zero-shot" in page.text

    alone = ["eval", str(source), "--unlabelled", str(film), "--frames", "2"]
    assert "2 frames" in CliRunner().invoke(cli.app, alone, catch_exceptions=False).stdout
    assert "either" in refusal(ulda.eval, source)
    assert "needs labels" in refusal(ulda.eval, source, unlabelled=film, fail_under=0)


def test_a_network_that_ends_in_a_softmax_is_as_sure_as_its_logits(tmp_path):
    torch.manual_seed(0)
    layer, frame = torch.nn.Conv2d(3, 3, 1), save(tmp_path / "a.png", photo())
    layer.weight.data *= 20
    networks = layer, torch.nn.Sequential(layer, torch.nn.Softmax(1))
    models = [ulda.wrap(one, classes=["a", "b", "c"], normalize="none") for one in networks]
    logits, softmax = ulda.eval(models, unlabelled=frame).frames[0].confidence
    assert softmax == pytest.approx(logits, abs=0.5) and logits > 70


def test_the_masks_beside_images_are_not_taken_for_frames(source, scenes):
    found = ulda.eval(source, unlabelled=scenes.parent / "night")
    assert [frame.file.parent.name for frame in found.frames] == ["images"] * 3


def test_the_frames_to_label_are_doubted_and_varied():
    def frame(doubt, look):
        signature, look = compute_signature(photo(seed=round(1000 * look))), np.array([look])
        return SurveyedFrame(None, 0, 0, doubt, (100,), (0,), "", look, [1], None, signature, False)

    waiting = [frame(50 - n, n / 1000) for n in range(5)]
    easy, other = frame(1, 1), frame(30, 0.9)
    assert worth_labelling([easy, *waiting, other])[:2] == [waiting[0], other]
    assert len(worth_labelling([easy] * 3)) == 1
