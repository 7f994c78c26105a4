import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, refusal, with_settings
from PIL import Image
from sentences import measure_correct_fraction

import ulda
from ulda.data.synthetic import write_scenes
from ulda.runtime.devices import Runtime
from ulda.simulation.clip import Clip
from ulda.simulation.scene import embeddings
from ulda.simulation.scene.selection import sample_candidates, select_conditions
from ulda.simulation.scene.sentences import (
    ANCHORS,
    MIN_MATCH,
    apply_avoided_sentence,
    classify_embedding,
    parse_sentence,
)
from ulda.simulation.stored import Simulation
from ulda.transforms.renderer.parameters import PARAMETERS

WORDINGS = yaml.safe_load((ROOT / "benchmarks/data/wordings-development.yaml").read_text("utf-8"))
CANDIDATES = sample_candidates(640, 0)
RANDOM_VOTES = torch.randn(1, len(CANDIDATES.kinds), generator=torch.Generator().manual_seed(0))


def select_for(sentence, avoid="", votes=RANDOM_VOTES):
    interpretation = apply_avoided_sentence(parse_sentence(sentence), avoid)
    conditions = select_conditions(CANDIDATES, interpretation, votes, 0)
    return dict(zip(PARAMETERS, conditions.T, strict=True))


@pytest.mark.parametrize("label", [label for label in WORDINGS if label != "refused"])
def test_named_kinds_and_degrees_are_kept_whatever_clip_votes(label):
    interpretations = {text: parse_sentence(text) for text in WORDINGS[label]}
    named = {text: result for text, result in interpretations.items() if result}
    assert len(named) > len(interpretations) / 2
    for text, result in named.items():
        conditions = select_conditions(CANDIDATES, result, RANDOM_VOTES, 0)
        assert measure_correct_fraction(conditions, label) >= 0.9, text


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("heavy traffic in fog", "fog"),
        ("in the light rain", "light rain"),
        ("no visibility because of fog", "fog"),
        ("a night without any rain or fog", "night"),
        ("a dashcam view of a dust storm", "sandstorm"),
        ("a fire truck in the snow", "snow"),
        ("dark clouds", "overcast"),
        ("driving through smoke", "smoke"),
        ("a fogged-up windscreen", "blur"),
        ("fog lights", ""),
    ],
)
def test_words_are_read_in_their_context(sentence, expected):
    assert parse_sentence(sentence).describe() == expected


def test_details_and_avoided_sentences_change_the_parameters():
    assert select_for("driving at night")["lamps"].min() > 0
    for parameters in (select_for("a night with no street lamps"), select_for("night", "lamps")):
        assert parameters["lamps"].max() == 0 and parameters["exposure"].max() < -0.6
    assert select_for("rain", "fog")["haze"].max() == 0
    assert select_for("a foggy night", "darkness")["exposure"].min() > -0.3
    assert select_for("fog", "dense fog")["haze"].max() < select_for("fog")["haze"].mean()
    assert select_for("snowflakes")["flakes"].min() > 0
    assert select_for("smoke")["flames"].max() == 0 < select_for("fire and smoke")["flames"].min()


def test_votes_rank_the_candidates_within_a_kind():
    warmth = CANDIDATES.parameters[None, :, list(PARAMETERS).index("lamp_red")]
    warm, cold = (select_for("night", votes=sign * warmth)["lamp_red"] for sign in (1, -1))
    assert warm.mean() > cold.mean() + 0.1


def test_real_clip_classifies_the_sentences_that_name_no_kind():
    clip = Clip(None, Runtime.choose())
    expected = {
        "the road disappears into a grey veil": "fog",
        "a camera that needs a wipe": "dirty-lens",
    }
    expected |= dict.fromkeys(["driving past elephants", "driving in Tokyo", "a deer on the road"])
    anchors = clip.texts(list(ANCHORS), embeddings.TEMPLATE_COUNT)
    for text, kind in expected.items():
        assert parse_sentence(text) is None
        result = classify_embedding(clip.texts([text], embeddings.TEMPLATE_COUNT)[0], anchors)
        assert (result.describe() if result.match >= MIN_MATCH else None) == kind, text


def test_candidates_are_embedded_once_for_the_same_frames(scenes, tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("ULDA_CACHE", str(tmp_path / "cache"))
    calls, embed = [], Clip.images
    monkeypatch.setattr(Clip, "images", lambda *args: calls.append(1) or embed(*args))

    def fit(sentence, data=scenes, **options):
        calls.clear()
        paths = {"out": tmp_path / "a.png", "save": tmp_path / "fit", "overwrite": True}
        ulda.preview(data, prompts=sentence, **paths, **tiny, **options)
        return len(calls), Simulation.load(tmp_path / "fit").scene_parameters()

    first_count, expected = fit("fog")
    assert first_count > 1 and fit("a rainy night", avoid="headlights")[0] == 0
    assert torch.equal(fit("fog")[1], expected)
    assert fit("fog", write_scenes(tmp_path / "other", 2, 1, (64, 48)))[0] == first_count
    assert fit("fog", seed=1)[0] > 0
    for path in (tmp_path / "cache/embeddings").iterdir():
        path.write_bytes(b"damaged")
    count, recomputed = fit("fog")
    assert count == first_count and torch.equal(recomputed, expected)
    monkeypatch.setenv("ULDA_CACHE", str(tmp_path / "a.png"))  # a file, so nothing can be cached
    assert torch.equal(fit("fog")[1], expected)


def test_the_preview_marks_a_sentence_and_then_refuses_it(scenes, tiny, tmp_path):
    options = with_settings(tiny, simulate__check_prompts=True)
    paths = {"out": tmp_path / "a.png", "save": tmp_path / "fit"}
    message = refusal(ulda.preview, scenes, prompts=["fog", "a fire truck"], **paths, **options)
    assert "cannot draw 'a fire truck'" in message and not paths["save"].exists()
    is_red = abs(np.array(Image.open(paths["out"])) - (255, 0, 0)).max(2) < 60
    marked_rows = np.flatnonzero(is_red.any(1))
    assert len(marked_rows) > 100 and marked_rows.min() > 2 * len(is_red) / 3
