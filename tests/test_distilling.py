"""`ulda distill`: what the student is shown, what is kept of the teacher, and the result."""

import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from helpers import (
    PROMPTS,
    flags,
    photo,
    refusal,
    same_weights,
    save,
    stage2,
    with_settings,
    write_video,
)
from typer.testing import CliRunner

import ulda
from ulda import cli
from ulda.data.checks import Source
from ulda.data.classes import IGNORE
from ulda.data.dataset import open_dataset
from ulda.data.duplicates import distinct
from ulda.data.synthetic import draw_scene
from ulda.evaluation.caveats import trained_on_renderer
from ulda.exporting.graph import _without_runs
from ulda.models.segmenter import digest
from ulda.training import teacher_cache, trainer
from ulda.training.pipeline import DataPipeline, DataSource
from ulda.training.teacher import CACHED_CHANNELS, FrameTargets, compute_frame_targets
from ulda.training.teacher_cache import TeacherCache


def scene(seed):
    return np.array(draw_scene(seed, (96, 72))[0])


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    """Four distinct frames: two images, and a video that stands still at two places."""
    folder = tmp_path_factory.mktemp("footage")
    for seed in (101, 102):
        save(folder / f"stills/{seed}.png", scene(seed))
    frames = [scene(103)] * 3 + [scene(104)] * 3
    return [folder / "stills", write_video(folder / "drive.mp4", range(6), frames=frames)]


@pytest.fixture
def looks(monkeypatch):
    """The images that the teacher is run on."""
    seen = []

    def counting(teacher, pixels, order):
        seen.append(pixels)
        return compute_frame_targets(teacher, pixels, order)

    monkeypatch.setattr(teacher_cache, "compute_frame_targets", counting)
    return seen


def test_the_student_is_a_zero_shot_model_with_the_teachers_simulation(student, adapted):
    config = ulda.load(student).config
    assert (config.backbone, config.method, config.unlabelled_frames) == ("mobile", "distilled", 0)
    assert [prompt.text for prompt in config.prompts] == PROMPTS
    assert config.source["method"] == "ulda-plus"
    assert same_weights(student, adapted, "simulation.safetensors")
    assert "with no image of them" in (student / "README.md").read_text()
    assert not (student / ".resume").exists()


def test_the_teacher_runs_once_on_each_distinct_frame(
    adapted, scenes, footage, tiny, looks, tmp_path
):
    words = ["distill", adapted, scenes, "--unlabelled", *footage, "--out", tmp_path, *flags(tiny)]
    CliRunner().invoke(cli.app, list(map(str, words)), catch_exceptions=False)
    assert len(looks) == len({pixels.tobytes() for pixels in looks}) == 7 + 4
    assert ulda.load(tmp_path).config.unlabelled_frames == 4
    card = (tmp_path / "README.md").read_text()
    assert "not zero-shot" in card and "no image of them" not in card

    heir = ulda.distill(tmp_path, scenes, out=tmp_path.with_name("heir"), steps=1, **tiny)
    assert ulda.load(heir).config.unlabelled_frames == 4
    assert len(looks) == 11 + 2, "one step has two crops, so it needs two frames"


def test_a_resumed_run_repeats_no_work_and_ends_the_same(
    adapted, scenes, footage, tiny, looks, tmp_path, monkeypatch
):
    options = with_settings(tiny, checkpoint_every=2) | {"unlabelled": footage}
    whole, out = ulda.distill(adapted, scenes, out=tmp_path / "a", **options), tmp_path / "b"
    looks.clear()

    def interrupted(owner, name, when):
        real = getattr(owner, name)

        def failing(*args, **options):
            if when(*args):
                raise KeyboardInterrupt
            return real(*args, **options)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(owner, name, failing)
            ulda.distill(adapted, scenes, out=out, resume=True, **options)

    interrupted(teacher_cache, "compute_frame_targets", lambda *_: len(looks) == 6)
    interrupted(trainer, "seed_generators", lambda _seed, _stage, step, _rank: step == 3)
    other = options | {"unlabelled": footage[0]}
    assert "unlabelled has changed" in refusal(
        ulda.distill, adapted, scenes, out=out, resume=True, **other
    )
    ulda.distill(adapted, scenes, out=out, resume=True, **options)
    assert len(looks) == 11
    assert same_weights(whole, out)


@pytest.mark.parametrize("key", ["distill__features", "distill__predictions", "distill__clean"])
def test_each_part_of_the_method_reaches_the_student(key, student, adapted, scenes, tiny, tmp_path):
    without = with_settings(tiny, **{key: int(key == "distill__clean")})
    assert not same_weights(student, ulda.distill(adapted, scenes, out=tmp_path, **without))


def test_an_imported_network_can_be_the_student(source, scenes, tiny, tmp_path, capsys):
    import segmentation_models_pytorch as smp

    network = smp.Unet("tu-test_resnet", 3, None, decoder_channels=(4, 4, 4), classes=8)
    network.save_pretrained(tmp_path / "smp")
    start = ulda.import_checkpoint(
        tmp_path / "smp", out=tmp_path / "start", classes=scenes, normalize="imagenet"
    )
    options = with_settings(tiny, adapt__check=False)
    out = ulda.distill(source, scenes, student=start, out=tmp_path / "out", **options)
    assert "sees no rendered frames" in capsys.readouterr().err
    before, after = ulda.load(start), ulda.load(out)
    assert (after.config.backbone, after.config.prompts) == (before.config.backbone, ())
    assert digest(after.segmenter.encoder) != digest(before.segmenter.encoder)
    native = ulda.export(out, format="native", out=tmp_path / "native")
    assert smp.from_pretrained(native).state_dict().keys() == network.state_dict().keys()


def test_a_student_that_saw_the_renderer_stays_flagged(source, adapted, scenes, tiny, tmp_path):
    out = ulda.distill(source, scenes, student=adapted, out=tmp_path / "out", steps=1, **tiny)
    config = ulda.load(out).config
    assert config.source["method"] == "source" and trained_on_renderer(config)
    assert trained_on_renderer(config.model_copy(update={"source": _without_runs(config.source)}))


def test_bad_input_is_refused_and_leaves_nothing(adapted, scenes, tiny, tmp_path):
    def said(**options):
        return refusal(ulda.distill, adapted, scenes, **{"out": tmp_path / "out"} | tiny | options)

    (tmp_path / "cut.mp4").write_text("not a video")
    assert "input (teacher)" in said(out=adapted)
    assert "Unknown backbone 'mobil'" in said(student="mobil")
    assert "nowhere does not exist" in said(unlabelled=tmp_path / "nowhere")
    assert "cut.mp4" in said(unlabelled=tmp_path / "cut.mp4")
    assert not (tmp_path / "out").exists()


def test_targets_line_up_with_zoomed_and_mirrored_crops(source, scenes, tmp_path):
    split = open_dataset(scenes).split("train")
    cache = TeacherCache(tmp_path, range(len(split)), split)
    for index in range(len(split)):  # a teacher that knows the labels
        known = np.stack([split.read(index)[1] == n for n in range(8)])
        cache.save_frame(index, FrameTargets(known.astype(np.uint8) * 255, known.astype(np.int8)))
    settings = {"adapt.zoom_out": 0.8, "adapt.zoom_in": 2, "adapt.batch_size": 16}
    run = replace(stage2(source, settings).run, source=Source(split, 96, 72, only_crop=(64, 48)))
    pipeline = DataPipeline(run, [DataSource(cache)], [])
    [batch] = map(pipeline, pipeline.stage_batches(range(1)))
    for maps, stride in zip(batch.teacher_targets, (4, 16), strict=True):
        # A cell's centre lies between four pixels, so only cells where they agree have an answer.
        starts = product((stride // 2 - 1, stride // 2), repeat=2)
        labels = torch.stack([batch.labels[:, y::stride, x::stride] for y, x in starts])
        is_clear = (labels == labels[0]).all(0) & (labels[0] != IGNORE)
        assert is_clear.float().mean() > 0.8
        assert (maps.argmax(1) == labels[0])[is_clear].float().mean() > 0.99


def test_targets_follow_the_students_classes_and_survive_tiling(source):
    teacher, order = ulda.load(source, mosaic=True, precision=32), [1, 2, 0, 3, 4, 5, 6, 7]
    pixels = np.tile(scene(1), (4, 4, 1))
    whole = compute_frame_targets(teacher, pixels, order)
    assert (whole.probabilities.shape, whole.features.shape) == (
        (8, 72, 96),
        (CACHED_CHANNELS, 18, 24),
    )
    whole_mask = teacher.predict(pixels)
    teacher.sizing = replace(teacher.sizing, tile=256)
    assert len(teacher.tiles(pixels)) == 4
    tiled = compute_frame_targets(teacher, pixels, order)
    for targets, mask in ((whole, whole_mask), (tiled, teacher.predict(pixels))):
        assert (np.take(order, targets.compute_labels(mask.shape, 0)) == mask).mean() > 0.9


def test_doubtful_pixels_are_left_out_but_never_most():
    first = np.array([[250, 240, 10, 140, 120]], np.uint8)
    targets = FrameTargets(np.stack([first, 255 - first]), np.zeros((0, 1, 1)))
    assert targets.compute_labels((1, 5), 0.7).tolist() == [[0, 0, 1, IGNORE, IGNORE]]
    assert (targets.compute_labels((1, 5), 1) == IGNORE).sum() == 2


def test_dark_frames_differ_and_noise_does_not():
    first, second = (scene(seed) // 10 for seed in (1, 2))
    noisy, blank = first + photo(96, 72) // 64, np.zeros_like(first)
    frames = [first, noisy, second, 2 * first, blank, blank + photo(96, 72) // 128]
    assert [id(one) for one in distinct(frames, 0.15)] == list(map(id, (first, second, blank)))
    assert len(list(distinct(frames, 0))) == len(frames)


def test_a_damaged_file_of_targets_is_named(tmp_path):
    (tmp_path / "000003.npz").write_bytes(b"PK")
    assert "000003.npz is missing or damaged" in refusal(TeacherCache(tmp_path, [3]).read, 0)


def test_a_teacher_with_a_backbones_name_is_not_replaced(source, scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(source, "mobile")
    assert "input (teacher)" in refusal(ulda.distill, "mobile", scenes, out="mobile")
