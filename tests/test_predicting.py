import shutil
import signal
import subprocess
import sys
import time
import zipfile

import numpy as np
import onnx
import pytest
from helpers import ROOT, assert_protected, contents, photo, refusal, save, write_video
from PIL import Image, PngImagePlugin

import ulda
from ulda.data.classes import CITYSCAPES_LABEL_IDS
from ulda.inference.model import Model


def test_paths_images_and_arrays_give_one_mask(source, tmp_path):
    model, pixels = ulda.load(source), photo(64, 48)
    path = save(tmp_path / "a.png", pixels)
    flipped_view = pixels[..., ::-1].copy()[..., ::-1]
    for image in (path, str(path), Image.open(path), flipped_view):
        assert (model.predict(image) == model.predict(pixels)).all()
    assert "uint8" in refusal(model.predict, pixels / 255)


def test_a_folder_keeps_its_tree_and_survives_a_bad_file(source, tmp_path):
    for name in ("a/x.1.jpg", "b/x.1.png", "é [1].PNG"):
        save(tmp_path / name, photo())
    (tmp_path / "a/bad.jpg").write_text("not a picture")
    out = tmp_path / "out"
    message = refusal(ulda.predict, source, tmp_path, out=out)
    assert "1 of 4" in message
    assert "bad.jpg" in message
    masks = sorted(
        path.relative_to(out / "masks").as_posix() for path in (out / "masks").rglob("*.*")
    )
    assert masks == ["a/x.1.png", "b/x.1.png", "é [1].png"]
    mask = Image.open(out / "masks/b/x.1.png")
    assert mask.mode == "P"
    assert (np.array(mask) == ulda.load(source).predict(photo())).all()
    assert (out / "overlays/b/x.1.jpg").exists()

    (tmp_path / "a/bad.jpg").unlink()
    assert "--overwrite" in refusal(ulda.predict, source, tmp_path, out=out)
    assert len(ulda.predict(source, tmp_path, out=out, overwrite=True)) == 3


def test_results_never_replace_each_other_or_an_input(source, tmp_path):
    inputs = [save(tmp_path / name, photo()) for name in ("a.jpg", "a.png", "masks/b.png")]
    assert "would both be saved" in refusal(ulda.predict, source, inputs[:2], out=tmp_path / "out")
    assert "as an input" in refusal(ulda.predict, source, inputs[2], out=tmp_path, overwrite=True)


def test_labels_and_corrected_masks_are_never_replaced(source, scenes, tmp_path):
    data = shutil.copytree(scenes.parent / "day", tmp_path / "day")
    for resume in (False, True):
        job = (source, data / "images")
        assert_protected(data / "masks/000.png", ulda.predict, *job, out=data, resume=resume)
    mask, *_ = ulda.predict(*job, out=tmp_path / "out")
    with Image.open(mask) as picture:
        corrected = picture.copy()
    corrected.putpixel((0, 0), 200)
    kept = PngImagePlugin.PngInfo()  # as an editor that keeps the comments would save it
    kept.add_text("Comment", corrected.info["Comment"])
    corrected.save(mask, pnginfo=kept)
    assert_protected(mask, ulda.predict, *job, out=tmp_path / "out")


def test_nothing_in_a_folder_is_passed_over_without_a_word(source, tmp_path, capsys):
    pages = {"save_all": True, "append_images": [Image.fromarray(photo(seed=n)) for n in (1, 2)]}
    several = [save(tmp_path / "in" / n, photo(), **pages) for n in ("a.tif", "b.gif", "c.png")]
    save(tmp_path / "in/d.jfif", photo())
    save(tmp_path / "in/e.gif", photo())
    for name in ("f.dng", "g"):
        (tmp_path / "in" / name).write_bytes(b"raw")
    message = refusal(ulda.predict, source, tmp_path / "in", out=tmp_path / "out")
    assert all(f"{path} holds 3 pages or frames" in message for path in several)
    assert {path.name for path in (tmp_path / "out/masks").iterdir()} == {"d.png", "e.png"}
    assert ".dng (1), no extension (1)" in capsys.readouterr().err


def test_earlier_results_among_the_inputs_are_not_segmented(source, tmp_path, capsys):
    save(tmp_path / "a.jpg", photo())
    [mask] = ulda.predict(source, tmp_path, out=tmp_path / "first")
    shutil.copy(mask, tmp_path / "copy.png")
    save(mask, photo())
    assert ulda.predict(source, tmp_path, out=tmp_path / "b") == [tmp_path / "b/masks/a.png"]
    assert "passed over 3 mask(s) or earlier result(s)" in capsys.readouterr().err
    assert len(ulda.predict(source, tmp_path / "copy.png", out=tmp_path / "c")) == 1


def test_twelve_bits_in_sixteen(source, tmp_path):
    grey = photo()[..., 0]
    path = save(tmp_path / "a.png", np.round(grey / 255 * 4095).astype(np.uint16))
    assert "bit" in refusal(ulda.predict, source, path, out=tmp_path / "out")
    assert "8 to 16" in refusal(ulda.predict, source, path, out=tmp_path / "out", bit_depth=20)
    [mask] = ulda.predict(source, path, out=tmp_path / "out", bit_depth=12)
    assert (np.array(Image.open(mask)) == ulda.load(source).predict(np.dstack([grey] * 3))).all()


@pytest.fixture
def inputs(tmp_path):
    for seed in range(4):
        save(tmp_path / f"in/{seed}.png", photo(seed=seed))
    write_video(tmp_path / "in/drive.mp4", range(6))
    return tmp_path / "in"


def count_frames(monkeypatch, stop_at=None):
    real, seen = Model.mask, []

    def mask(model, pixels):
        if len(seen) == stop_at:
            raise KeyboardInterrupt
        seen.append(pixels)
        return real(model, pixels)

    monkeypatch.setattr(Model, "mask", mask)
    return seen


@pytest.mark.parametrize("done", [0, 2, 7])
def test_a_resumed_run_predicts_only_the_rest(done, source, inputs, tmp_path, monkeypatch):
    ulda.predict(source, inputs, out=tmp_path / "unbroken")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        count_frames(patch, stop_at=done)
        ulda.predict(source, inputs, out=tmp_path / "broken")
    seen, moved = count_frames(monkeypatch), inputs.rename(tmp_path / "moved")
    for _ in range(2):
        assert len(ulda.predict(source, moved, out=tmp_path / "broken", resume=True)) == 5
        assert len(seen) == 10 - done
        assert contents(tmp_path / "broken") == contents(tmp_path / "unbroken")
    (tmp_path / "broken/masks/drive/000002.png").unlink()
    ulda.predict(source, moved, out=tmp_path / "broken", resume=True)
    assert contents(tmp_path / "broken") == contents(tmp_path / "unbroken")


def test_resuming_with_another_model_option_or_input_is_refused(
    source, adapted, inputs, tmp_path, monkeypatch
):
    again = {"inputs": inputs, "out": tmp_path / "out", "resume": True}
    ulda.predict(source, **again)
    assert "--resume" in refusal(ulda.predict, source, inputs, out=tmp_path / "out")
    for change in ({"model": adapted}, {"scales": "0.5"}, {"mosaic": True}, {"bit_depth": 12}):
        assert "another model or" in refusal(ulda.predict, **{"model": source} | change, **again)
    save(inputs / "2.png", photo(seed=9))
    assert f"from another {inputs / '2.png'}" in refusal(ulda.predict, source, **again)
    seen = count_frames(monkeypatch)
    ulda.predict(shutil.copytree(source, tmp_path / "moved"), **again, overwrite=True)
    assert len(seen) == 1


def test_resuming_tells_apart_exports_that_differ_only_in_their_weights(tmp_path):
    first = ROOT / "tests/fixtures/format-2/fog.onnx"
    graph = onnx.load(first)
    weights = max(graph.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weights.raw_data = bytes(len(weights.raw_data))
    onnx.save(graph, tmp_path / "second.onnx")
    again = {"inputs": save(tmp_path / "a.png", photo()), "out": tmp_path / "out", "resume": True}
    assert ulda.predict(first, **again) == ulda.predict(ulda.load(first), **again)
    assert "another model" in refusal(ulda.predict, tmp_path / "second.onnx", **again)


def test_a_killed_run_leaves_nothing_once_resumed(source, tmp_path):
    film, out = write_video(tmp_path / "a.mp4", range(60)), tmp_path / "out"
    process = subprocess.Popen(
        [sys.executable, "-m", "ulda", "predict", source, film, "--out", out]
    )
    while process.poll() is None and not (out / "masks/a/000003.png").exists():
        time.sleep(0.002)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    ulda.predict(source, film, out=out, resume=True)
    assert len(list(out.glob("masks/a/*.png"))) == 60
    assert not list(out.rglob("*partial*"))


def test_runs_share_a_folder_but_never_a_result(source, adapted, inputs, tmp_path, monkeypatch):
    real, out = Model.mask, tmp_path / "out"

    def meanwhile(name):
        def mask(model, pixels):
            monkeypatch.setattr(Model, "mask", real)
            ulda.predict(adapted, inputs / name, out=out)
            return real(model, pixels)

        monkeypatch.setattr(Model, "mask", mask)

    meanwhile("1.png")
    ulda.predict(source, inputs / "0.png", out=out)
    meanwhile("2.png")
    assert "2.png exists" in refusal(ulda.predict, source, inputs / "2.png", out=out)
    assert len(ulda.predict(adapted, inputs / "2.png", out=out, resume=True)) == 1
    assert len(contents(out)) == 6


def test_submissions(source, tiny, tmp_path):
    for folder, suffix in (("leftImg8bit", "leftImg8bit"), ("gtFine", "gtFine_labelIds")):
        save(tmp_path / f"{folder}/train/ulm/a_{suffix}.png", np.tile(np.uint8([7, 26]), (64, 32)))
    model = ulda.train(f"cityscapes:{tmp_path}", out=tmp_path / "model", **tiny)
    expected = ulda.load(model).predict(photo())
    cases = {
        "cityscapes": ("x_leftImg8bit.png", "", np.array(CITYSCAPES_LABEL_IDS)[expected]),
        "acdc": ("x_rgb_anon.png", "labelTrainIds/", expected),
    }
    for server, (name, inside, values) in cases.items():
        image = save(tmp_path / "test" / server / "sequence" / name, photo())
        ulda.predict(model, image.parents[1], out=tmp_path / server, submission=server)
        with zipfile.ZipFile(tmp_path / server / "submission.zip") as archive:
            assert archive.namelist() == [inside + name]
            mask = Image.open(archive.open(inside + name))
            assert mask.mode == "L"
            assert (np.array(mask) == values).all()
        again = {"out": tmp_path / server, "submission": server}
        ulda.predict(model, image.parents[1], **again, resume=True)
        with zipfile.ZipFile(path := tmp_path / server / "submission.zip", "a") as archive:
            archive.writestr("confidence.png", "mine")
        assert_protected(path, ulda.predict, model, image.parents[1], **again)
    assert "19 Cityscapes" in refusal(
        ulda.predict, source, image, out=tmp_path / "no", submission="acdc"
    )
