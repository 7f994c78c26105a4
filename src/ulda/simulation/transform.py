"""`RandomCondition`: the renderer as an augmentation for any training loop."""

import os
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torchvision import tv_tensors
from torchvision.transforms import v2

from ulda.arguments import checked
from ulda.data.batch import Batch
from ulda.data.classes import IGNORE
from ulda.errors import UldaError, import_extra, listed, unknown
from ulda.io.files import PathLike, as_path, is_file, is_folder, several
from ulda.io.folders import write_folder
from ulda.models.hub import is_hub_id
from ulda.models.stored import Prompt
from ulda.runtime.devices import to_device
from ulda.simulation.stored import Simulation, SimulationConfig, refuse_model_folder
from ulda.transforms.class_roles import find_class_roles
from ulda.transforms.condition_files import BUILTIN_CONDITIONS, get_default_weights, load_condition
from ulda.transforms.conditions import Severity
from ulda.transforms.renderer.layout import ROLES
from ulda.transforms.renderer.parameters import PARAMETERS
from ulda.transforms.user_images import UserImage
from ulda.transforms.user_inputs import UserInputs, convert_boxes, convert_mask

_SAMPLE_COUNT = 1024
_MIN_VEHICLE_ASPECT = 0.7
"""Width over height. Of boxes with no known class, narrower ones are taken for people or poles."""
_VEHICLE_ROLES = ("vehicles",)


class RandomCondition(v2.Transform):
    """Renders an image under a random condition: night, fog, rain and so on.

    It takes a PIL image, an array or a tensor, alone or as a batch, with any masks, boxes and
    dictionaries. Only the images change. Random values follow `torch.manual_seed`.

    Args:
        conditions: Built-in names and YAML files, or one simulation or model directory.
        severity: A number or a (min, max) range, from 0 (no change) to 1. A number renders exactly
            that. A range, or None for the distribution of `ulda adapt`, also varies the camera.
        p: The probability that an image changes.
        classes: The name of each index in the masks and box labels, which tell where the sky, the
            road and the vehicles are. A simulation has its own. Without any, masks are not read.
        prompt: The name of the only condition to use.
        horizon: False for a camera that looks down or is indoors.
    """

    def __init__(
        self,
        conditions: PathLike | Iterable[PathLike] | Simulation = BUILTIN_CONDITIONS,
        *,
        severity: float | Sequence[float] | None = None,
        p: float = 0.7,
        classes: Iterable[str] | None = None,
        prompt: str | None = None,
        horizon: bool | None = None,
    ) -> None:
        super().__init__()
        if not (_is_number(p) and 0 <= p <= 1):
            raise UldaError(f"p is {p!r}. Give the probability that an image changes, from 0 to 1.")
        simulation = _open_simulation(conditions)
        simulation.require_scene("be a transform")
        self.simulation = simulation if horizon is None else simulation.with_config(horizon=horizon)
        self.conditions = [known.name for known in simulation.config.prompts]
        self.severity, self.p = _parse_severity(severity), float(p)
        if prompt is not None and prompt not in self.conditions:
            raise unknown("prompt", prompt, self.conditions)
        self._class_names = _parse_classes(classes, simulation.config)

        # The renderer gets one label for each set of roles, however many classes there are.
        roles = simulation.find_roles(self._class_names)
        class_roles = [tuple(r for r in ROLES if n in roles[r]) for n in self._class_names]
        role_sets = list(dict.fromkeys([_VEHICLE_ROLES, *class_roles]))
        self._label_table = torch.tensor([*map(role_sets.index, class_roles), IGNORE])
        self._has_vehicle_class = _VEHICLE_ROLES in class_roles
        self._missing_classes = [
            name for r in ("sky", "ground") for name in simulation.config.roles.get(r, ())
            if not any(r in role_set for role_set in role_sets)
        ]  # fmt: skip
        labels = {r: tuple(str(n) for n, s in enumerate(role_sets) if r in s) for r in ROLES}
        self.renderer = self.simulation.with_config(roles=labels).build_renderer(
            list(map(str, range(len(role_sets)))),
            prompt=None if prompt is None else self.conditions.index(prompt),
            severity=self.severity,
        )

    @checked
    def save(self, folder: PathLike, *, overwrite: bool = False) -> None:
        """Store its conditions as a simulation directory."""
        refuse_model_folder(as_path(folder), "folder")
        write_folder(as_path(folder), self.simulation.save, overwrite)

    def to_albumentations(self) -> Any:
        """The same transform for `albumentations.Compose`, whose seed it follows."""
        import_extra("albumentations", "albumentations")
        from ulda.simulation.albumentations_transform import AlbumentationsCondition

        return AlbumentationsCondition(self, p=self.p)

    def forward(self, *inputs: Any) -> Any:
        found = UserInputs.collect(inputs)
        images = [UserImage(image) for image in found.images]
        count = max(len(image.pixels) for image in images)
        rng_keys, is_changed = torch.randint(2**62, (count,)), torch.rand(count) < self.p
        replacements = {}
        for index, image in enumerate(images):
            annotations = found.select_annotations(index)
            rows = torch.arange(len(image.pixels))
            if isinstance(image.original, tv_tensors.Video):  # all frames share one condition
                rows //= image.original.shape[-4]
            changed = self.render_image(image, annotations, rng_keys[rows], is_changed[rows])
            replacements[id(image.original)] = changed
        return found.replace_images(inputs if len(inputs) > 1 else inputs[0], replacements)

    @torch.no_grad()
    def render_image(
        self, image: UserImage, annotations: UserInputs, rng_keys: Tensor, is_changed: Tensor
    ) -> Any:
        """`rng_keys` and `is_changed` are CPU tensors with one value for each image of a batch."""
        labels, device = self._build_labels(image, annotations), image.pixels.device
        if not is_changed.any() or self.severity in (0, (0, 0)):
            return image.original
        rows = slice(None) if is_changed.all() else to_device(is_changed.nonzero()[:, 0], device)
        if self.renderer.conditions.device != device:
            self.renderer.to(device)
        batch = Batch(image.to_rgb(rows), labels[rows], to_device(rng_keys[is_changed], device))
        return image.replace_rows(rows, self.renderer.transform_batch(batch).images)

    def _build_labels(self, image: UserImage, annotations: UserInputs) -> Tensor:
        """(N, H, W): the renderer's labels, from the mask and the boxes of vehicles."""
        count, _, height, width = image.pixels.shape
        shape, device, indices = (count, height, width), image.pixels.device, None
        if annotations.masks:
            indices = convert_mask(annotations.masks[0], shape, len(self._class_names))
        if indices is None or not self._class_names or annotations.has_one_instance(indices):
            labels = torch.full((), IGNORE, device=device).expand(shape)
        elif self._missing_classes:
            raise UldaError(
                f"For masks, the simulation needs the classes {listed(self._missing_classes)}. "
                "Add them to 'classes'."
            )
        else:
            labels = to_device(self._label_table, device)[to_device(indices, device)]
            if self._has_vehicle_class:
                return labels
        vehicles = self._find_vehicles(annotations, count, (height, width))
        if vehicles:
            labels = labels.clone()
        for row, boxes in enumerate(vehicles):
            for left, top, right, bottom in boxes.round().clamp(0, 2**30).long().tolist():
                labels[row, top:bottom, left:right] = 0
        return labels

    def _find_vehicles(
        self, annotations: UserInputs, count: int, size: tuple[int, int]
    ) -> list[Tensor]:
        """The boxes (K, 4) of each image's vehicles, or an empty list if there are no boxes."""
        groups = [convert_boxes(boxes, size).cpu() for boxes in annotations.boxes]
        groups = [boxes for group in groups for boxes in (group if group.ndim == 3 else [group])]
        if count == 1:
            groups = groups[:1]
        if groups and len(groups) != count:
            raise UldaError(
                f"There are {len(groups)} set(s) of boxes for {count} images. Pass a list with "
                "the boxes of each image."
            )
        box_labels = annotations.labels if len(annotations.labels) == len(groups) else None
        vehicles = []
        for index, boxes in enumerate(groups):
            is_vehicle = box_labels and self._classify_boxes(box_labels[index], len(boxes))
            if is_vehicle is None:
                width, height = (boxes[:, 2:] - boxes[:, :2]).T
                is_vehicle = width >= _MIN_VEHICLE_ASPECT * height
            vehicles.append(boxes[is_vehicle])
        return vehicles

    def _classify_boxes(self, box_labels: Any, box_count: int) -> Tensor | None:
        """Whether each box is a vehicle's. None if the labels' classes are unknown."""
        values = box_labels if isinstance(box_labels, list | tuple) else box_labels.tolist()
        if len(values) != box_count:
            raise UldaError(f"There are {len(values)} labels for {box_count} boxes. Pass one each.")
        if all(isinstance(value, str) for value in values):
            names = find_class_roles({value: value for value in values})["vehicles"]
            return torch.tensor([value in names for value in values], dtype=torch.bool)
        if not (class_count := len(self._class_names)):
            return None
        if invalid := [value for value in values if value not in range(class_count)]:
            raise UldaError(
                f"A box has the label {invalid[0]}, but there are {class_count} classes. In "
                "'classes', name every index from 0, with the background if it has one."
            )
        return self._label_table[list(map(int, values))] == 0


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _parse_severity(severity: Any) -> Severity:
    if severity is None:
        return None
    if _is_number(severity) and 0 <= severity <= 1:
        return float(severity)
    is_pair = isinstance(severity, Sequence) and len(severity) == 2
    if is_pair and all(map(_is_number, severity)) and 0 <= severity[0] <= severity[1] <= 1:
        return float(severity[0]), float(severity[1])
    raise UldaError(f"severity is {severity!r}. Give a number or a (min, max) range, from 0 to 1.")


def _parse_classes(classes: Any, config: SimulationConfig) -> list[str]:
    if classes is None:
        return [c.name for c in config.classes]
    if isinstance(classes, dict):  # as Ultralytics' `names` and Transformers' `id2label`
        is_indexed = all(isinstance(index, int) and 0 <= index < 2**16 for index in classes)
        count = max(classes, default=-1) + 1 if is_indexed else 0
        classes = [classes.get(index, "") for index in range(count)] if is_indexed else None
    names = list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise UldaError("'classes' must name each class index, as in classes=['sky', 'road'].")
    return names


def _open_simulation(conditions: Any) -> Simulation:
    if isinstance(conditions, Simulation):
        return conditions
    sources = several(conditions) if isinstance(conditions, Iterable | os.PathLike) else []
    if not sources or not all(isinstance(source, str | os.PathLike) for source in sources):
        raise UldaError(
            f"conditions is {conditions!r}. Give some of {listed(BUILTIN_CONDITIONS)}, YAML files "
            "of parameter ranges, or a simulation directory."
        )
    if stored := [source for source in sources if _is_stored(source)]:
        if len(sources) > 1:
            raise UldaError(
                f"The simulation {stored[0]} cannot be mixed with other conditions. Pass it alone, "
                "or store them together with 'ulda preview --condition ... --prompt ... --save'."
            )
        return Simulation.load(stored[0])
    loaded = list(map(load_condition, sources))
    parameters = torch.stack([c.sample_parameters(_SAMPLE_COUNT, 0) for c in loaded])
    prompts = tuple(Prompt(name=c.name, text=c.name) for c in loaded)
    return Simulation(
        SimulationConfig(
            method="ulda-plus",
            prompts=prompts,
            classes=(),
            shares=get_default_weights([c.name for c in loaded]),
        ),
        {f"scene.{name}": parameters[..., index] for index, name in enumerate(PARAMETERS)},
    )


def _is_stored(source: PathLike) -> bool:
    path = as_path(source)
    if source in BUILTIN_CONDITIONS or is_file(path) or path.suffix in (".yaml", ".yml"):
        return False
    return is_folder(path) or is_hub_id(source)
