"""The dataset YAML file. Known layouts produce the same description."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from ulda.data.classes import MAX_CLASSES, Class, Color, default_color, normalised
from ulda.errors import UldaError, explained
from ulda.io.depth import BIT_DEPTHS
from ulda.io.files import as_path

Value = int | tuple[int, int, int] | str
"""What a mask holds: a number, a colour, or the label of a drawn shape."""


def _value(raw: Any) -> Value:
    if isinstance(raw, list | tuple):
        if len(raw) != 3 or not all(label_value(str(part)) in range(256) for part in raw):
            raise ValueError(f"{raw!r:.80} is not a colour; write three numbers from 0 to 255")
        return int(raw[0]), int(raw[1]), int(raw[2])
    if isinstance(raw, dict):
        raise ValueError(f"{raw!r:.80} is not a value; write a number, a colour or a label")
    return label_value(str(raw))


def label_value(label: str) -> int | str:
    label = normalised(label.strip())
    return int(label) if label.isdecimal() and len(label) < 20 else label


def _name(raw: str) -> str:
    if not raw.split():
        raise ValueError("it is empty; give the class a name")
    return normalised(" ".join(raw.split()))


def _location(path: str) -> str:
    if "\0" in path:
        raise ValueError(f"{path!r} is not a path; write it with /, or in 'single quotes'")
    return path.replace("\\", "/")


def _as_list(raw: Any) -> Any:
    return raw if isinstance(raw, list) else [] if raw in ("", None) else [raw]


Values = Annotated[list[Annotated[Value, BeforeValidator(_value)]], BeforeValidator(_as_list)]
Patterns = Annotated[list[str], BeforeValidator(_as_list)]
Location = Annotated[str, AfterValidator(_location)]
Mismatch = Literal["no-mask", "no-image", "transposed"]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True)


class ClassEntry(_Strict):
    name: Annotated[str, AfterValidator(_name)]
    values: Values
    text: str = ""
    color: Color | None = None


class _Reading(_Strict):
    """What the files cannot say of themselves. It is given for the data set or for one part."""

    bit_depth: int | None = Field(None, ge=BIT_DEPTHS[0], le=BIT_DEPTHS[-1])
    mask_orientation: Literal["upright", "stored"] | None = None


class Part(_Reading):
    """One folder of images and its labels. A split has one part or a list of them."""

    images: Location = Field(min_length=1)
    masks: Location = ""
    mask_format: Literal["image", "labelme", "sand-fire", "coco", "yolo"] = "image"
    image_suffix: str = ""
    mask_suffix: str = ""
    include: Patterns = []
    exclude: Patterns = []
    list_file: Location = ""
    names: Patterns = []
    leave_out: Annotated[list[Mismatch], BeforeValidator(_as_list)] = []
    resize_masks: bool = False


Parts = Annotated[list[Part], Field(min_length=1), BeforeValidator(_as_list)]


class Description(_Reading):
    classes: list[ClassEntry]
    ignore: Values = []
    ignore_unlisted: bool | list[str] = False
    """In all label files, or in those whose names match one of these patterns."""
    rendered: bool = False
    """Whether `ulda render` drew the frames, so that scores on them are marked synthetic."""
    splits: dict[str, Parts] = Field(min_length=1)

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        if not 2 <= len(self.classes) <= MAX_CLASSES:
            raise ValueError(f"it lists {len(self.classes)} classes; list 2 to {MAX_CLASSES}")
        names = [entry.name for entry in self.classes]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two classes are named '{repeated[0]}'; list their values under one")
        owners: dict[Value, str] = dict.fromkeys(self.ignore, "ignore")
        for entry in self.classes:
            for value in entry.values:
                if owners.setdefault(value, entry.name) != entry.name:
                    both = f"'{owners[value]}' and '{entry.name}'"
                    raise ValueError(f"the value {value} is under both {both}; keep one")
        return self

    @classmethod
    def parse(cls, content: dict[str, Any], origin: str) -> "Description":
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise UldaError(f"{origin} is not a valid data set: {explained(error)}.") from error

    def parts(self, split: str) -> list[Part]:
        """A split's parts, each with the data set's keys for those that it leaves out."""
        return [
            part.model_copy(
                update={
                    key: getattr(part, key) or getattr(self, key) for key in _Reading.model_fields
                }
            )
            for part in self.splits[split]
        ]

    def class_list(self) -> tuple[Class, ...]:
        classes = []
        for index, entry in enumerate(self.classes):
            colors = (value for value in entry.values if isinstance(value, tuple))
            color = entry.color or next(colors, default_color(index))
            text = entry.text or entry.name.replace("_", " ")
            classes.append(Class(name=entry.name, text=text, color=color))
        return tuple(classes)

    def to_yaml(self, root: Path) -> str:
        """The description as a file that works from any folder."""
        content = self.model_dump(mode="json", exclude_defaults=True)
        for parts in content["splits"].values():
            for part in parts:
                for key in part.keys() & {"images", "masks", "list_file"}:
                    part[key] = (root / as_path(part[key])).resolve().as_posix()
        return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, default_flow_style=None)
