from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import assert_protected, contents, photo, refusal, save, write_video
from PIL import Image

import ulda
from ulda.io.video import IncompleteVideo, open_video


def frames_of(path):
    with av.open(path) as film:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in film.decode(video=0)]


def shown(path):
    with open_video(path) as video:
        return list(video)


@pytest.mark.parametrize("name", ["drive.mp4", "drive.mkv"])
def test_video_keeps_its_uneven_timing(source, tmp_path, name):
    film = write_video(tmp_path / name, [0, 40, 80, 200, 210, 500], Fraction(1, 1000))
    (tmp_path / "bad.mp4").write_text("not a video")
    assert "bad.mp4" in refusal(ulda.predict, source, tmp_path, out=tmp_path / "out")
    original, overlaid = frames_of(film), frames_of(tmp_path / "out/overlays/drive.mp4")
    assert [time for time, _ in overlaid] == pytest.approx([time for time, _ in original])
    assert [path.name for path in (tmp_path / "out/masks").iterdir()] == ["drive"]
    masks = tmp_path / "out/masks/drive"
    assert (
        np.array(Image.open(masks / "000005.png")) == ulda.load(source).predict(original[5][1])
    ).all()
    assert (masks / "times.csv").read_text().split()[-1] == "5,0.500000"
    assert ulda.predict(source, film, out=tmp_path / "out", overwrite=True) == [masks]


def test_a_portrait_video_is_turned_upright(source, tmp_path):
    film = write_video(tmp_path / "a.mov", [0, 1], prepare=lambda s: s.set_display_rotation(-90))
    [masks] = ulda.predict(source, film, out=tmp_path / "out")
    clockwise = np.rot90(frames_of(film)[0][1], -1)
    assert (
        np.array(Image.open(masks / "000000.png")) == ulda.load(source).predict(clockwise)
    ).all()


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_every_display_matrix(quarters, mirrored, tmp_path):
    def prepare(stream):
        stream.set_display_rotation(90 * quarters, hflip=mirrored)

    film = write_video(tmp_path / "a.mov", [0, 1], prepare=prepare)
    turned = np.rot90(frames_of(film)[1][1], quarters)
    assert np.array_equal(shown(film)[1].pixels, turned[:, ::-1] if mirrored else turned)


@pytest.mark.parametrize("name", ["a.avi", "a.h264"])
def test_a_video_without_time_stamps_keeps_its_frame_rate(source, tmp_path, name):
    write_video(tmp_path / name, range(12), Fraction(1, 10))
    ulda.predict(source, tmp_path, out=tmp_path / "out")
    times = [time for time, _ in frames_of(tmp_path / "out/overlays/a.mp4")]
    assert np.diff(times) == pytest.approx([0.1] * 11)


def test_a_video_and_its_extracted_frames_do_not_share_a_folder(source, tmp_path):
    write_video(tmp_path / "drive.mp4", [0])
    save(tmp_path / "drive/0001.jpg", photo())
    assert "both have their masks" in refusal(ulda.predict, source, tmp_path, out=tmp_path / "out")


def test_wide_pixels_are_made_square(source, tmp_path):
    frames = [photo(48, 48)]
    film = write_video(tmp_path / "a.mp4", [0], frames=frames, sample_aspect_ratio=Fraction(3, 2))
    [masks] = ulda.predict(source, film, out=tmp_path / "out")
    assert Image.open(masks / "000000.png").size == (72, 48)
    assert shown(tmp_path / "out/overlays/a.mp4")[0].pixels.shape == (48, 72, 3)


def flat(*yuv, bits=10):
    frame = av.VideoFrame(32, 32, "yuv444p10le" if bits == 10 else "yuv444p")
    kind = np.dtype("<u2" if bits == 10 else "u1")
    for plane, value in zip(frame.planes, yuv, strict=True):
        plane.update(np.full(plane.buffer_size // kind.itemsize, value, kind).tobytes())
    return frame


@pytest.mark.parametrize(("transfer", "white"), [(18, 721), (16, 573)], ids=["HLG", "PQ"])
def test_hdr_reference_white_is_white(transfer, white, tmp_path):
    """BT.2408 puts it at 75% of HLG's range and 58% of PQ's. Read as SDR, those are greys."""
    tags = {"pix_fmt": "yuv444p10le", "colorspace": 9, "color_primaries": 9, "color_trc": transfer}
    frames = [flat(white, 512, 512), flat(64, 512, 512)]
    light, dark = shown(write_video(tmp_path / "a.mp4", [0, 1], frames=frames, **tags))
    assert light.pixels.min() > 245
    assert dark.pixels.max() < 5


@pytest.mark.parametrize(
    ("yuv", "tags"),
    [
        ((173, 42, 26), {"colorspace": 1}),
        ((145, 54, 34), {"colorspace": 6}),
        ((182, 30, 12), {"colorspace": 1, "color_range": 2}),
    ],
)
def test_green_stays_green_through_the_input_and_the_overlay(yuv, tags, source, tmp_path):
    film = write_video(tmp_path / "a.mp4", [0], frames=[flat(*yuv, bits=8)], **tags)
    assert shown(film)[0].pixels[9, 9].tolist() == pytest.approx([0, 255, 0], abs=5)
    [masks] = ulda.predict(source, film, out=tmp_path / "out")
    colors = np.array(Image.open(masks / "000000.png").convert("RGB"), int)
    overlaid = shown(tmp_path / "out/overlays/a.mp4")[0].pixels
    difference = overlaid - (colors + np.array([0, 255, 0])) / 2
    assert np.abs(np.median(difference, (0, 1))).max() < 5


def test_twelve_bits_in_a_sixteen_bit_video(tmp_path):
    grey = photo()[..., 0]
    deep = av.VideoFrame.from_ndarray(np.round(grey / 255 * 4095).astype("u2"), format="gray16le")
    film = write_video(tmp_path / "a.mkv", [0], frames=[deep], codec="ffv1", pix_fmt="gray16le")
    assert "--bit-depth" in refusal(shown, film)
    with open_video(film, bit_depth=12) as video:
        [frame] = video
    assert np.abs(frame.pixels - grey[..., None].astype(int)).max() <= 1


def test_a_title_and_a_name_in_latin_1(source, tmp_path):
    film = write_video(
        tmp_path / "a.mkv", [0, 1], prepare=lambda s: s.metadata.update(title="cafX")
    )
    (renamed := tmp_path / "caf\udce9.mkv").write_bytes(film.read_bytes().replace(b"fX", b"f\xe9"))
    [masks] = ulda.predict(source, renamed, out=tmp_path / "out")
    assert len(list(masks.glob("*.png"))) == 2


@pytest.mark.parametrize("kind", ["mkv", "avi", "ts", "m2ts", "mp4", "flv"])
def test_a_cut_is_found_wherever_it_falls(kind, tmp_path):
    film = write_video(tmp_path / f"a.{kind}", range(12))
    whole = film.read_bytes()
    assert len(shown(film)) == 12
    with av.open(film) as container:
        between_frames = [packet.pos for packet in container.demux() if packet.size][8]
    # Cut between two frames, a stream that states no length is a whole, shorter one.
    stated = kind in ("mkv", "avi", "mp4")
    for end in (len(whole) * 2 // 3 + 1, between_frames + (0 if stated else 100)):
        film.write_bytes(whole[:end])
        with pytest.raises(IncompleteVideo, match="cut short"):
            shown(film)


def test_a_cut_video_keeps_its_masks_and_fails_each_time(source, tmp_path):
    film = write_video(tmp_path / "a.mkv", range(10))
    film.write_bytes(film.read_bytes()[: film.stat().st_size * 2 // 3])
    count = len(frames_of(film))
    for resume in (False, True):
        message = refusal(ulda.predict, source, film, out=tmp_path / "out", resume=resume)
        assert f"{film} is cut short, and ends after {count} frames" in message
        assert len(list(tmp_path.glob("out/masks/a/*.png"))) == count > 3
        assert len(frames_of(tmp_path / "out/overlays/a.mp4")) == count


def test_overwriting_a_videos_masks(source, tmp_path):
    film, out = write_video(tmp_path / "a.mp4", range(4)), tmp_path / "out"
    [masks] = ulda.predict(source, film, out=out)
    (masks / "notes.txt").write_text("mine")
    before = contents(out)
    film.write_text("not a video")
    assert "not a video" in refusal(ulda.predict, source, film, out=out, overwrite=True)
    assert contents(out) == before
    ulda.predict(source, write_video(film, range(2)), out=out, overwrite=True)
    left = {path.name for path in masks.glob("[!.]*")}
    assert left == {"000000.png", "000001.png", "times.csv", "notes.txt"}
    for name in ("000001.png", "000007.png", "times.csv"):
        (masks / name).write_text("mine")
        assert_protected(masks / name, ulda.predict, source, film, out=out)
        (masks / name).unlink()
