"""The conditions that a command is asked to simulate, validated before any slow work."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ulda.errors import UldaError, listed
from ulda.io.files import PathLike, as_path, find_files, is_file, several
from ulda.io.images import IMAGE_EXTENSIONS, pixel_digest, read_image
from ulda.models.stored import Prompt
from ulda.simulation.clip import check_lengths
from ulda.simulation.prompts import Prompts, parse_prompts
from ulda.transforms.condition_files import BUILTIN_CONDITIONS, Condition, load_condition

Conditions = PathLike | Iterable[PathLike] | Mapping[str, PathLike]
"""Built-in names or YAML files. `NAME=CONDITION`, or a mapping's key, renames one."""
Sentences = str | Iterable[str]
Examples = PathLike | Iterable[PathLike]

EXAMPLE_PROMPT = Prompt(name="examples", text="like the example photographs")
"""The prompt of a fit that has example photographs and no sentence."""
MAX_EXAMPLE_COUNT = 256


@dataclass(frozen=True)
class ConditionRequest:
    """The values of `--prompt`, `--condition`, `--avoid` and `--example`."""

    sentences: tuple[Prompt, ...] = ()
    """The prompts that need a fit."""
    conditions: Mapping[Prompt, Condition] = field(default_factory=dict)
    """The prompts that are sampled from parameter ranges. The text is the condition's own name."""
    condition_files: tuple[Path, ...] = ()
    avoid: tuple[str, ...] = ()
    examples: Mapping[Path, str] = field(default_factory=dict)
    """The pixel digest of each example photograph."""

    @classmethod
    def parse(
        cls,
        prompts: Prompts = (),
        conditions: Conditions = (),
        avoid: Sentences = (),
        examples: Examples = (),
    ) -> Self:
        """Reads the condition files and the photographs. The result may be empty."""
        sentences, (loaded, files) = parse_prompts(prompts), _load_conditions(conditions)
        digests = {path: pixel_digest(read_image(path)) for path in _find_examples(examples)}
        if digests and not sentences:
            sentences = (EXAMPLE_PROMPT,)
        raw_avoid = [avoid] if isinstance(avoid, str) else avoid
        avoided = tuple(dict.fromkeys(" ".join(text.split()) for text in raw_avoid))
        if "" in avoided:
            raise UldaError('--avoid is empty. Give a sentence, as in --avoid "street lamps".')
        if avoided and not sentences:
            raise UldaError(
                f"--avoid '{avoided[0]}' steers the fit of a sentence, and none was given. "
                "Add --prompt TEXT, or leave out --avoid."
            )
        names = [prompt.name for prompt in (*loaded, *sentences)]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise UldaError(
                f"Two conditions or prompts are named '{duplicates[0]}'. "
                "Give each its own name, as NAME=TEXT or NAME=CONDITION."
            )
        check_lengths([*(prompt.text for prompt in sentences), *avoided])
        return cls(sentences, loaded, files, avoided, digests)

    @classmethod
    def from_builtin_conditions(cls) -> Self:
        return cls.parse(conditions=list(BUILTIN_CONDITIONS))

    def __bool__(self) -> bool:
        return bool(self.prompts)

    @property
    def prompts(self) -> tuple[Prompt, ...]:
        """The rows of the simulation, in order."""
        return (*self.conditions, *self.sentences)

    @property
    def input_files(self) -> tuple[Path, ...]:
        return (*self.condition_files, *self.examples)

    @property
    def seen_images(self) -> tuple[str, ...]:
        """For `ModelConfig.seen_images`. The result is zero-shot only if this is empty."""
        return tuple(dict.fromkeys(self.examples.values()))

    def to_record(self) -> dict[str, Any]:
        """The entries of a run's record. Options that were not given have none."""
        optional = {
            "conditions": {p.name: _hash_condition(c) for p, c in self.conditions.items()},
            "avoid": list(self.avoid),
            "example_digests": list(self.seen_images),
        }
        record = {"prompts": [prompt.model_dump() for prompt in self.prompts]}
        return record | {key: value for key, value in optional.items() if value}

    def require_nonempty(self) -> Self:
        if not self:
            raise UldaError(
                'No prompt was given. Describe each condition, as in --prompt "driving at night", '
                f"or name it with --condition: {listed(BUILTIN_CONDITIONS)}."
            )
        return self

    def require_no_steering(self, reason: str) -> Self:
        """`reason` says why `--avoid` and `--example` would have no effect."""
        if self.avoid or self.examples:
            option = "--avoid" if self.avoid else "--example"
            raise UldaError(f"{reason}, so {option} would have no effect. Leave it out.")
        return self

    def require_no_fit(self, simulation: object) -> None:
        """For a stored simulation, among whose prompts the request can only pick."""
        self.require_no_steering(f"{simulation} is fitted already")
        if self.condition_files:
            raise UldaError(
                f"{simulation} is fitted already, so the ranges in {self.condition_files[0]} would "
                "have no effect. Pick a stored condition with --prompt NAME, or leave it out."
            )

    def describe_conditions(self) -> Self:
        """The same rows as sentences: each condition is replaced by its description."""
        described = (Prompt(name=p.name, text=c.description) for p, c in self.conditions.items())
        return type(self)((*described, *self.sentences))

    def convert_to_sentences(self, method_name: str) -> Self:
        """For a method that has no renderer: each built-in condition becomes its sentence."""
        reason = f"The method {method_name} does not use the renderer"
        self.require_no_steering(reason)
        if self.condition_files:
            raise UldaError(
                f"{reason}, so it cannot use the parameter ranges in {self.condition_files[0]}. "
                "Describe the condition with --prompt, or use --method ulda-plus."
            )
        return self.describe_conditions()


def _load_conditions(conditions: Conditions) -> tuple[dict[Prompt, Condition], tuple[Path, ...]]:
    pairs = conditions.items() if isinstance(conditions, Mapping) else several(conditions)
    loaded, files = {}, []
    for pair in dict.fromkeys(pairs):
        name, source = pair if isinstance(pair, tuple) else _split_name(pair)
        condition = load_condition(source)
        prompt = Prompt(name=name or condition.name, text=condition.name)
        if prompt in loaded:
            raise UldaError(
                f"Two conditions are named '{prompt.name}'. Rename one, as in NAME={source}."
            )
        loaded[prompt] = condition
        if source not in BUILTIN_CONDITIONS:
            files.append(as_path(source))
    return loaded, tuple(files)


def _split_name(value: PathLike) -> tuple[str | None, PathLike]:
    match = isinstance(value, str) and re.fullmatch(r"([\w-]+)=(.+)", value)
    return (match[1], match[2]) if match and not is_file(as_path(value)) else (None, value)


def _find_examples(examples: Examples) -> list[Path]:
    paths: list[Path] = []
    for path in map(as_path, several(examples)):
        if not path.exists():
            raise UldaError(f"--example {path} does not exist. Give a photograph or a directory.")
        matches = find_files(path, IMAGE_EXTENSIONS) if path.is_dir() else [path]
        if not matches:
            raise UldaError(f"--example {path} holds no image. Check the path.")
        paths += matches
    if len(paths := list(dict.fromkeys(paths))) > MAX_EXAMPLE_COUNT:
        raise UldaError(
            f"--example names {len(paths)} photographs, and the limit is {MAX_EXAMPLE_COUNT}. "
            "Pass fewer, or train on them with --unlabelled."
        )
    return paths


def _hash_condition(condition: Condition) -> str:
    """Of its ranges, so that comments and formatting in its file do not count."""
    return hashlib.sha256(repr(sorted(condition.ranges.items())).encode()).hexdigest()
