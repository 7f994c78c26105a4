import pytest
import torch
from helpers import ROOT, refusal

from ulda.transforms.condition_files import BUILTIN_CONDITIONS, load_condition
from ulda.transforms.renderer.parameters import MAX_VALUES, MIN_VALUES, PARAMETERS


def write_condition(directory, text):
    path = directory / "sleet.yaml"
    path.write_text(text)
    return path


@pytest.mark.parametrize("name", BUILTIN_CONDITIONS)
def test_builtin_condition_samples_distinct_vectors_within_bounds(name):
    condition = load_condition(name)
    vectors = condition.sample_parameters(50, seed=1)
    assert (condition.name, condition.description.split()[0]) == (name, "driving")
    assert ((vectors >= MIN_VALUES) & (vectors <= MAX_VALUES)).all()
    assert len(vectors.unique(dim=0)) == 50
    assert torch.equal(vectors[:5], condition.sample_parameters(5, seed=1))
    assert not torch.equal(vectors[:5], condition.sample_parameters(5, seed=2))


def test_file_sets_constants_ranges_probabilities_and_groups(tmp_path):
    text = """
parameters:
  wet: 0.5
  haze: [0.2, 0.4]
  flakes: {range: [0.5, 1], probability: 0.25}
  red: {range: [0, 0.2], group: tint}
  blue: {range: [0, -0.4], group: tint}
"""
    condition = load_condition(write_condition(tmp_path, text))
    values = dict(zip(PARAMETERS, condition.sample_parameters(1000, 0).T, strict=True))
    assert condition.name == condition.description == "sleet"
    assert (values["wet"] == 0.5).all()
    assert 0.2 <= values["haze"].min() < 0.21 < 0.39 < values["haze"].max() <= 0.4
    assert 0.2 < (values["flakes"] > 0).float().mean() < 0.3
    torch.testing.assert_close(values["blue"], -2 * values["red"])
    assert not values["cover"].any()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "no parameter ranges"),
        ("haze: 1", "unknown key 'haze'"),
        ("parameters: {hase: 1}", "Did you mean 'haze'"),
        ("parameters: {haze: [0, 3]}", "'3'. Give a number from 0 to 2"),
        ("parameters: {haze: nan}", "'nan'"),
        ("parameters: {haze: thick}", "'thick'"),
        ("parameters: {haze: [0, 1, 2]}", "[start, end]"),
        ("parameters: {haze: [[0], 1]}", "Give a number"),
        ("parameters: {haze: {probability: 1}}", "[start, end]"),
        ("parameters: {haze: {range: 1, probability: 50}}", "'probability' has the value '50'"),
        ("parameters: {haze: {range: 1, p: 1}}", "unknown key 'p'"),
        ("parameters: {haze: {range: 1, group: [a]}}", "Give one name"),
        ("description: [a]\nparameters: {haze: 1}", "Give one sentence"),
    ],
)
def test_invalid_file_is_refused_with_its_path_and_value(tmp_path, text, expected):
    path = write_condition(tmp_path, text)
    message = refusal(load_condition, path)
    assert str(path) in message
    assert expected in message


def test_unknown_name_lists_the_builtin_conditions():
    assert "sandstorm" in refusal(load_condition, "sand")


def test_manual_documents_every_parameter_and_has_a_valid_example(tmp_path):
    manual = (ROOT / "docs/conditions.md").read_text()
    assert [name for name in (*PARAMETERS, *BUILTIN_CONDITIONS) if f"`{name}`" not in manual] == []
    example = manual.split("```yaml")[1].split("```")[0]
    assert "flakes" in load_condition(write_condition(tmp_path, example)).ranges
