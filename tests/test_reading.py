"""Images, masks and descriptions as people really save them."""

import unicodedata

import numpy as np
import pytest
import yaml
from helpers import photo, refusal, save, stripes
from PIL import Image

import ulda
from ulda.data.dataset import open_dataset
from ulda.io import images
from ulda.io.images import read_header, read_image

YAML = """classes:
  - {name: road, values: [0]}
  - {name: véhicule, values: [7, 9]}
ignore: [255]
splits:
  train: {images: train/images, masks: train/masks}
"""
TRUTH = stripes(0, 1, 1, 255)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "dataset.yaml").write_text(YAML, encoding="utf-8")
    add(tmp_path, "a")
    return tmp_path


def add(root, name, mask=None, split="train", seed=0):
    save(root / split / "images" / f"{name}.jpg", photo(seed=seed))
    return save(
        root / split / "masks" / f"{name}.png", stripes(0, 7, 9, 255) if mask is None else mask
    )


def edit(root, old, new):
    (root / "dataset.yaml").write_text(YAML.replace(old, new), encoding="utf-8")


def first_mask(root):
    return open_dataset(root).split("train").read(0)[1]


def paletted(indices, palette):
    picture = Image.fromarray(indices)
    picture.putpalette(bytes(palette))
    return picture


def turned(path, pixels):
    exif = Image.Exif()
    exif[0x0112] = 6
    return save(path, np.rot90(pixels), exif=exif)


VALUES = stripes(0, 7, 9, 255)


@pytest.mark.parametrize(
    "mask",
    [
        paletted(VALUES, photo(256, 1).tobytes()),
        VALUES.astype(np.uint16),
        np.dstack([VALUES] * 3),
        np.dstack([VALUES] * 3 + [np.full_like(VALUES, 255)]),
        Image.fromarray(VALUES).convert("LA"),
    ],
    ids=["palette", "16-bit", "rgb", "rgba", "grey+alpha"],
)
def test_numbers_however_they_are_saved(root, mask):
    add(root, "a", mask)
    assert (first_mask(root) == TRUTH).all()


def test_a_short_palette(root):
    add(root, "a", paletted(stripes(0, 7), photo(8, 1).tobytes()))
    assert (first_mask(root) == stripes(0, 1)).all()


def test_16_bit_values_above_255(root):
    edit(root, "[7, 9]", "[263, 1000]")
    add(root, "a", stripes(0, 263, 1000, 255, dtype=np.uint16))
    assert (first_mask(root) == TRUTH).all()


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_colours(root, mode):
    edit(
        root,
        "[0]}\n  - {name: véhicule, values: [7, 9]}\nignore: [255]",
        "[[1, 2, 3]]}\n  - {name: b, values: [[3, 2, 1]]}\nignore: [[0, 0, 0]]",
    )
    add(root, "a", paletted(stripes(2, 0, 0, 1), [3, 2, 1, 0, 0, 0, 1, 2, 3]).convert(mode))
    assert (first_mask(root) == TRUTH).all()


def test_masks_that_could_mean_two_things_are_refused(root):
    add(root, "a", paletted(stripes(0, 7), [7] * 3 + [0] * 21))
    assert "ambiguous" in refusal(first_mask, root)
    add(root, "a", stripes((0, 0, 0, 0), (7, 7, 7, 255)))
    assert "transparent" in refusal(first_mask, root)
    edit(root, "[255]", "[background]")
    assert (first_mask(root) == stripes(255, 1)).all()


def test_an_unlisted_value_names_the_file_and_the_value(root):
    path = add(root, "a", stripes(0, 42))
    message = refusal(first_mask, root)
    assert str(path) in message
    assert "42" in message


def test_label_ids_where_train_ids_were_expected(root):
    add(root, "a", stripes(7, 21, 23, 26))
    assert "label IDs" in refusal(first_mask, root)


def test_photos_of_every_kind(tmp_path):
    rgb = photo()
    grey = np.dstack([rgb[..., 0]] * 3)
    cases = [
        (save(tmp_path / "grey.png", rgb[..., 0]), grey),
        (save(tmp_path / "deep.png", rgb[..., 0].astype(np.uint16) * 257), grey),
        (save(tmp_path / "alpha.png", np.dstack([rgb, rgb[..., 0]])), rgb),
        (turned(tmp_path / "turned.png", rgb), rgb),
        (turned(tmp_path / "turned.tif", rgb), rgb),
    ]
    for path, expected in cases:
        assert (read_image(path) == expected).all(), path
        assert read_header(path).size == (40, 32), path


def test_12_bit_data_in_a_16_bit_file_is_not_read_as_black(tmp_path):
    path = save(tmp_path / "a.png", stripes(100, 4000, dtype=np.uint16))
    assert "nearly black" in refusal(read_image, path)


def test_a_rotated_photo_pairs_with_an_upright_mask(root):
    turned(root / "train/images/a.jpg", photo())
    assert not ulda.check(root).problems
    save(root / "train/masks/a.png", np.rot90(VALUES))
    assert "transposed" in ulda.check(root).problems[0]


def test_clutter_and_awkward_names(root):
    names = ["a", "b [1] v1.2", "café", "sub/a", "sub 2/a"]
    for name in names:
        add(root, name)
    masks = root / "train/masks"
    (masks / "café.png").rename(masks / unicodedata.normalize("NFD", "café.PNG"))
    for junk in (".DS_Store", "._a.jpg", "Thumbs.db", "__MACOSX/a.jpg", ".ipynb_checkpoints/a.png"):
        for folder in ("images", "masks"):
            (path := root / "train" / folder / junk).parent.mkdir(exist_ok=True)
            path.write_text("junk")
    samples = open_dataset(root).split("train").samples
    assert len(samples) == len(names)
    assert all(
        s.image.parent.relative_to(root / "train/images") == s.mask.parent.relative_to(masks)
        for s in samples
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_yaml_saved_on_windows(root, encoding):
    clean = ulda.check(root)
    (root / "dataset.yaml").write_text(YAML.replace("/", "\\"), encoding=encoding, newline="\r\n")
    assert ulda.check(root) == clean


def test_names_that_yaml_takes_for_other_types(root):
    (root / "dataset.yaml").write_text(YAML.replace("road", "no").replace("véhicule", "1.10"))
    assert [c.name for c in open_dataset(root).classes] == ["no", "1.10"]


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("[7, 9]", "[0, 9]", "value 0 is under both"),
        ("véhicule", "road", "two classes are named 'road'"),
        ("ignore:", "ignor:", "'ignor' is not a known key"),
        ("[7, 9]", "[[7, 9]]", "not a colour"),
        ("[7, 9]", "[7, 9", "line"),
        ("ignore: [255]", "ignore: [255]\nignore: [3]", "repeats the key 'ignore'"),
        (
            "ignore:",
            "".join(f"  - {{name: c{n}, values: []}}\n" for n in range(254)) + "ignore:",
            "2 to 255",
        ),
    ],
    ids=range(7),
)
def test_bad_descriptions(root, old, new, said):
    edit(root, old, new)
    message = refusal(open_dataset, root)
    assert said in message
    assert "dataset.yaml" in message


def test_check_lists_every_problem_at_once(root):
    edit(root, "splits:", "splits:\n  val: {images: val/images, masks: val/masks}")
    add(root, "copy", split="val")
    add(root, "no-mask", split="val", seed=1).unlink()
    save(root / "val/masks/no-image.png", VALUES)
    add(root, "small", VALUES[:9], "val", seed=2)
    add(root, "stray", stripes(3), "val", seed=3)
    add(root, "cut", split="val", seed=4)
    cut = root / "val/images/cut.jpg"
    cut.write_bytes(cut.read_bytes()[:900])
    result = ulda.check(root, json=root / "check.json", sheet=root / "sheet.png")
    for name in ("copy.jpg", "no-mask.jpg", "no-image.png", "small.png", "stray.png", "cut.jpg"):
        assert sum(name in problem for problem in result.problems) == 1, name
    assert len(result.problems) == 6
    written = yaml.safe_load((root / "check.json").read_bytes())["splits"]["train"]
    assert written == {"images": 1, "pixels": {"road": 320, "véhicule": 640}, "ignored": 320}
    assert len(Image.open(root / "sheet.png").getcolors(10**6)) > 100


def test_an_absent_class_is_a_note_and_not_a_problem(root):
    edit(root, "ignore:", "  - {name: tram, values: [3]}\nignore:")
    result = ulda.check(root)
    assert (result.problems, result.notes) == ([], ["train: no pixels of tram."])


def test_an_image_over_the_limit_is_refused_from_its_header(tmp_path):
    side = int(images.MAX_PIXELS**0.5) + 1
    path = save(tmp_path / "huge.png", Image.new("1", (side, side)))
    path.write_bytes(path.read_bytes()[:200])
    assert "150 megapixels" in refusal(read_image, path)
