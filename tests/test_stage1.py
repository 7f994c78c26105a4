import literal
import pytest
import torch
import torch.nn.functional as F
from helpers import refusal

from ulda.config.settings import SimulateSettings
from ulda.data.batch import Batch
from ulda.runtime.devices import Runtime
from ulda.simulation import fitting
from ulda.simulation.alignment import Projectors
from ulda.simulation.clip import Clip
from ulda.simulation.pin import Rectifier, pin, rectified, statistics
from ulda.simulation.prompts import class_phrase, parse_prompts
from ulda.simulation.styles import Objective, SourceCrop, optimise

CPU = Runtime.choose("cpu", 32)


@pytest.fixture(scope="module")
def clip(weights):
    return Clip(weights, CPU)


def problem(clip, domains, side=64, crops=2, **settings):
    torch.manual_seed(0)
    labels = (
        torch.randint(0, 5, (crops, 4, 4))
        .repeat_interleave(side // 4, 1)
        .repeat_interleave(side // 4, 2)
    )
    labels[0][labels[0] == 1] = 255  # so the crops differ in classes and in labelled pixels
    texts = F.normalize(torch.randn(domains, 6, 32), dim=-1)
    head = clip.tower.new_head(5).eval().requires_grad_(False)
    projectors = Projectors(domains, 16, 32)
    objective = Objective(
        clip.tower,
        head,
        clip,
        projectors,
        texts[:, 5],
        texts[:, :5],
        SimulateSettings(**settings),
        CPU,
    )
    return objective, Batch(torch.rand(crops, 3, side, side), labels, torch.arange(crops))


def literal_losses(o, batch, mu, sigma):
    network = literal.Network(o.clip.model.visual, o.head)
    f = network.low_level(batch.images)
    return network.stage1_losses(o.projectors, f, batch.labels, mu, sigma, o.prompts, o.class_texts)


@pytest.mark.parametrize(("side", "at_once"), [(64, 1), (64, 2), (224, 3)])
def test_losses_and_gradients_are_the_equations(clip, monkeypatch, side, at_once):
    monkeypatch.setitem(fitting.PIXELS_AT_ONCE, "cpu", at_once * side**2)
    objective, batch = problem(clip, 3, side)
    low = clip.tower.low_level(clip.tower.normalised(batch.images))
    mu, sigma = (
        (own * torch.rand(3, 2, 16).add(0.5) + 0.1).requires_grad_() for own in statistics(low)
    )
    leaves = [mu, sigma, *objective.projectors.parameters()]
    expected = literal_losses(objective, batch, mu, sigma)
    gradients = torch.autograd.grad(expected["total"], leaves)

    crops = [SourceCrop(f[None], labels) for f, labels in zip(low, batch.labels, strict=True)]
    ours = objective.backward(crops, mu, sigma)
    torch.testing.assert_close(
        ours, {name: value.detach() for name, value in expected.items()}, rtol=1e-4, atol=1e-6
    )
    for leaf, gradient in zip(leaves, gradients, strict=True):
        assert (leaf.grad - gradient).norm() < 1e-3 * gradient.norm()


@pytest.mark.parametrize(("domains", "crops"), [(1, 1), (3, 3)])
def test_a_step_has_the_papers_size_whatever_the_batch(clip, domains, crops):
    objective, batch = problem(clip, domains, crops=crops, steps=1, projector_lr=1)
    bias = objective.projectors.second[0].bias
    low = clip.tower.low_level(clip.tower.normalised(batch.images))
    mu, sigma = (own.repeat(domains, 1, 1).requires_grad_() for own in statistics(low))
    for_mu, for_bias = torch.autograd.grad(
        literal_losses(objective, batch, mu, sigma)["total"], [mu, bias]
    )
    before = bias.detach().clone()
    [(_, styles)] = optimise(objective, batch)
    step = for_mu * crops * domains / 12 + 1e-4 * mu
    # The first step sits on the ReLU's kink, where rounding moves the gradient.
    assert float(((mu - styles[:, :, 0]).norm() / step.norm()).detach()) == pytest.approx(
        1, abs=0.2
    )
    torch.testing.assert_close(
        before - bias, for_bias * domains / 6 + 1e-4 * before, rtol=1e-2, atol=1e-5
    )


def test_twenty_prompts_keep_no_more_activations_than_two(clip, monkeypatch):
    monkeypatch.setitem(fitting.PIXELS_AT_ONCE, "cpu", 2 * 64**2)

    def most_alive(domains):
        alive = [0, 0]

        class Saved:
            def __init__(self, tensor):
                self.tensor = tensor.detach()
                alive[0] += tensor.numel()
                alive[1] = max(alive)

            def __del__(self):
                alive[0] -= self.tensor.numel()

        with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
            list(optimise(*problem(clip, domains, steps=1)))
        return alive[1]

    assert most_alive(20) < 1.2 * most_alive(2)


def test_fitting_lowers_the_loss_and_keeps_sigma_positive(clip):
    steps = list(optimise(*problem(clip, 2, steps=12, optimizer="adamw", lr=0.05)))
    assert steps[-1][0]["total"] < steps[0][0]["total"]
    assert steps[-1][1][:, :, 1].min() >= 0


def test_pin_and_rectifier():
    torch.manual_seed(0)
    f, mu, sigma, text = (
        torch.randn(2, 4, 5, 6),
        torch.randn(2, 4),
        torch.rand(2, 4),
        torch.randn(2, 8),
    )
    g = pin(f, mu, sigma)
    torch.testing.assert_close(g, literal.pin(f, mu, sigma))
    rectifier = Rectifier(8, 4)
    torch.testing.assert_close(rectified(g, *rectifier(text)), literal.rectify(rectifier, g, text))
    assert (rectifier.beta == 0.01).all()


def test_text_without_padding_is_open_clips(clip):
    import open_clip

    phrases = ["fog", "a very foggy road, at night"]
    tokens = [
        open_clip.tokenize([t(p) for t in open_clip.OPENAI_IMAGENET_TEMPLATES]) for p in phrases
    ]
    expected = torch.stack([clip.model.encode_text(rows).mean(0) for rows in tokens])
    torch.testing.assert_close(clip.texts(phrases), F.normalize(expected, dim=-1))


@pytest.mark.parametrize(
    ("prompt", "phrase"),
    [
        ("driving under rain", "car under rain"),
        ("Driving through fire", "car through fire"),
        ("driving in a game", "car in a game"),
        ("at night", "car at night"),
        ("snow", "car, snow"),
        ("a foggy road", "car, a foggy road"),
        ("blinding sun", "car, blinding sun"),
        ("snowing at night", "car, snowing at night"),
    ],
)
def test_class_phrases(prompt, phrase):
    assert class_phrase("car", prompt) == phrase


def test_prompts_may_be_named_and_count_once():
    prompts = parse_prompts(["night=driving  at night", "fog", "fog", "visibility = 5 m"])
    assert [(p.name, p.text) for p in prompts] == [
        ("night", "driving at night"),
        ("fog", "fog"),
        ("visibility = 5 m", "visibility = 5 m"),
    ]
    assert "named 'a'" in refusal(parse_prompts, ["a=fog", "a=snow"])
