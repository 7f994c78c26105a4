import pickle
import subprocess
import sys
from collections import namedtuple

import albumentations as A
import numpy as np
import pytest
import torch
from helpers import refusal
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import tv_tensors
from torchvision.transforms import v2

import ulda
from ulda.data.synthetic import CLASSES, draw_scene
from ulda.transforms import RandomCondition
from ulda.transforms.class_roles import find_class_roles

PIL_IMAGE, PIL_MASK = draw_scene(0, (128, 96))
ARRAY, MASK = np.array(PIL_IMAGE), np.array(PIL_MASK)
TENSOR = torch.tensor(ARRAY).permute(2, 0, 1)
CORNERS = [[30.0, 50.0, 80.0, 85.0]]
NIGHT = RandomCondition("night", severity=1, p=1, classes=CLASSES)


def call_seeded(transform, *inputs, seed=0):
    torch.manual_seed(seed)
    return transform(*inputs)


def build_boxes(corners=CORNERS, box_format="XYXY"):
    return tv_tensors.BoundingBoxes(corners, format=box_format, canvas_size=(96, 128))


@pytest.mark.parametrize(
    "image",
    [PIL_IMAGE, ARRAY, ARRAY / 255, ARRAY[None], TENSOR[None] / 255, tv_tensors.Image(TENSOR)],
    ids=["PIL", "array", "float array", "array batch", "float batch", "tv_tensor"],
)
def test_every_form_of_an_image_gives_the_same_pixels(image):
    result = call_seeded(NIGHT, image)
    assert type(result) is type(image) and np.shape(result) == np.shape(image)
    pixels = np.asarray(result).squeeze()
    assert pixels.dtype == np.asarray(image).dtype
    pixels = pixels.transpose(1, 2, 0) if torch.is_tensor(image) else pixels
    expected = call_seeded(NIGHT, TENSOR).permute(1, 2, 0).numpy()
    assert abs(pixels * (1.0 if pixels.dtype == np.uint8 else 255) - expected).max() <= 1
    assert expected.mean() < 0.8 * ARRAY.mean()


@pytest.mark.parametrize(
    "image",
    [
        PIL_IMAGE.convert("L"),
        ARRAY[..., 0],
        ARRAY[..., :1],
        ARRAY[..., 0].astype(np.uint16) * 257,
        TENSOR[:1],
        (TENSOR[None, :1] / 255).half(),
    ],
)
def test_a_grey_image_stays_grey(image):
    result, pixels = np.asarray(call_seeded(NIGHT, image)), np.asarray(image)
    assert (result.shape, result.dtype) == (pixels.shape, pixels.dtype)
    assert result.mean() < 0.8 * pixels.mean()


def test_alpha_and_the_input_are_left_alone():
    rgba = np.dstack([ARRAY, MASK])
    original = rgba.copy()
    assert np.array_equal(np.array(NIGHT(Image.fromarray(rgba)))[..., 3], MASK)
    assert not np.array_equal(NIGHT(rgba), rgba) and np.array_equal(rgba, original)


def test_a_mask_is_read_in_every_position_and_returned_untouched():
    mask, boxes = tv_tensors.Mask(MASK), build_boxes()
    expected, returned = call_seeded(NIGHT, TENSOR, mask)
    assert returned is mask and not torch.equal(expected, call_seeded(NIGHT, TENSOR))
    sample = {"id": 7, "depth": torch.ones(96, 128), "boxes": boxes, "masks": MASK, "image": TENSOR}
    result = call_seeded(NIGHT, sample)
    assert all(result[key] is sample[key] for key in sample if key != "image")
    assert sample["image"] is TENSOR
    pair = call_seeded(NIGHT, namedtuple("Pair", "image mask")(TENSOR, PIL_MASK))
    for image in (result["image"], pair.image, call_seeded(NIGHT, mask, TENSOR)[1]):
        assert torch.equal(image, expected)


def test_without_classes_a_mask_is_passed_through():
    transform = RandomCondition(["night", "fog"], p=1)
    assert torch.equal(call_seeded(transform, TENSOR, MASK)[0], call_seeded(transform, TENSOR))


def test_any_number_of_classes_can_be_named():
    names = [f"class {index}" for index in range(300)] + list(CLASSES)
    transform = RandomCondition("night", severity=1, p=1, classes=dict(enumerate(names)))
    result, _ = call_seeded(transform, TENSOR, MASK.astype(int) + 300)
    assert torch.equal(result, call_seeded(NIGHT, TENSOR, MASK)[0])


def test_the_boxes_of_vehicles_are_lit():
    transform = RandomCondition("night", severity=1, p=1, classes=["person", "car"])
    plain, (lit, _) = call_seeded(transform, TENSOR), call_seeded(transform, TENSOR, build_boxes())
    assert (lit.int() - plain)[:, 50:85, 30:80].max() > 40
    instances = tv_tensors.Mask(torch.ones(1, 96, 128, dtype=torch.uint8))
    for target, expected in [
        (torch.tensor(CORNERS), lit),
        (CORNERS, lit),
        (build_boxes([[30, 50, 50, 35]], "XYWH"), lit),
        ({"boxes": build_boxes(), "labels": torch.tensor([1]), "masks": instances}, lit),
        ({"boxes": CORNERS, "masks": np.full((2, 96, 128), 255)}, lit),
        ({"boxes": CORNERS, "masks": torch.ones(3, 96, 128, dtype=torch.bool)}, lit),
        ({"bboxes": CORNERS, "labels": ["Truck"]}, lit),
        ({"boxes": build_boxes(), "labels": torch.tensor([0])}, plain),
        (build_boxes([[30, 40, 40, 85]]), plain),
        (torch.zeros(0, 4), plain),
        (3, plain),
    ]:
        result, returned = call_seeded(transform, TENSOR, target)
        assert returned is target and torch.equal(result, expected), target


def test_each_image_of_a_batch_gets_its_own_condition_with_probability_p():
    images, masks = TENSOR[:, ::4, ::4].expand(40, -1, -1, -1), torch.tensor(MASK[::4, ::4])
    transform = RandomCondition(["night", "fog"], severity=(0.3, 1), p=0.5, classes=CLASSES)
    result, _ = call_seeded(transform, images, masks.expand(40, -1, -1))
    changed = result[(result != images).flatten(1).any(1)]
    assert 10 <= len(changed) <= 30 and len(changed.unique(dim=0)) == len(changed)


def test_a_batch_takes_the_boxes_of_each_image():
    images, empty = TENSOR.expand(2, -1, -1, -1), torch.zeros(0, 4)
    transform = RandomCondition("night", severity=1, p=1)
    result, _ = call_seeded(transform, images, [{"boxes": empty}, {"boxes": build_boxes()}])
    plain = call_seeded(transform, images)
    assert torch.equal(result[0], plain[0]) and not torch.equal(result[1], plain[1])
    assert "1 set(s) of boxes for 2 images" in refusal(transform, images, build_boxes())


def test_the_frames_of_a_video_share_a_condition():
    video = NIGHT(tv_tensors.Video(TENSOR.expand(2, -1, -1, -1)))
    assert type(video) is tv_tensors.Video and torch.equal(video[0], video[1])


def test_severity_runs_from_the_clean_image():
    transforms = [RandomCondition("fog", severity=level, p=1) for level in (0, 0.3, 1)]
    changes = [(call_seeded(t, TENSOR).float() - TENSOR).abs().mean() for t in transforms]
    assert 0 == changes[0] < changes[1] < changes[2]


class TransformedImages:
    def __init__(self, transform, is_albumentations=False):
        self.transform, self.is_albumentations = transform, is_albumentations

    def __len__(self):
        return 4

    def __getitem__(self, index):
        if self.is_albumentations:
            return self.transform(image=ARRAY)["image"]
        return self.transform(tv_tensors.Image(TENSOR), tv_tensors.Mask(MASK))[0]


def load_epoch(dataset):
    torch.manual_seed(0)
    return torch.cat(list(DataLoader(dataset, num_workers=2, multiprocessing_context="fork")))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_differ_and_follow_the_seed():
    assert isinstance(NIGHT, v2.Transform)
    pipeline = pickle.loads(pickle.dumps(v2.Compose([NIGHT, v2.CenterCrop(64)])))
    images = load_epoch(TransformedImages(pipeline))
    assert len(images.unique(dim=0)) == 4
    assert torch.equal(images, load_epoch(TransformedImages(pipeline)))
    unseeded = pickle.loads(pickle.dumps(A.Compose([NIGHT.to_albumentations()])))
    assert len(load_epoch(TransformedImages(unseeded, True)).unique(dim=0)) == 4


@pytest.mark.filterwarnings("error")
def test_albumentations_decides_the_seed_and_passes_masks_and_boxes():
    def run(seed=0, **targets):
        box_options = A.BboxParams("pascal_voc", ["names"]) if "bboxes" in targets else None
        return A.Compose([NIGHT.to_albumentations()], box_options, seed=seed)(
            image=ARRAY, **targets
        )

    state, plain = torch.get_rng_state(), run()["image"]
    assert torch.equal(state, torch.get_rng_state())
    assert np.array_equal(plain, run()["image"]) and not np.array_equal(plain, run(1)["image"])
    masked = run(mask=MASK)
    assert np.array_equal(masked["mask"], MASK) and not np.array_equal(masked["image"], plain)
    for name, is_lit in [("car", True), ("dog", False), (CLASSES.index("car"), True)]:
        result = run(bboxes=CORNERS, names=[name])
        assert np.allclose(result["bboxes"], CORNERS) and result["names"] == [name]
        assert np.array_equal(result["image"], plain) != is_lit
    never = A.Compose([RandomCondition("fog", p=0).to_albumentations()])
    assert np.array_equal(never(image=ARRAY)["image"], ARRAY)


def test_it_takes_a_file_and_a_simulation_directory(tmp_path):
    (tmp_path / "dim.yaml").write_text("parameters: {exposure: [-0.9, -0.8]}")
    transform = RandomCondition([tmp_path / "dim.yaml", "fog"], p=1, prompt="dim", classes=CLASSES)
    transform.save(tmp_path / "saved")
    options = {"p": 1, "prompt": "dim", "classes": CLASSES}
    expected, _ = call_seeded(transform, TENSOR, MASK)
    for load in (RandomCondition, ulda.load_transform):
        loaded = load(tmp_path / "saved", **options)
        assert type(loaded) is RandomCondition
        assert torch.equal(call_seeded(loaded, TENSOR, MASK)[0], expected)
    assert "Pass it alone" in refusal(RandomCondition, [tmp_path / "saved", "fog"])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"conditions": ["nite"]}, "night, dusk"),
        ({"conditions": []}, "conditions is []"),
        ({"conditions": 3}, "conditions is 3"),
        ({"severity": 2}, "severity is 2"),
        ({"severity": (0.8, 0.2)}, "(min, max)"),
        ({"severity": "high"}, "severity is 'high'"),
        ({"p": 70}, "p is 70"),
        ({"classes": "sky"}, "'classes'"),
        ({"classes": 19}, "'classes'"),
        ({"prompt": "snow"}, "Unknown prompt"),
    ],
)
def test_bad_options_are_refused(options, expected):
    assert expected in refusal(RandomCondition, **{"conditions": "fog"} | options)


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (["frame.png"], "no image"),
        ([torch.tensor(ARRAY)], "(3, H, W)"),
        ([TENSOR.numpy()], "(H, W, 3)"),
        ([TENSOR.long()], "torch.int64"),
        ([TENSOR[:, :0]], "shape (3, 0, 128)"),
        ([TENSOR.float()], "before normalising"),
        ([TENSOR * float("nan")], "nan"),
        ([TENSOR, MASK[:50]], "shape (50, 128)"),
        ([TENSOR, ARRAY], "one class index"),
        ([TENSOR, MASK + 20], "there are 8 classes"),
        ([TENSOR, torch.tensor([[30, 50, 10, 10]])], "left, top, right"),
        ([TENSOR[:, :50], build_boxes()], "canvas_size"),
        ([TENSOR, {"boxes": CORNERS, "labels": [9]}], "label 9"),
        ([TENSOR, {"boxes": CORNERS, "labels": [1, 2]}], "2 labels for 1 boxes"),
    ],
)
def test_bad_inputs_are_refused_even_when_nothing_would_change(inputs, expected):
    assert expected in refusal(RandomCondition("fog", p=0, classes=CLASSES), *inputs)


def test_roles_follow_from_the_class_names_of_public_data_sets():
    expected = {
        "sky": "Sky",
        "road": "road|LaneMkgsDriv|drivable_area|marking--crosswalk|Free Space",
        "ground": "Pavement|terrain|car park|construction--flat--sidewalk",
        "foliage": "Tree|VegetationMisc|bushes",
        "vehicles": "Car|SUVPickupTruck|object--vehicle--bus|fire truck",
        "signs": "SignSymbol|TrafficLight|road sign",
        None: "ego vehicle|non-drivable|street light|Column_Pole|cell|carpet|bus stop|7",
    }
    for role, names in expected.items():
        for name in names.split("|"):
            found = {key for key, members in find_class_roles({name: name}).items() if members}
            assert found == {role, "ground" if role == "road" else None} - {None}, name
    assert find_class_roles({"Himmel": "the sky"})["sky"] == ("Himmel",)


def test_using_it_imports_neither_clip_nor_timm():
    script = (
        "import sys, torch; from ulda.transforms import RandomCondition\n"
        "RandomCondition(p=1)(torch.rand(3, 8, 8))\n"
        "found = {'open_clip', 'timm', 'albumentations', 'ulda.simulation.clip'} & {*sys.modules}\n"
        "assert not found, found"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
