"""The study file, and the rows of the table that it describes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from ulda.api.overrides import checked_changes
from ulda.config import defaults
from ulda.config.settings import Count, Scales, Strict, as_list, flattened
from ulda.data.dataset import split_layout
from ulda.errors import UldaError, explained, listed
from ulda.io.files import as_path, read_yaml
from ulda.methods.base import Method
from ulda.methods.registry import UNADAPTED, find_method
from ulda.models.hub import is_hub_id
from ulda.simulation.request import ConditionRequest
from ulda.transforms.condition_files import BUILTIN_CONDITIONS

MAX_INCLUDE_DEPTH = 16
MEAN = "mean"
"""The name of the table's last column."""
MOST_RUNS = 10_000

Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
Seeds = Annotated[tuple[int, ...], BeforeValidator(as_list), Field(min_length=1)]


def _wrap_text(raw_value: Any) -> Any:
    """Unlike a list of names, a sentence or a path may contain commas."""
    return [raw_value] if isinstance(raw_value, str) else raw_value


class SourceEntry(Strict):
    data: str
    model: str | None = None
    """A trained model to use, in place of training one."""
    backbone: str | None = None
    style_noise: bool = False
    settings: dict[str, Any] = Field(default_factory=dict)
    targets: Names | None = None
    prompts: Names | None = None


class TargetEntry(Strict):
    data: str
    split: str | None = None
    frames: Count | None = None
    in_mean: bool = True
    images: str | None = None
    """A glob that the frames' paths, relative to the data set's directory, must match."""
    classes: Names = ()
    """The classes whose IoU is averaged, if not all."""


class MethodEntry(Strict):
    method: str
    settings: dict[str, Any] = Field(default_factory=dict)
    seeds: Seeds | None = None
    prompts: Names | None = None
    avoid: Annotated[tuple[str, ...], BeforeValidator(_wrap_text)] = ()
    examples: Annotated[tuple[str, ...], BeforeValidator(_wrap_text)] = ()
    """Photographs or directories, relative to the study file."""
    shots: Count = 1
    """For a one-shot method, how many images of each target to try, each in runs of its own."""


class Figures(Strict):
    predictions: Names = ()
    map: str | None = None


class Study(Strict):
    title: str = "Study"
    note: str = ""
    recipe: str = defaults.RECIPE
    backbone: str = defaults.BACKBONE
    settings: dict[str, Any] = Field(default_factory=dict)
    seeds: Seeds = (0,)
    seeded_from: Literal["train", "simulate", "adapt"] = "simulate"
    """The first stage that each seed runs anew. Earlier ones are shared."""
    scales: Scales | None = None
    """To score at, in place of each model's own."""
    data: dict[str, str]
    data_help: dict[str, str] = Field(default_factory=dict)
    """How to obtain each data set, for the message that it is missing."""
    sources: dict[str, SourceEntry] = Field(min_length=1)
    targets: dict[str, TargetEntry] = Field(min_length=1)
    prompts: dict[str, dict[str, str] | list[str]] = Field(default_factory=dict)
    conditions: dict[str, dict[str, str] | list[str]] = Field(default_factory=dict)
    """Further sets, of built-in names or files. One named as a set of `prompts` joins it."""
    methods: dict[str, MethodEntry] = Field(min_length=1)
    published: dict[str, dict[str, float]] = Field(default_factory=dict)
    figures: Figures = Figures()

    @property
    def set_names(self) -> tuple[str, ...]:
        return tuple(self.prompts | self.conditions)


@dataclass(frozen=True)
class Row:
    label: str
    source: str
    entry: MethodEntry
    method: Method | None
    prompts: dict[str, str] | list[str]
    conditions: dict[str, str] | list[str]
    targets: tuple[str, ...]
    seeds: tuple[int, ...]

    @property
    def condition_options(self) -> dict[str, Any]:
        """The arguments of `simulate` that say what to simulate."""
        steering = {"avoid": self.entry.avoid, "examples": self.entry.examples}
        return {"prompts": self.prompts, "conditions": self.conditions, **steering}

    @cached_property
    def request(self) -> ConditionRequest:
        return ConditionRequest.parse(**self.condition_options)


def _located(data: str, folder: Path) -> str:
    """DATA with its path taken from `folder`."""
    layout, path = split_layout(data)
    return f"{layout}:" * bool(layout) + str(folder / as_path(path))


def _locate_condition_files(content: dict[str, Any], directory: Path) -> None:
    """Make the paths of condition files and example photographs relative to `directory`."""

    def locate(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: locate(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(locate, value))
        is_builtin = value.rpartition("=")[2] in BUILTIN_CONDITIONS
        return value if is_builtin else str(directory / as_path(value))

    if "conditions" in content:
        content["conditions"] = locate(content["conditions"])
    methods = content.get("methods")
    for entry in methods.values() if isinstance(methods, dict) else ():
        if isinstance(entry, dict) and isinstance(paths := _wrap_text(entry.get("examples")), list):
            entry["examples"] = [str(directory / as_path(str(path))) for path in paths]


def _content(path: Path, above: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A file's keys, over those of the file that it includes."""
    if path.resolve() in above:
        raise UldaError(f"{path} includes itself. Remove that 'include'.")
    if len(above) == MAX_INCLUDE_DEPTH:
        raise UldaError(
            f"{above[0]} starts a chain of 'include's over the limit of {MAX_INCLUDE_DEPTH} files. "
            "Merge some of them."
        )
    content = read_yaml(path)
    if isinstance(data := content.get("data"), dict):
        content["data"] = {name: _located(str(one), path.parent) for name, one in data.items()}
    sources = content.get("sources")
    for source in sources.values() if isinstance(sources, dict) else ():
        if isinstance(source, dict) and "model" in source:
            local = path.parent / as_path(str(source["model"]))
            source["model"] = (
                source["model"] if is_hub_id(source["model"]) and not local.exists() else str(local)
            )
    _locate_condition_files(content, path.parent)
    if "include" not in content:
        return content
    included = path.parent / as_path(str(content.pop("include")))
    return _content(included, (*above, path.resolve())) | content


def read_study(path: Path, data: Mapping[str, Any] | Iterable[str] = ()) -> Study:
    """`data` moves the named data sets, as a mapping or as NAME=DATA strings."""
    try:
        study = Study.model_validate(_content(path))
    except ValidationError as error:
        raise UldaError(f"In {path}: {explained(error)}.") from error
    items = [data] if isinstance(data, str) else data
    pairs = data.items() if isinstance(data, Mapping) else (i.partition("=")[::2] for i in items)
    for name, given in pairs:
        if name not in study.data or not given:
            raise UldaError(
                f"--data {name} is not NAME=FOLDER for the data of {path}: {listed(study.data)}."
            )
        layout = split_layout(study.data[name])[0]
        keeps_layout = (
            layout and as_path(given).is_dir() and not (as_path(given) / "dataset.yaml").exists()
        )
        study.data[name] = f"{layout}:{given}" if keeps_layout else str(given)
    return study


def _rows(study: Study) -> Iterator[Row]:
    for source_name, source in study.sources.items():
        for name, entry in study.methods.items():
            method = None if entry.method == UNADAPTED else find_method(entry.method)
            sets = [""]
            if method and method.simulates:
                allowed = source.prompts or study.set_names
                sets = [one for one in entry.prompts or allowed if one in allowed]
                if not study.set_names:
                    raise UldaError(
                        f"The method '{name}' needs a set under 'prompts' or 'conditions'. Add one."
                    )
            for prompts in sets:
                parts = [source_name * (len(study.sources) > 1), name, prompts * (len(sets) > 1)]
                seeds = tuple(dict.fromkeys(entry.seeds or study.seeds))
                yield Row(
                    " / ".join(filter(None, parts)),
                    source_name,
                    entry,
                    method,
                    study.prompts.get(prompts, {}),
                    study.conditions.get(prompts, {}),
                    source.targets or tuple(study.targets),
                    seeds if method or study.seeded_from == "train" else seeds[:1],
                )


def find_rows(study: Study, path: Path) -> list[Row]:
    """The table's rows, once every name in the study is known to mean something."""

    def require(names: Iterable[str] | None, known: Iterable[str], kind: str) -> None:
        if strangers := [name for name in names or () if name not in known]:
            raise UldaError(
                f"{path} names the {kind} '{strangers[0]}', which it does not have. "
                f"Choose from: {listed(map(repr, known), 30) or 'none'}."
            )

    require((e.data for e in study.sources.values()), study.data, "data")
    require((e.data for e in study.targets.values()), study.data, "data")
    rows = list(_rows(study))  # first, since a method may add settings
    entries: list[SourceEntry | MethodEntry] = [*study.sources.values(), *study.methods.values()]
    for entry in entries:
        require(entry.prompts, study.set_names, "prompt set")
        checked_changes(entry.settings, str(path))
    for name, method in study.methods.items():
        if of_source := [key for key in flattened(method.settings) if key.startswith("train.")]:
            raise UldaError(
                f"In {path}, the method '{name}' sets {of_source[0]}, but methods share their "
                "source model. Set it under 'sources'."
            )
    for source in study.sources.values():
        require(source.targets, study.targets, "target")
    labels = [row.label for row in rows]
    require([*study.published, *study.figures.predictions], labels, "row")
    require(filter(None, [study.figures.map]), labels, "row")
    for values in study.published.values():
        require(values, [*study.targets, MEAN], "target")
    if (runs := sum(len(row.seeds) * row.entry.shots for row in rows)) > MOST_RUNS:
        raise UldaError(f"{path} asks for {runs} runs, over the limit of {MOST_RUNS}. Split it.")
    return rows


def select_rows(rows: list[Row], patterns: Sequence[str]) -> list[Row]:
    """Keep the rows whose label, a part of it, or method matches a glob, ignoring case."""

    def matches(row: Row, pattern: str) -> bool:
        names = (row.label, *row.label.split(" / "), row.entry.method)
        return any(n == pattern or fnmatchcase(n.casefold(), pattern.casefold()) for n in names)

    for pattern in patterns:
        if not any(matches(row, pattern) for row in rows):
            raise UldaError(
                f"--only {pattern!r} matches no row. Use * for any text, or choose from: "
                f"{listed((repr(row.label) for row in rows), 30)}."
            )
    return [row for row in rows if not patterns or any(matches(row, p) for p in patterns)]
