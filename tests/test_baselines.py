"""Each method's defining step, against values worked out apart from its code."""

import math
import shutil

import pytest
import timm
import torch
from helpers import photo, refusal, same_weights, save, stage2, with_settings
from safetensors.torch import load_file

import ulda
from ulda.api.torch_models import open_segmenter
from ulda.data.batch import Batch
from ulda.data.dataset import open_dataset
from ulda.methods.noise import NormalizationPerturbation, StyleNoise
from ulda.methods.sm_ppm import SmPpm, mixed_statistics, prototype_weights
from ulda.models.timm_backbone import TimmBackbone
from ulda.runtime.devices import Runtime
from ulda.simulation.clip import VitClip
from ulda.simulation.pin import Rectifier, rectified, restyled, statistics
from ulda.simulation.random_style import RandomStyle
from ulda.simulation.stored import Simulation
from ulda.simulation.styler import objective as styler
from ulda.simulation.styler.unet import UNet
from ulda.training.task import TrainingTask

NAMED = ["night=driving at night", "driving in fog"]


def edit(transform, f):
    return transform(f, torch.arange(len(f)))


def features(count=400):
    torch.manual_seed(0)
    return torch.randn(count, 16, 6, 6) + torch.linspace(3, 5, 16)[:, None, None]


@pytest.fixture(scope="module")
def poda(source, scenes, tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("poda")
    return ulda.adapt(source, scenes, prompts=NAMED, method="poda", out=out, **tiny)


@pytest.fixture(scope="module")
def stylised(source, scenes, tiny, tmp_path_factory):
    out = tmp_path_factory.mktemp("stylised")
    return ulda.simulate(source, scenes, prompts=NAMED, method="clipstyler", out=out, **tiny)


def test_the_rectifier_only_moves_the_style():
    """Section D of the supplement: it equals PIN with mu + beta mu~ and sigma + beta sigma~."""
    f, rectifier, text = features(3), Rectifier(8, 16), torch.randn(3, 8)
    mu, sigma = torch.randn(3, 16), torch.rand(3, 16) + 0.5
    rectifier.beta.data.uniform_(0.5, 2)
    shift = rectifier.beta * rectifier.to_mu(text)
    stretch = rectifier.beta * rectifier.to_sigma(text).relu()
    ours = rectified(restyled(f, mu, sigma), *rectifier(text))
    torch.testing.assert_close(ours, restyled(f, mu + shift, sigma + stretch), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("part", ["region", "pixel", "domain_consistency"])
def test_each_loss_can_be_switched_off(part, source, scenes, tiny, tmp_path):
    whole, without = (
        ulda.simulate(
            source, scenes, prompts=NAMED, method="ulda", out=tmp_path / str(n), **options
        )
        for n, options in enumerate((tiny, with_settings(tiny, **{f"simulate__{part}": 0})))
    )
    assert not same_weights(whole, without, "simulation.safetensors")


def test_the_rectifier_can_be_switched_off(source, scenes, tiny, tmp_path):
    job = {"prompts": NAMED, "method": "ulda"}
    whole = ulda.adapt(source, scenes, out=tmp_path / "a", **job, **tiny)
    options = with_settings(tiny, rectifier__enabled=False)
    without = ulda.adapt(source, scenes, simulation=whole, out=tmp_path / "b", **options)
    assert not same_weights(whole, without)
    assert ["rectifier.mu" in Simulation.load(m).tensors for m in (whole, without)] == [True, False]


def test_poda_fits_the_scene_loss_alone_at_a_sixteenth(source, scenes, tiny, tmp_path):
    options = with_settings(tiny, simulate__optimizer="sgd", simulate__lr=1, simulate__steps=1)
    scene_only = with_settings(
        options,
        **{f"simulate__{n}": 0 for n in ("region", "pixel", "domain_consistency", "segmentation")},
    )
    still, poda, ulda_step = (
        Simulation.load(
            ulda.simulate(
                source, scenes, prompts=NAMED, method=method, out=tmp_path / str(n), **given
            )
        ).tensors["styles.mu"]
        for n, (method, given) in enumerate(
            [
                ("poda", with_settings(options, simulate__lr=0)),
                ("poda", options),
                ("ulda", scene_only),
            ]
        )
    )
    decayed = still * (1 - 1e-4)
    assert ((poda - decayed).norm() / (ulda_step - decayed).norm()).item() == pytest.approx(
        12 / 16, rel=0.02
    )


def test_a_poda_head_sees_only_its_own_styles(poda):
    simulation, f = Simulation.load(poda), features()
    simulation.tensors["styles.mu"][:] = torch.tensor([20.0, 40.0])[:, None, None]
    simulation.tensors["styles.sigma"][:] = 1
    for prompt, mu in enumerate((20, 40)):
        means = statistics(edit(RandomStyle(simulation, prompt), f))[0]
        torch.testing.assert_close(means, torch.full_like(means, mu))
    own = statistics(f)[0]
    share = (statistics(edit(RandomStyle(simulation, 1, mix=True), f))[0] - own) / (40 - own)
    assert -1e-4 < share.min() < share.max() < 1.0001
    assert share.std(1).mean().item() == pytest.approx(12**-0.5, abs=0.02)  # uniform, by channel


def test_heads_are_chosen_by_name(poda, scenes, source, tmp_path):
    tensors = load_file(poda / "model.safetensors")
    assert not torch.equal(tensors["heads.0.classify.weight"], tensors["heads.1.classify.weight"])
    night, fog = ulda.eval(poda, data=scenes, splits=["night", "fog"], report=tmp_path / "a.html")
    assert (night.head, fog.head) == ("night", "driving in fog")
    plain, picked = ulda.eval([source, poda], data=scenes, splits="fog", head="night")
    assert (plain.head, picked.head) == ("default", "night")
    assert (picked.confusion != fog.confusion).any()
    assert "no head for the split 'day'" in refusal(ulda.eval, poda, data=scenes)
    assert "no head 'snow'" in refusal(ulda.eval, poda, data=scenes, head="snow")

    image = save(tmp_path / "a.png", photo())
    assert "--head" in refusal(ulda.load, poda)
    assert "'night'" in refusal(ulda.predict, poda, image, out=tmp_path / "out")
    assert "--head" in refusal(ulda.export, poda, out=tmp_path / "a.onnx")
    assert ulda.predict(poda, image, out=tmp_path / "out", head="night")[0].is_file()


def test_style_noise_is_20_decibels(source, scenes, tiny, tmp_path):
    f = features()
    for before, after in zip(statistics(f), statistics(edit(StyleNoise(), f)), strict=True):
        decibels = 20 * math.log10(before.norm() / (after - before).norm())
        assert decibels == pytest.approx(20, abs=0.3)
    noisy = ulda.train(
        scenes, out=tmp_path, backbone="clip-rn50", steps=40, style_noise=True, **tiny
    )
    assert not same_weights(noisy, source)


def test_normalization_perturbation():
    f = features()
    (mean, std), (new_mean, new_std) = (
        statistics(f),
        statistics(edit(NormalizationPerturbation(), f)),
    )
    a, b = new_std / std, new_mean / mean
    changed = (b - 1).abs().amax(1) > 1e-4
    assert changed.float().mean().item() == pytest.approx(0.5, abs=0.08)
    for factor in (a[changed], b[changed]):
        assert (factor.mean().item(), factor.std().item()) == pytest.approx((1, 0.25), abs=0.02)
    assert abs(torch.corrcoef(torch.stack([a.flatten(), b.flatten()]))[0, 1]) < 0.1


def test_sm_ppm_by_hand():
    # A quarter of the source's 2, and three quarters of 4 + 0.1 * 1 * (4 - 2).
    assert mixed_statistics(*torch.tensor([2, 4, 0.25, 1])).item() == pytest.approx(3.65)
    # Cosines to the prototypes: (0.6, 0.8), (1, 0), (0, 1). Predictions: 3 to 1, even, certain.
    top = torch.tensor([[3.0, 2, 0], [4, 0, 5]]).view(1, 2, 1, 3)
    logits = torch.tensor([[math.log(3), 0, 200], [0, 0, 0]]).view(1, 2, 1, 3).requires_grad_()
    weights = prototype_weights(top, torch.eye(2), logits)
    assert weights.flatten().tolist() == pytest.approx([1 + 0.8 * (1 - 0.811278), 1, 2], abs=1e-5)
    assert not weights.requires_grad


def test_sm_ppm_mixes_towards_its_target_and_weights_the_loss(source):
    segmenter, target = open_segmenter(source, None)[0], torch.rand(1, 3, 96, 160) / 10
    components, f = (
        SmPpm().build_components(stage2(source, target=target)),
        torch.randn(300, 3, 8, 8),
    )
    mixing, term = components.feature_transforms[0], components.losses["segmentation"]
    halfway = statistics(segmenter.backbone.normalised(target))[0][0] / 2
    torch.testing.assert_close(edit(mixing, f).mean((0, 2, 3)), halfway, atol=0.1, rtol=0)
    assert len(term.prototypes) == 32

    batch = Batch(torch.rand(2, 3, 64, 64), torch.zeros(2, 64, 64).long(), torch.arange(2))
    task = TrainingTask(segmenter, components.feature_transforms, components.losses)
    assert set(task.bind_feature_transforms(batch)) == {"input", "layer3"}
    weighted = task(batch)["segmentation"]
    term.prototypes.zero_()
    assert task(batch)["segmentation"] < weighted < 2 * task(batch)["segmentation"]


@pytest.mark.parametrize("backbone", ["clip-rn50", "dinov2-s", "timm:resnet18"])
def test_the_one_shot_image_is_not_scored(backbone, scenes, tiny, tmp_path):
    model = ulda.train(scenes, backbone=backbone, style_noise=True, out=tmp_path / "a", **tiny)
    data = shutil.copytree(scenes.parent, tmp_path / "data")
    shot = shutil.copy(data / "night/images/001.png", tmp_path / "renamed.png")
    out = ulda.adapt(model, data, method="sm-ppm", target_image=shot, out=tmp_path / "b", **tiny)
    scores = ulda.eval([model, out], data=data, splits=["night", "fog"], report=tmp_path / "a.html")
    assert [score.images for score in scores] == [3, 2, 3, 3]
    for kind in ("images", "masks"):
        (data / f"night/{kind}/001.png").unlink()
    assert ulda.eval(out, data=data, splits="night")[0].miou == scores[1].miou


def test_only_sm_ppm_takes_a_target_image(source, scenes, tmp_path):
    job = {"out": tmp_path / "out", "prompts": "fog"}
    assert "--target-image" in refusal(ulda.adapt, source, scenes, method="sm-ppm", **job)
    assert "sees no target" in refusal(ulda.adapt, source, scenes, target_image="a.png", **job)


def test_clipstyler_losses_by_hand():
    moved = torch.tensor([[2.0, 0], [1, 1], [0, 0]])
    losses = styler.directional_loss(moved, torch.tensor([[1.0, 0]]), torch.tensor([3.0, 0]))
    assert losses.tolist() == pytest.approx([0, 1, 2])
    assert styler.patch_loss(torch.tensor([0.69, 0.7, 0.9, 0.1])).item() == pytest.approx(0.4)
    y = torch.tensor([[0.0, 3], [4, 7]])[None, None]
    assert styler.total_variation(y).item() == pytest.approx(18**0.5 + 32**0.5 + 7 + 1)
    assert UNet()(torch.rand(1, 3, 37, 50)).shape == (1, 3, 37, 50)


def test_clipstyler_reads_conv4_2_and_conv5_2():
    with torch.device("meta"):
        vgg = TimmBackbone("vgg19", {}, (0, 0, 0), (1, 1, 1))
    names = [n for n, m in vgg.network.named_modules() if isinstance(m, torch.nn.Conv2d)]
    assert styler.content_layers(vgg) == [names[2 + 2 + 4 + 1], names[2 + 2 + 4 + 4 + 1]]
    assert timm.get_pretrained_cfg("vgg19.tv_in1k").hf_hub_id


def test_clipstyler_moves_the_image_along_the_text(weights):
    cpu = Runtime.choose("cpu", 32)
    clip, content = VitClip(weights, cpu), TimmBackbone.pretrained("resnet18", weights)
    content.requires_grad_(False)
    x = torch.tensor(photo(48, 48)).permute(2, 0, 1)[None] / 255
    direction = (clip.images(x.flip(1) ** 3) - clip.images(x))[0]

    def distance(towards):
        *_, (_, y) = styler.Styler(clip, content, 2, cpu).optimise(x, towards[None], 10, [0])
        return styler.directional_loss(clip.images(y), clip.images(x), direction)

    assert distance(direction) < distance(-direction) - 0.2


def test_stylised_images_are_kept_and_reused(stylised, source, scenes, tiny, tmp_path, monkeypatch):
    assert len(list(stylised.glob("stylised/prompt-*/*.png"))) == 4
    monkeypatch.setattr(styler.Styler, "optimise", None)
    read, real = set(), type(open_dataset(scenes).split("train")).read

    def noting(split, index):
        read.add(split.samples[index].image.parent.name)
        return real(split, index)

    monkeypatch.setattr(type(open_dataset(scenes).split("train")), "read", noting)
    out = ulda.adapt(source, scenes, simulation=stylised, out=tmp_path / "out", **tiny)
    assert read == {"prompt-0", "prompt-1"}
    assert ulda.load(out, head="night").config.method == "clipstyler"

    save(out / "stylised/prompt-1/00000.png", photo(64, 64))
    assert "has changed" in refusal(
        ulda.adapt, source, scenes, simulation=out, out=tmp_path / "b", **tiny
    )

    plain = {"method": "finetune", "out": out, "overwrite": True, **tiny}
    left = (ulda.adapt(source, scenes, **plain) / "stylised").rglob("*")
    assert [path.name for path in left] == ["prompt-1", "00000.png"]  # the edited one
    own = save(out / "stylised/mine.png", photo())
    ulda.adapt(source, scenes, **plain)
    assert own.exists()
