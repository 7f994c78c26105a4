import numpy as np
from helpers import photo, refusal, save, stripes, write_video

from ulda.data.classes import CITYSCAPES_CLASSES, Class, default_color
from ulda.data.footage import sampled_frames
from ulda.data.pictures import LEGEND_SHARE, overlay
from ulda.io.video import open_video
from ulda.runtime.progress import Progress


def test_frames_are_spread_and_a_long_video_does_not_crowd_out_photos(tmp_path):
    film = write_video(tmp_path / "a.mkv", range(50))
    files = [film, *(save(tmp_path / f"{n}.png", photo(seed=n)) for n in range(2))]
    stills = list(sampled_frames(files, 4, None, Progress()))
    assert [(s.file, s.index) for s in stills] == [
        (film, 12),
        (film, 37),
        (files[1], None),
        (files[2], None),
    ]
    with open_video(film) as video:
        frame = list(video)[37]
    assert (stills[1].pixels == frame.pixels).all() and stills[1].seconds == 37 / 25
    assert len(list(sampled_frames(files, 52, None, Progress()))) == 52


def test_an_unreadable_file_is_passed_over_unless_it_is_the_only_one(tmp_path):
    bad, progress = [tmp_path / "bad.mp4", tmp_path / "bad.png"], Progress()
    for path in bad:
        path.write_text("no picture")
    assert len(list(sampled_frames([*bad, save(tmp_path / "a.png", photo())], 9, 8, progress))) == 1
    assert all(str(path) in said for path, said in zip(bad, progress.warnings, strict=True))
    assert "bad.mp4" in refusal(list, sampled_frames(bad, 9, None, progress))


def legend_colors(mask, classes):
    image = np.zeros((*mask.shape, 3), np.uint8)
    plain, shown = (np.array(overlay(image, mask, classes, legend)) for legend in (False, True))
    changed = (plain != shown).any(2)
    assert not changed[: round((1 - LEGEND_SHARE) * len(mask))].any()
    return set(map(tuple, shown[changed].tolist()))


def test_an_overlays_legend_has_every_class_or_else_those_in_the_mask():
    mask = stripes(0, 13, width=640, height=360)
    assert {c.color for c in CITYSCAPES_CLASSES} <= legend_colors(mask, CITYSCAPES_CLASSES)
    many = [Class(name=f"class {n}", text="", color=default_color(n)) for n in range(200)]
    assert {c.color for c in many} & legend_colors(mask, many) == {many[0].color, many[13].color}
    assert not legend_colors(stripes(0, 1, width=64, height=48), many)
