"""`select`: which frames it writes, and the round trip of their masks through CVAT."""

import io
import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
from helpers import assert_protected, contents, photo, refusal, save, write_video
from PIL import Image, ImageDraw
from typer.testing import CliRunner

import ulda
from ulda import cli
from ulda.data.blank_frames import is_blank
from ulda.data.dataset import open_dataset
from ulda.io.images import read_image
from ulda.io.video import open_video


def make_noise(mean, deviation, shape=(360, 480, 3)):
    values = np.random.default_rng(0).normal(mean, deviation, shape)
    return values.round().clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def views(scenes):
    return [read_image(path) for path in sorted(scenes.parent.glob("train/images/*"))]


@pytest.fixture
def footage(views, tmp_path):
    """Four scenes, one of them dark, among a darker copy, blank frames and a frozen camera."""
    frames = {f"scene {index}.v1": view for index, view in enumerate(views[:3])}
    frames |= {"scene dark": views[3] // 12, "scene 0.v2": (0.9 * views[0]).astype(np.uint8)}
    frames |= {"black": views[0] * 0, "grey": views[0] * 0 + 90, "noise": photo(96, 72)}
    frames |= {f"frozen {index}": views[4] for index in range(3)}
    for name, pixels in frames.items():
        save(tmp_path / f"footage/{name}.png", pixels)
    return tmp_path / "footage"


def read_records(directory):
    return json.loads((directory / "selection.json").read_text())["frames"]


def list_sources(records):
    return [record["file"].rpartition("/")[2].partition(".")[0] for record in records]


def test_only_distinct_scenes_are_selected(source, footage, tmp_path, capsys):
    records = read_records(ulda.select(source, unlabelled=footage, count=9, out=tmp_path / "out"))
    *scene_names, last_name = list_sources(records)
    assert sorted(scene_names) == ["scene 0", "scene 1", "scene 2", "scene dark"]
    assert last_name.startswith("frozen")
    assert "only 5" in capsys.readouterr().err
    ranking = ulda.eval(source, unlabelled=footage).to_json()["to_label"]
    assert list_sources(ranking) == list_sources(records)


def test_a_black_border_does_not_make_foggy_scenes_duplicates(source, views, tmp_path):
    for index, view in enumerate(2 * views[:4]):
        frame = 190 + view // 8
        frame[:9] = frame[-9:] = 0
        save(tmp_path / f"footage/{index % 4}.{index}.png", frame)
    directory = ulda.select(source, unlabelled=tmp_path / "footage", count=8, out=tmp_path / "out")
    assert sorted(list_sources(read_records(directory))) == ["0", "1", "2", "3"]


def test_the_first_frame_is_the_most_doubted_scene(source, footage, tmp_path):
    scenes = sorted(footage.glob("scene*"))
    expected = max(ulda.eval(source, unlabelled=scenes).frames, key=lambda frame: frame.doubt)
    directory = ulda.select(source, unlabelled=footage, count=1, out=tmp_path / "out")
    [image] = (directory / "images").iterdir()
    assert image.read_bytes() == expected.file.read_bytes()


def test_the_command_writes_video_frames_with_the_last_models_masks(source, views, tmp_path):
    video, directory = write_video(tmp_path / "a.mkv", range(7), frames=views), tmp_path / "out"
    last_model = shutil.copytree(source, tmp_path / "last")
    arguments = [source, last_model, "--unlabelled", video, "--count", 3, "--out", directory]
    result = CliRunner().invoke(cli.app, ["select", *map(str, arguments)], catch_exceptions=False)
    assert "model-labelled" in result.stdout
    assert ulda.check(directory).problems == []
    dataset, model = open_dataset(directory), ulda.load(last_model)
    assert dataset.classes == model.classes
    with open_video(video) as decoder:
        frames = list(decoder)
    split = dataset.split("train")
    assert len(split) == 3
    for index, record in enumerate(read_records(directory)):
        image, mask = split.read(index)
        np.testing.assert_array_equal(image, frames[record["frame"]].pixels)
        np.testing.assert_array_equal(mask, model.predict(image))


def test_rotated_and_deep_images_are_written_as_the_model_saw_them(source, views, tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    files = [
        save(tmp_path / "rotated.jpg", views[0], exif=exif),
        save(tmp_path / "deep.png", views[1][..., 0].astype(np.uint16) << 4),
    ]
    directory = ulda.select(source, unlabelled=files, count=2, bit_depth=12, out=tmp_path / "out")
    for file in files:
        [path] = directory.glob(f"images/*_{file.stem}.png")
        np.testing.assert_array_equal(Image.open(path), read_image(file, 12))


def test_inputs_and_corrections_are_never_replaced(source, footage, tmp_path):
    directory = ulda.select(source, unlabelled=footage, count=3, out=tmp_path / "out")
    assert "--overwrite" in refusal(ulda.select, source, unlabelled=footage, out=directory)
    ulda.select(source, unlabelled=footage, count=2, out=directory, overwrite=True)
    before = contents(tmp_path)
    masks = sorted(directory.glob("masks/*"))
    assert len(masks) == 2
    for unlabelled, out in ((directory / "images", directory), (footage, footage / "out")):
        message = refusal(ulda.select, source, unlabelled=unlabelled, out=out, overwrite=True)
        assert "input" in message
    assert contents(tmp_path) == before
    save(masks[0], np.zeros((72, 96), np.uint8))
    assert_protected(masks[0], ulda.select, source, unlabelled=footage, out=directory)


def test_a_refusal_leaves_no_directory(source, footage, tmp_path):
    options = {
        "unlabelled": [footage / "black.png", footage / "noise.png"],
        "out": tmp_path / "out",
    }
    assert "only noise" in refusal(ulda.select, source, **options)
    assert "--count is 0" in refusal(ulda.select, source, count=0, **options)
    assert not options["out"].exists()
    survey = ulda.eval(source, unlabelled=options["unlabelled"], report=tmp_path / "a.html")
    assert survey.to_label == []


@pytest.mark.parametrize(("mean", "deviation"), [(0, 0), (2, 2), (16, 8), (128, 60), (255, 0)])
def test_noise_is_blank_whatever_the_camera_adds(mean, deviation):
    noise = make_noise(mean, deviation)
    Image.fromarray(noise).save(jpeg := io.BytesIO(), "JPEG", quality=40)
    ImageDraw.Draw(stamped := Image.fromarray(noise)).text((9, 330), "2027-01-08 23:55:01")
    y, x = np.mgrid[-1:1:360j, -1:1:480j]
    vignetted = (noise / (1 + 0.3 * (x * x + y * y))[..., None] ** 2).astype(np.uint8)
    banded = noise // 2 + make_noise(20, 8, (360, 1, 1))
    for frame in (noise, Image.open(jpeg), stamped, vignetted, banded):
        assert is_blank(np.asarray(frame))


def test_real_dark_frames_are_not_blank(shared):
    for path in sorted(shared.glob("data/camvid/dusk/images/*"))[::8]:
        assert not is_blank(read_image(path) // 16 + make_noise(4, 4))


def export_from_cvat(directory, export_directory, has_background_label):
    """Imports, erases the top 8 rows and exports, in the layout of "Segmentation mask 1.1"."""
    labels = json.loads((directory / "cvat/labels.json").read_text())
    colors = {label["name"]: tuple(bytes.fromhex(label["color"][1:])) for label in labels}
    if not has_background_label:
        colors["background"] = (0, 0, 0)
    with zipfile.ZipFile(directory / "cvat/masks.zip") as archive:
        archive.extractall(export_directory)
    label_map = export_directory / "labelmap.txt"
    assert [line.split(":")[0] for line in label_map.read_text().splitlines()] == list(colors)
    lines = ("{}:{},{},{}::\n".format(name, *color) for name, color in colors.items())
    label_map.write_text("# label:color_rgb:parts:actions\n" + "".join(lines))
    for name in (export_directory / "ImageSets/Segmentation/default.txt").read_text().splitlines():
        mask = np.array(Image.open(mask_path := export_directory / f"SegmentationClass/{name}.png"))
        mask[:8] = colors["background"]
        save(mask_path, mask)
        image = Image.open(directory / f"images/{name}.png")
        save(export_directory / f"JPEGImages/{name}.jpg", image)


@pytest.mark.parametrize("has_background_label", [True, False])
@pytest.mark.parametrize("names", [["road", "no", "traffic sign"], ["road", "background", "car"]])
def test_masks_survive_the_round_trip_through_cvat(names, has_background_label, footage, tmp_path):
    network = torch.nn.Conv2d(3, 3, 1, bias=False)
    network.weight.data = torch.eye(3)[..., None, None]
    model = ulda.wrap(network, classes=names, normalize="none")
    black_classes = tuple(c.model_copy(update={"color": (0, 0, 0)}) for c in model.classes)
    model.config = model.config.model_copy(update={"classes": black_classes})
    directory = ulda.select(model, unlabelled=footage, count=3, out=tmp_path / "out")
    split = open_dataset(directory).split("train")
    expected = np.stack([model.predict(sample.image) for sample in split.samples])
    assert len(np.unique(expected)) == 3
    expected[:, :8] = names.index("background") if "background" in names else 255

    export_from_cvat(directory, export := tmp_path / "export", has_background_label)
    shutil.copytree(export / "SegmentationClass", directory / "masks", dirs_exist_ok=True)
    for data in (directory, f"cvat:{export}"):
        if has_background_label:
            assert {c.name for c in open_dataset(data).classes} == set(names)
        split = open_dataset(data).in_order_of(model.classes, model.name).split("train")
        np.testing.assert_array_equal([split.read(index)[1] for index in range(3)], expected)


def test_eval_renders_only_the_split_that_stress_would(source, adapted, scenes):
    scores = ulda.eval(source, data=scenes, simulation=adapted, frames=1)
    rendered = [score.split for score in scores if " + " in score.split]
    assert rendered == ["day + driving at night", "day + a foggy road"]
    assert len(scores) == 5
