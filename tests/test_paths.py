"""No output changes an input or another output, and changed inputs invalidate reuse."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from helpers import contents, photo, refusal, save, stripes

import ulda
from ulda.api import fingerprint
from ulda.api.inputs import FileInput
from ulda.api.output_directory import open_run
from ulda.api.paths import OutputDirectory, OutputFile, claim_paths
from ulda.data.dataset import open_dataset
from ulda.data.frame_fingerprints import parse_frame_record
from ulda.data.layouts.tables import read_table
from ulda.io import hashing
from ulda.io.writing import write, write_json
from ulda.runtime.distributed import World


@pytest.fixture
def data(scenes, tmp_path):
    return shutil.copytree(scenes.parent, tmp_path / "data")


def test_an_output_never_replaces_an_input(adapted, source, data, tiny, tmp_path):
    model = shutil.copytree(adapted, tmp_path / "model")
    rendered = ulda.render(data, simulation=model, out=tmp_path / "rendered")
    ulda.check(data, describe=(description := tmp_path / "description.yaml"))
    (link := tmp_path / "link").symlink_to(rendered)
    before = contents(tmp_path)
    calls = [
        (ulda.train, [rendered], {"out": rendered, **tiny}),
        (ulda.train, [rendered], {"out": link, **tiny}),
        (ulda.distill, [source, link], {"out": rendered, **tiny}),
        (ulda.adapt, [source, data], {"simulation": model, "out": model, **tiny}),
        (ulda.render, [data], {"simulation": rendered, "out": rendered}),
        (ulda.eval, [model], {"data": data, "json": model / "model.safetensors"}),
        (ulda.eval, [model], {"data": description, "json": description}),
        (
            ulda.stress,
            [source],
            {"data": data, "simulation": model, "json": model / "simulation.json"},
        ),
        (ulda.import_checkpoint, [tmp_path / "network.onnx"], {"classes": link, "out": rendered}),
        (ulda.bench, [model], {"json": model / "config.json"}),
        (ulda.check, [description], {"describe": description}),
        (ulda.export, [model], {"format": "native", "out": model}),
    ]
    for command, arguments, options in calls:
        for overwrite in (False, True):
            message = refusal(command, *arguments, **options, overwrite=overwrite)
            assert "as an input" in message and "--overwrite" not in message
    assert contents(tmp_path) == before


def test_an_output_never_becomes_part_of_a_data_set(source, data, tmp_path):
    images, before = data / "day/images", contents(data)
    assert "part of" in refusal(ulda.predict, source, images, out=images / "predictions")
    assert "part of" in refusal(ulda.predict, source, images, out=data / "train/masks/new")
    assert "part of" in refusal(ulda.select, source, unlabelled=images, out=data / "train/images/a")
    assert "part of" in refusal(ulda.check, data, sheet=images / "sheet.png")
    assert contents(data) == before
    assert len(ulda.predict(source, images, out=data / "predictions")) == 3
    assert not ulda.check(data, json=images / "counts.json").problems
    (data / "dataset.yaml").rename(data / "streets.yml")
    assert "part of" in refusal(ulda.predict, source, images, out=images / "predictions")


def test_two_outputs_never_share_a_path(data, tiny, tmp_path):
    path = tmp_path / "out.yaml"
    assert "both write" in refusal(ulda.check, data, describe=path, json=path)
    assert "both write" in refusal(ulda.check, data, describe=path, json=path / "counts.json")
    image = tmp_path / "a.png"
    assert "both write" in refusal(ulda.preview, data, conditions="fog", out=image, save=image)
    assert list(tmp_path.iterdir()) == [data]


def test_an_output_file_has_one_writer(data, tmp_path):
    path = tmp_path / "new/counts.json"
    with claim_paths({}, {"--json": OutputFile(path)}, overwrite=False):
        assert "Another run" in refusal(ulda.check, data, json=path)
        assert "Another run" in refusal(ulda.check, data, json=path, overwrite=True)
        ulda.check(data, json=tmp_path / "other.json")
    assert not path.parent.exists()


def test_an_unwritable_output_is_refused_before_the_model_is_loaded(data, tmp_path, monkeypatch):
    def deny(*arguments, **options):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "mkdir", deny)
    path = tmp_path / "read-only/scores.json"
    assert f"Cannot write {path}" in refusal(ulda.eval, "absent", data=data, json=path)
    assert f"Cannot write {path}" in refusal(ulda.bench, "absent", json=path)
    assert "Cannot write" in refusal(ulda.predict, "absent", data / "day/images", out=path.parent)


def run_with_stage(out, input_path, text, is_interrupted=False, **options):
    """Write `text` to a stage's directory, unless an earlier attempt has finished that stage."""
    declared = OutputDirectory(out, ["config.json", "teacher/"])
    with open_run({"input": FileInput(input_path)}, declared, World(), **options) as output:
        if not output.begin({}):
            return
        if not (stage_file := output.get_stage_directory("teacher") / "config.json").exists():
            write(stage_file, text)
        if is_interrupted:
            raise KeyboardInterrupt
        output.publish(lambda d: write_json(d / "config.json", {"run": output.fingerprint}))


def test_stages_are_resumed_published_and_replaced_with_their_run(tmp_path):
    out, result = tmp_path / "out", tmp_path / "out/teacher/config.json"
    write(input_path := tmp_path / "frame.ppm", "a" + "x" * 2**19)
    with pytest.raises(KeyboardInterrupt):
        run_with_stage(out, input_path, "first", is_interrupted=True)
    stage_file = out / ".resume/state/stages/teacher/config.json"
    assert "as an input" in refusal(run_with_stage, out, stage_file, "", overwrite=True)
    run_with_stage(out, input_path, "second", resume=True)
    assert result.read_text() == "first" and not (out / ".resume").exists()
    write(input_path, "b" + "x" * 2**19)
    assert "the input has changed" in refusal(run_with_stage, out, input_path, "", resume=True)
    assert "as an input" in refusal(run_with_stage, out, result, "", overwrite=True)
    run_with_stage(out, input_path, "third", overwrite=True)
    assert result.read_text() == "third"


def test_edited_package_code_is_not_resumed(tmp_path, monkeypatch):
    run_with_stage(tmp_path / "out", None, "first")
    monkeypatch.setattr(fingerprint, "hash_package_code", lambda: "edited")
    assert "code has changed" in refusal(run_with_stage, tmp_path / "out", None, "", resume=True)


def test_the_digest_cache_notices_a_changed_file(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "_TIMESTAMP_RESOLUTION_NS", 0)
    write(path := tmp_path / "file", "a")
    first_digest = hashing.hash_file(path)
    write(path, "b")
    assert hashing.hash_file(path) != first_digest


def test_swapped_class_names_are_not_resumed(data, tmp_path):
    options = {"conditions": "fog", "split": "day", "out": tmp_path / "out", "resume": True}
    ulda.render(data, **options)
    ulda.render(data, **options)
    description = yaml.safe_load((data / "dataset.yaml").read_text())
    first, second = description["classes"][:2]
    first["name"], second["name"] = second["name"], first["name"]
    (data / "dataset.yaml").write_text(yaml.safe_dump(description))
    assert "the data has changed" in refusal(ulda.render, data, **options)


def test_training_frames_are_recorded_inherited_and_reported(source, student, data, tmp_path):
    record = ulda.load(source).config.training_frames
    assert (len(record), len(parse_frame_record(record))) == (7 * 8, 7)
    assert ulda.load(student).config.training_frames == record
    for kind in ("images", "masks"):
        (data / f"train/{kind}/000.png").rename(data / f"day/{kind}/renamed.png")
    ulda.eval(student, data=data, json=tmp_path / "scores.json")
    [warning] = json.loads((tmp_path / "scores.json").read_text())["provenance"]["warnings"]
    assert "trained on images of the split 'day'" in warning and "(1 of 4)" in warning


def test_an_adapted_model_keeps_the_training_frames_of_its_source(source, data, tiny, tmp_path):
    save(data / "train/images/000.png", photo(96, 72))
    model = ulda.adapt(source, data, method="finetune", out=tmp_path / "out", **tiny)
    assert len(parse_frame_record(ulda.load(model).config.training_frames)) == 8


@pytest.mark.parametrize("value", [0.45, 1])
def test_a_fraction_is_no_threshold(value, source, scenes):
    assert "ambiguous" in refusal(ulda.eval, source, data=scenes, fail_under=value)


def test_finetune_refuses_conditions(source, adapted, scenes, tmp_path):
    options = {"method": "finetune", "out": tmp_path / "out"}
    for flag, option in (
        ("--prompt", {"prompts": "fog"}),
        ("--condition", {"conditions": "fog"}),
        ("--simulation", {"simulation": adapted}),
    ):
        assert f"{flag} would have no effect" in refusal(
            ulda.adapt, source, scenes, **options, **option
        )


def test_line_breaks_in_names_stay_text(data, tmp_path):
    for name in ("a\nb", "c\rd"):
        save(data / f"day/images/{name}.png", photo())
        save(data / f"day/masks/{name}.png", stripes(0, 1))
    for overwrite in (False, True):
        out = ulda.render(
            data, conditions="fog", split="day", out=tmp_path / "out", overwrite=overwrite
        )
    [split_name] = (dataset := open_dataset(out)).description.splits
    assert {"a\nb", "c\rd"} <= {sample.image.stem for sample in dataset.split(split_name).samples}
    write(tmp_path / "classes.csv", 'name,r\n"traffic\nlight",1\n')
    assert read_table(tmp_path / "classes.csv", ["name"]) == [["traffic\nlight"]]
