"""What a data set must settle before it is trained on or scored, and the limits on its files."""

import json
import os

import imagecodecs
import numpy as np
import pytest
from helpers import photo, refusal, save, stripes
from PIL import Image, ImageFile
from test_images import exif, netpbm
from trees import mask_of

import ulda
from ulda.data.checks import checked_source
from ulda.data.dataset import open_dataset
from ulda.data.samples import Sample
from ulda.evaluation.domains import find_domains
from ulda.io.files import read_json, read_yaml
from ulda.io.images import first_pixels, read_image
from ulda.runtime.progress import Progress

CORNER = np.pad(np.ones((8, 12), np.uint8), ((0, 24), (0, 20)))


def describe(tree, values=(0, 1), splits=("train",), **keys):
    classes = [{"name": name, "values": [v]} for name, v in zip("ab", values, strict=True)]
    parts = {name: {"images": f"{name}/images", "masks": f"{name}/masks"} for name in splits}
    tree.text("dataset.yaml", {"classes": classes, "splits": parts} | keys)
    return open_dataset(tree.root)


def trained(dataset):
    return checked_source(dataset, Progress(quiet=True))


def scored(dataset, *names):
    find_domains([dataset], names, progress := Progress(quiet=True))
    return progress.warnings


def test_a_bit_depth_is_asked_for_and_then_used(tree):
    tree.pair("train/images/a.png", "train/masks/a.png", stripes(0, 1))
    deep = imagecodecs.png_encode(photo().astype(np.uint16) << 4)
    (tree.root / "train/images/a.png").write_bytes(deep)
    assert "bit_depth: 12" in refusal(trained, describe(tree))
    assert "bit_depth: 12" in tree.said()
    split = trained(describe(tree, bit_depth=12)).split
    assert (split.read(0)[0] == photo()).all()
    assert split.digest() != describe(tree, bit_depth=14).split("train").digest()


def test_one_class_is_refused_with_its_likely_cause(tree):
    tree.pair("train/images/a.png", "train/masks/a.png", stripes(0, 255))
    dataset = describe(tree, ignore=[255])
    for said in (tree.said(), refusal(trained, dataset), refusal(scored, dataset, "train")):
        assert "Only the class 'a' has pixels" in said
        assert "255 is a class" in said
    tree.pair("train/images/b.png", "train/masks/b.png", stripes(1))
    assert len(trained(dataset).split) == 2


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_photo_whose_size_tells_nothing(tree, orientation):
    image = save(tree.root / "train/images/a.png", photo(32, 32), exif=exif(orientation))
    tagged = save(tree.root / "train/masks/a.png", CORNER, exif=exif(orientation))
    shown = read_image(tagged)[..., 0]
    for keys in ({}, {"mask_orientation": "stored"}):  # its own tag settles it, and only once
        assert (mask_of(describe(tree, **keys), "train") == shown).all()
    save(tagged, CORNER)
    assert "mask_orientation" in refusal(trained, describe(tree))
    assert f"{image} is turned or mirrored" in tree.said()
    assert (mask_of(describe(tree, mask_orientation="stored"), "train") == shown).all()
    assert (mask_of(describe(tree, mask_orientation="upright"), "train") == CORNER).all()


def test_shapes_drawn_on_the_stored_pixels_of_a_portrait_photo(tree):
    save(tree.root / "images/a.png", photo(), exif=exif(6))
    tree.text("labels/a.txt", "1 0 0 .5 0 .5 .5 0 .5")
    part = {"images": "images", "masks": "labels", "mask_format": "yolo"}
    describe(tree, ("background", 1), mask_orientation="stored")
    content = json.loads((tree.root / "dataset.yaml").read_text())
    tree.text("dataset.yaml", content | {"splits": {"train": part}})
    mask = mask_of(open_dataset(tree.root), "train")
    assert (mask.shape, mask[0, 0], mask[0, -1]) == ((40, 32), 0, 1)


@pytest.mark.parametrize(
    ("values", "ignore"), [(([9, 0, 0], [0, 9, 0]), ["background"]), ((0, 1), ["background"])]
)
def test_a_palette_keeps_its_transparency(tree, values, ignore):
    mask = Image.fromarray(stripes(0, 1, 2, 2))
    mask.putpalette([9, 0, 0, 0, 9, 0, 9, 0, 0])
    tree.image("train/images/a.png")
    save(tree.root / "train/masks/a.png", mask, transparency=2)
    assert (
        mask_of(describe(tree, values, ignore=ignore), "train") == stripes(0, 1, 255, 255)
    ).all()


@pytest.mark.parametrize("maximum", [1, 18, 255, 1000, 65535])
def test_a_pgm_mask_keeps_its_numbers(tree, maximum):
    tree.image("train/images/a.png")
    tree.text("train/masks/a.pgm", "")
    (tree.root / "train/masks/a.pgm").write_bytes(netpbm(stripes(0, 1), maximum))
    assert (mask_of(describe(tree, ignore=[255]), "train") == stripes(0, 1)).all()


def test_files_that_are_there_but_cannot_be_used(tree):
    describe(tree)
    for name in ("lossy", "array", "phone", "pages"):
        tree.image(f"train/images/{name}.png")
    save(tree.root / "train/masks/lossy.JPEG", stripes(0, 1))
    tree.text("train/masks/array.npy", "")
    save(tree.root / "train/masks/phone.png", stripes(0, 1))
    (tree.root / "train/images/phone.png").rename(tree.root / "train/images/phone.heic")
    page = Image.fromarray(stripes(0, 1))
    save(tree.root / "train/masks/pages.tif", page, save_all=True, append_images=[page])
    for said in ("JPEG is a JPEG", "npy is a .npy file", "heic is of a type", "tif holds 2 pages"):
        assert said in tree.said()
    assert "has no mask" not in tree.said()


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.jpg", {}), ("a.jpg", {"progressive": True}), ("a.png", {}), ("a.png", {"exif": exif(3)})],
)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_glance_sees_what_decoding_does(tmp_path, name, options, mode):
    path = save(tmp_path / name, Image.fromarray(photo(700, 300)).convert(mode), **options)
    pixels = read_image(path)
    assert first_pixels(path) == ((700, 300), pixels[0, :512].tobytes())


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_glance_does_not_decode_the_file(tmp_path, monkeypatch, name):
    path = save(tmp_path / name, photo(700, 300))
    row = read_image(path)[0, :512].tobytes()
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("It was decoded."))
    assert first_pixels(path)[1] == row


def test_eval_names_a_copied_training_image_without_decoding_the_rest(tree, monkeypatch):
    for name in ("train/images/a.jpg", "train/images/b.jpg", "val/images/own.jpg"):
        tree.pair(name, name.replace("images", "masks").replace("jpg", "png"), stripes(0, 1))
    pixels = read_image(tree.root / "train/images/b.jpg")
    for name, last in (("copy", pixels[-1]), ("alike", 0)):
        save(tree.root / f"val/masks/{name}.png", stripes(0, 1))
        copy = pixels.copy()
        copy[-1] = last
        save(tree.root / f"val/images/{name}.png", copy)
    decoded, read = [], Sample.read_image
    monkeypatch.setattr(Sample, "read_image", lambda s: decoded.append(s.image.stem) or read(s))
    [warning] = scored(describe(tree, splits=("train", "val")))
    assert (
        f"(1 of 3): {tree.root}/val/images/copy.png (as {tree.root}/train/images/b.jpg)" in warning
    )
    assert sorted(decoded) == ["alike", "b", "copy"]


def test_a_name_that_is_not_utf_8_is_shown_escaped(tree):
    tree.pair("train/images/a.png", "train/masks/a.png", stripes(0, 1))
    try:
        tree.image(os.fsdecode(b"train/images/caf\xe9.png"))
    except (OSError, UnicodeError):
        pytest.skip("this file system has only UTF-8 names")
    describe(tree)
    ulda.check(tree.root, json=tree.root / "out.json", sheet=tree.root / "out.png")
    assert "caf\\xe9.png has no mask" in read_json(tree.root / "out.json")["problems"][0]


def test_aliases_are_read_up_to_a_limit(tmp_path):
    lines = ["a0: &a0 [x, x]"] + [f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(40)]
    (path := tmp_path / "a.yaml").write_text("\n".join(lines[:2]))
    assert read_yaml(path)["a1"] == [["x", "x"]] * 2
    path.write_text("\n".join(lines))
    assert "limit of 10,000 values" in refusal(read_yaml, path)


@pytest.mark.parametrize("read", [read_yaml, read_json])
def test_nesting_is_read_up_to_a_limit(tmp_path, read):
    (path := tmp_path / "a").write_text(json.dumps({"a": [['\\"' + "[" * 99]], "b": "[" * 99}))
    assert read(path)["b"] == "[" * 99
    path.write_text('{"a": ' + "[" * 100_000 + "]" * 100_000 + "}")
    assert "limit of 64 levels" in refusal(read, path)
