"""Photographs as cameras and converters write them."""

import subprocess
import sys

import imagecodecs
import numpy as np
import pytest
from helpers import photo, refusal, save
from PIL import Image, ImageOps

from ulda.io.images import read_header, read_image

RGB = photo()
GREY = np.dstack([RGB[..., 0]] * 3)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def netpbm(pixels, maximum=65535):
    header = f"P{5 if pixels.ndim == 2 else 6} 40 32 {maximum}\n".encode()
    return header + pixels.astype(">u2" if maximum > 255 else "u1").tobytes()


DEEP = {
    "colour.png": (imagecodecs.png_encode, RGB),
    "alpha.png": (lambda p: imagecodecs.png_encode(np.dstack([p, p[..., 0] | 65535])), RGB),
    "grey.png": (lambda p: imagecodecs.png_encode(p[..., 0].copy()), GREY),
    "grey-alpha.png": (lambda p: imagecodecs.png_encode(p[..., :2].copy()), GREY),
    "colour.tif": (lambda p: imagecodecs.tiff_encode(p, photometric="rgb"), RGB),
    "planes.tif": (
        lambda p: imagecodecs.tiff_encode(
            np.moveaxis(p, -1, 0).copy(), photometric="rgb", planarconfig="separate"
        ),
        RGB,
    ),
    "grey.tif": (lambda p: imagecodecs.tiff_encode(p[..., 0].copy()), GREY),
    "colour.ppm": (netpbm, RGB),
    "grey.pgm": (lambda p: netpbm(p[..., 0]), GREY),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", DEEP)
@pytest.mark.parametrize("bits", [10, 12, 14])
def test_few_bits_in_a_16_bit_file_need_their_depth(tmp_path, name, bits):
    (encode, expected), path = DEEP[name], tmp_path / name
    path.write_bytes(encode(RGB.astype(np.uint16) << (bits - 8)))
    assert f"bit_depth: {bits}" in refusal(read_image, path)
    assert (read_image(path, bits) == expected).all()
    with Image.open(path) as image:
        assert (read_image(image, bits) == expected).all()
    assert "does not fit the bit depth 9" in refusal(read_image, path, 9)
    path.write_bytes(encode(RGB.astype(np.uint16) * 257))
    assert (read_image(path) == expected).all()
    path.write_bytes(path.read_bytes()[:2000])
    assert "damaged" in refusal(read_image, path)


@pytest.mark.parametrize("bit_depth", [None, 12])
def test_a_header_that_states_the_depth_is_enough(tmp_path, bit_depth):
    (path := tmp_path / "a.pgm").write_bytes(netpbm(RGB[..., 0].astype(int) * 4095 // 255, 4095))
    assert np.abs(read_image(path, bit_depth).astype(int) - GREY).max() <= 1


def test_a_bit_depth_leaves_8_bits_alone_and_must_be_one(tmp_path):
    path = save(tmp_path / "a.png", RGB)
    assert (read_image(path, 12) == RGB).all()
    assert "8 to 16" in refusal(read_image, path, 24)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("name", "stored"), [("a.png", RGB), ("a.tif", RGB[..., 0])])
def test_every_orientation(tmp_path, orientation, name, stored):
    reference = save(tmp_path / "reference.png", stored, exif=exif(orientation))
    expected = ImageOps.exif_transpose(Image.open(reference)).convert("RGB")
    path = save(tmp_path / name, stored, exif=exif(orientation))
    assert np.array_equal(read_image(path), expected)
    assert read_header(path) == (expected.size, orientation)


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("block", [b"Exif\0\0", b"Exif\0\0" + bytes(16), b"Exif\0\0II*\0\xff"])
def test_a_garbled_exif_block_is_passed_over(tmp_path, block):
    path = save(tmp_path / "a.jfif", RGB, exif=block, dpi=(72, 72))
    assert (read_image(path) == read_image(save(tmp_path / "clean.jpg", RGB))).all()
    assert read_header(path) == ((40, 32), 1)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp"])
def test_further_pages_are_not_passed_over(tmp_path, name):
    more = [Image.fromarray(photo(seed=seed)) for seed in (1, 2)]
    path = save(tmp_path / name, RGB, save_all=True, append_images=more)
    assert "3 pages" in refusal(read_image, path)


def test_a_preview_is_not_a_page(tmp_path):
    small = Image.fromarray(photo(10, 8))
    path = save(tmp_path / "a.jpg", RGB, format="MPO", save_all=True, append_images=[small])
    assert read_image(path).shape == RGB.shape
    small = small.copy()
    small.encoderinfo = {"tiffinfo": {254: 1}}
    path = save(tmp_path / "a.tif", RGB, save_all=True, append_images=[small])
    assert (read_image(path) == RGB).all()


def test_what_is_not_an_image_is_called_what_it_is(tmp_path):
    assert refusal(read_image, tmp_path) == f"{tmp_path} is a folder. Name one image in it."
    (path := tmp_path / "a.png").write_text("<html>")
    assert "cannot identify" not in refusal(read_image, path)
    path.write_text("P3 1 1 65535 1 2 90000")
    assert "damaged or cut short" in refusal(read_image, path)
    assert "of type int" in refusal(read_image, 3)


def test_importing_leaves_pillow_as_it_was():
    code = (
        "import warnings, numpy, yaml; from PIL import Image;"
        "state = lambda: (list(warnings.filters), Image.MAX_IMAGE_PIXELS); before = state();"
        "import ulda.io.images; print(state() == before)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True"
