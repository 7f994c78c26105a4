"""Small files that would take gigabytes, unlisted CamVid colours, and what players do to video."""

import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import photo, refusal, save, stripes, write_video

import ulda
from ulda.data.dataset import open_dataset
from ulda.io.files import read_yaml
from ulda.io.images import read_header, read_image
from ulda.io.video import open_video


@pytest.mark.parametrize("anchor", ["{text}", "[{text}]", "{{? {text} : a}}"])
def test_aliases_of_a_long_string_are_refused(anchor, tmp_path):
    path, anchor = tmp_path / "a.yaml", anchor.format(text="x" * 400_000)
    path.write_text(f"a: &a {anchor}\nb: [*a, *a]\n")
    assert len(read_yaml(path)["b"]) == 2
    path.write_text(f"a: &a {anchor}\nb: [{'*a, ' * 9000}]\n")
    assert "1,000,000 characters" in refusal(read_yaml, path)


@pytest.mark.parametrize("shape", [(1, 100_000), (2_000_000, 1), (3, 3001), (70_000, 100)])
def test_an_extreme_image_shape_is_refused(shape, tmp_path):
    pixels = np.zeros((*shape, 3), np.uint8)
    path = save(tmp_path / "strip.png", pixels)
    for read in (read_image, read_header):
        assert f"strip.png is {shape[1]}x{shape[0]}. The limit" in refusal(read, path)
    assert "The limit" in refusal(read_image, pixels)


def test_a_long_chain_of_includes_is_refused(tmp_path):
    for index in range(20):
        (tmp_path / f"{index}.yaml").write_text(f"include: {index + 1}.yaml\n")
    assert "limit of 16 files" in refusal(ulda.study, tmp_path / "0.yaml", out=tmp_path / "out")


def test_camvid_reports_a_colour_that_is_in_no_row(tree):
    tree.text("class_dict.csv", "name,r,g,b\nCar,64,0,128\nRoad,128,64,128\n")
    mask = stripes((128, 64, 128), (64, 0, 128), (128, 128, 128))
    tree.pair("train/0006R0_f1.png", "train_labels/0006R0_f1_L.png", mask)
    tree.pair("train/Seq05VD_f02610.png", "train_labels/Seq05VD_f02610_L.png", mask)
    description = tree.root.parent / "camvid.yaml"
    description.write_text(open_dataset(f"camvid:{tree.root}").description.to_yaml(tree.root))
    for data in (f"camvid:{tree.root}", description):
        [problem] = ulda.check(data).problems
        assert "0006R0_f1_L.png" in problem
        assert "[128, 128, 128]" in problem


def read_frames(path):
    with open_video(path) as video:
        return list(video)


@pytest.mark.parametrize(
    ("size", "green_yuv", "tags"),
    [
        ((1280, 720), (173, 42, 26), {}),
        ((720, 1280), (173, 42, 26), {}),
        ((720, 576), (145, 54, 34), {}),
        ((1280, 720), (145, 54, 34), {"colorspace": 6}),
    ],
)
def test_untagged_hd_video_is_bt709(size, green_yuv, tags, tmp_path):
    planes = np.stack([np.full(size[::-1], value, np.uint8) for value in green_yuv])
    frame = av.VideoFrame.from_ndarray(planes, format="yuv444p")
    [decoded] = read_frames(write_video(tmp_path / "a.mp4", [0], frames=[frame], **tags))
    assert decoded.pixels[9, 9].tolist() == pytest.approx([0, 255, 0], abs=4)


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.mp4"])
def test_video_times_start_at_zero(name, tmp_path):
    path = write_video(tmp_path / name, [36_000 * 25 + index for index in (0, 1, 3)])
    assert [frame.seconds for frame in read_frames(path)] == [0, Fraction(1, 25), Fraction(3, 25)]


def test_a_containers_crop_is_applied(tmp_path):
    path = write_video(tmp_path / "a.mov", [0], frames=[photo(64, 48)])
    [uncropped] = read_frames(path)
    content = bytearray(path.read_bytes())
    # A clean aperture of 40x30, whose centre is 2 pixels left of the frame's and 1 below it.
    aperture = struct.pack(">I4s8i", 40, b"clap", 40, 1, 30, 1, -2, 1, 1, 1)
    offset = content.rindex(b"avcC") - 4
    for parent in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        start = content.rindex(parent, 0, offset) - 4
        size = int.from_bytes(content[start : start + 4]) + len(aperture)
        content[start : start + 4] = size.to_bytes(4)
    path.write_bytes(content[:offset] + aperture + content[offset:])
    np.testing.assert_array_equal(read_frames(path)[0].pixels, uncropped.pixels[10:40, 10:50])
