"""ulda replaces only what ulda wrote."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from helpers import ROOT, assert_protected, contents, photo, refusal, save
from PIL import Image

import ulda
from ulda.io.folders import write_folder
from ulda.io.manifests import MANIFEST, listed_files
from ulda.io.marks import marked_origin
from ulda.io.ownership import check_output, signed, write_signed
from ulda.io.writing import atomic, json_text, picture_bytes, write

FIXTURES = ROOT / "tests/fixtures"


def pixels_of(path):
    with Image.open(path) as picture:
        return np.array(picture).tolist()


PICTURE = Image.fromarray(photo())
FORMATS = {
    "a.png": (picture_bytes(PICTURE), pixels_of),
    "a.jpg": (picture_bytes(PICTURE, ".jpg"), pixels_of),
    "a.json": (json_text({"a": [1]}), lambda path: json.loads(path.read_text())["a"]),
    "a.yaml": ("a: 1\n", lambda path: yaml.safe_load(path.read_text())),
    "a.zip": (b"PK\5\6" + bytes(18), lambda path: zipfile.ZipFile(path).namelist()),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_mark_keeps_the_content_travels_with_it_and_breaks_with_any_edit(name, tmp_path):
    (content, read), plain, marked = FORMATS[name], tmp_path / name, tmp_path / "out" / name
    write(plain, content)
    write_signed(marked, content)
    assert read(marked) == read(plain)
    assert list(marked.parent.iterdir()) == [marked]
    assert_protected(plain, check_output, plain)
    copy = shutil.copy(marked, tmp_path / "renamed")
    assert "--overwrite" in refusal(check_output, copy, overwrite=False)
    assert check_output(copy, overwrite=True) == copy
    whole = marked.read_bytes()
    for edited in (b"x" + whole[1:], whole + b"x", whole[:-1]):
        copy.write_bytes(edited)
        assert_protected(copy, check_output, copy)


def test_a_format_with_no_room_for_a_mark_is_listed(tmp_path):
    for text in ("a\n", "b\n"):
        write_signed(check_output(tmp_path / "a.csv", overwrite=True), text)
        assert (tmp_path / "a.csv").read_text() == text
    (tmp_path / "a.csv").write_text("mine\n")
    assert_protected(tmp_path / "a.csv", check_output, tmp_path / "a.csv")


def test_a_link_is_the_users_and_an_empty_file_is_nobodys(tmp_path):
    write_signed(tmp_path / "a.md", "a")
    (tmp_path / "link.md").symlink_to("a.md")
    assert_protected(tmp_path / "link.md", check_output, tmp_path / "link.md")
    (tmp_path / "empty").touch()
    assert check_output(tmp_path / "empty", overwrite=True)
    assert "a folder is needed" in refusal(check_output, tmp_path / "a.md/b/c.md", overwrite=True)


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    path = check_output(tmp_path / "a.md", overwrite=True)
    with pytest.raises(ulda.UldaError, match="did not write"), signed(path) as partial:
        partial.write_text("result")
        path.write_text("mine")
    assert contents(tmp_path) == {Path("a.md"): b"mine"}


def test_what_a_killed_run_began_is_removed_but_not_another_runs_file(tmp_path):
    begun = []
    for name in ("a.md", "b.md"):
        with pytest.raises(KeyboardInterrupt), atomic(tmp_path / name) as partial:
            raise KeyboardInterrupt
        partial.write_text("half")
        begun.append(partial)
    check_output(tmp_path / "a.md", overwrite=False)
    assert list(tmp_path.iterdir()) == begun[1:]


@pytest.mark.parametrize(
    ("command", "option", "name"),
    [
        ("check", "json", "a.txt"),
        ("check", "sheet", "a.png"),
        ("check", "describe", "dataset.yaml"),
        ("eval", "json", "a.json"),
        ("eval", "report", "a.html"),
        ("preview", "out", "a.png"),
    ],
)
def test_single_files(command, option, name, source, scenes, tiny, tmp_path):
    path = tmp_path / name
    options = {"data": scenes, option: path} | {
        "check": {},
        "eval": {"models": source, "splits": "day"},
        "preview": {"prompts": "fog", **tiny},
    }[command]
    run = getattr(ulda, command)
    run(**options)
    assert "--overwrite" in refusal(run, **options)
    run(**options, overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    path.write_bytes(b"# checked\n" + path.read_bytes())
    assert_protected(path, run, **options)


@pytest.mark.parametrize("name", ["README.md", "config.json", "log.csv", "model.safetensors"])
def test_a_model_spares_the_users_files_before_any_work(name, source, scenes, tmp_path):
    (tmp_path / name).write_text('{"mine": 1}')
    assert_protected(tmp_path / name, ulda.train, scenes, out=tmp_path, weights="absent")
    assert_protected(tmp_path / name, ulda.adapt, source, scenes, prompts="fog", out=tmp_path)
    assert_protected(tmp_path / name, ulda.import_checkpoint, "absent.pth", out=tmp_path)


def test_resume_offers_no_way_over_the_users_config(scenes, tiny, tmp_path):
    (path := tmp_path / "config.json").write_text('{"mine": 1}')
    assert_protected(path, ulda.train, scenes, out=tmp_path, resume=True, **tiny)


@pytest.mark.parametrize("earlier", [False, True])
def test_a_copied_model_is_replaced_unless_its_card_was_edited(
    earlier, adapted, scenes, tiny, tmp_path
):
    out = shutil.copytree(FIXTURES / "format-1/clip" if earlier else adapted, tmp_path / "copy")
    card = (out / "README.md").read_text()
    (out / "README.md").write_text(card + "\nTrained on our depot's frames.\n")
    assert_protected(out / "README.md", ulda.train, scenes, out=out, **tiny)
    (out / "README.md").write_text(card)
    (out / "notes.txt").write_text("mine")
    ulda.train(scenes, out=out, overwrite=True, **tiny)
    made = {"README.md", "config.json", "log.csv", "model.safetensors"}
    assert {path.name for path in out.iterdir()} == {*made, MANIFEST, "notes.txt"}
    assert listed_files(out).keys() == made


def test_stylised_frames_go_with_their_model_and_the_users_stay(source, scenes, tiny, tmp_path):
    plain, shared = (shutil.copytree(FIXTURES / "format-2/heads", tmp_path / n) for n in "ab")
    mine = save(shared / "stylised/masks/mine.png", photo())
    styled = {"prompts": "fog", "method": "clipstyler", **tiny}
    assert_protected(mine, ulda.adapt, source, scenes, out=shared, **styled)
    for out in (plain, shared):
        ulda.train(scenes, out=out, overwrite=True, **tiny)
    assert not (plain / "stylised").exists()
    assert list(contents(shared / "stylised")) == [Path("masks/mine.png")]


def test_simulations(source, adapted, scenes, tiny, tmp_path):
    transform, out = ulda.load_transform(adapted), tmp_path / "fit"
    shutil.copytree(FIXTURES / "format-1/styles", out)
    (out / "README.md").write_text("mine")
    assert "--overwrite" in refusal(transform.save, out)
    transform.save(out, overwrite=True)
    assert ulda.load_transform(out).simulation.config.method == "ulda-plus"
    assert (out / "README.md").read_text() == "mine"
    assert "holds a model" in refusal(transform.save, adapted, overwrite=True)
    (path := out / "simulation.json").write_text(path.read_text().replace("night", "dusk"))
    assert_protected(path, transform.save, out)
    assert_protected(path, ulda.simulate, source, scenes, prompts="fog", out=out)
    assert_protected(path, ulda.preview, scenes, prompts="fog", out=out / "a.png", save=out)


@pytest.mark.parametrize(
    "name", ["data/dataset.yaml", "data/train/masks/mine.png", "adapted/log.csv", "report.html"]
)
def test_the_demo_spares_the_users_files(name, tmp_path):
    write(tmp_path / "source/notes.txt", "mine")
    write(tmp_path / name, "mine")
    assert_protected(tmp_path / name, ulda.demo, out=tmp_path)
    assert len(contents(tmp_path)) == 2


def test_a_new_run_clears_only_uldas_events(scenes, tiny, tmp_path):
    write(mine := tmp_path / "tensorboard/events.out.tfevents.1.host.2.0", "mine")
    ulda.train(scenes, out=tmp_path, tensorboard=True, **tiny)
    assert len(events := set(mine.parent.iterdir())) > 1
    ulda.train(scenes, out=tmp_path, tensorboard=True, overwrite=True, **tiny)
    assert events & set(mine.parent.iterdir()) == {mine}


def test_a_folder_can_be_replaced_after_dying_at_any_step(tmp_path, monkeypatch):
    def saving(*names):
        return lambda folder: [write(folder / name, " ".join(names)) for name in names]

    new = ["a.bin", "config.json", "new/b.bin"]
    for fatal in range(1, 99):
        out, calls = tmp_path / str(fatal), []
        write_folder(out, saving("a.bin", "config.json", "old/c.bin"), overwrite=False)

        def dying(real, calls=calls, fatal=fatal):
            def step(*args, **options):
                calls.append(real(*args, **options))
                if len(calls) == fatal:
                    raise KeyboardInterrupt

            return step

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying(Path.replace))
            patch.setattr(Path, "unlink", dying(Path.unlink))
            try:
                write_folder(out, saving(*new), overwrite=True)
                break
            except KeyboardInterrupt:
                pass
        if (out / "config.json").exists():  # then all that it describes is there, and is its own
            text = (out / "config.json").read_text()
            assert all((out / name).read_text() == text for name in text.split())
        write_folder(out, saving(*new), overwrite=True)
        assert set(contents(out)) == set(map(Path, [*new, MANIFEST]))
    assert fatal > 8


def test_a_manifest_does_not_reach_outside_its_folder(tmp_path):
    write_folder(tmp_path / "a", lambda folder: write(folder / "x", "x"), overwrite=False)
    write(tmp_path / "b" / MANIFEST, (tmp_path / "a" / MANIFEST).read_text().replace("x", "../a/x"))
    write_folder(tmp_path / "b", lambda folder: write(folder / "y", "y"), overwrite=True)
    assert (tmp_path / "a/x").exists()


def test_an_export_is_marked_and_still_valid(source, tmp_path):
    path = ulda.export(source, out=tmp_path / "a.onnx")
    onnx.checker.check_model(path)
    assert marked_origin(path) == ""
    model = onnx.load(path)
    model.graph.name = "changed"
    onnx.save(model, path)
    assert_protected(path, ulda.export, source, out=path)
