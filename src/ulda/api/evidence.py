"""What `eval` and `stress` leave behind: a JSON file, a report, and a verdict for CI."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from ulda.api.inputs import Inputs
from ulda.api.paths import OutputFile, claim_paths
from ulda.config.settings import flattened
from ulda.errors import BelowThreshold, UldaError, listed
from ulda.evaluation.domains import Domain
from ulda.evaluation.provenance import data_records, model_record, versions
from ulda.evaluation.scoring import Score, Scored, comparisons
from ulda.inference.model import Model
from ulda.io.files import as_path
from ulda.io.ownership import write_signed
from ulda.io.writing import json_text
from ulda.reports.scores import scores_page
from ulda.runtime.devices import Runtime

_FLAGS = {
    "prompts": "prompt",
    "conditions": "condition",
    "examples": "example",
    "splits": "split",
    "settings": "set",
}
_COMMA_LISTS = ("scales", "severity")


def _values(key: str, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{k}={','.join(_values(k, v))}" for k, v in flattened(value).items()]
    many = isinstance(value, Iterable) and not isinstance(value, str)
    values = [*map(str, value)] if many else [str(value)]
    return [",".join(values)] if key in _COMMA_LISTS else values


def _words(arguments: Mapping[str, Any], positional: Sequence[str]) -> Iterator[str]:
    for key, value in arguments.items():
        flag = "--" + _FLAGS.get(key, key).replace("_", "-")
        if key == "models" or key in positional:
            yield from _values(key, value)
        elif value is True:
            yield flag
        elif value is not None and value is not False:
            yield from (word for one in _values(key, value) for word in (flag, one))


def format_command(command: str, arguments: Mapping[str, Any], runtime: Runtime) -> str:
    device = None if runtime.automatic else runtime.device.type  # `on_devices` replaced it
    positional = ("model", "data") if command == "adapt" else ()
    return shlex.join(["ulda", command, *_words({**arguments, "device": device}, positional)])


class Evidence:
    def __init__(self, command: str, arguments: Mapping[str, Any], runtime: Runtime) -> None:
        """`arguments` are all those of the command."""
        self.json, self.report, self.overwrite = map(arguments.get, ("json", "report", "overwrite"))
        self.runtime, self.least = runtime, arguments["fail_under"]
        if self.least is not None and not 0 <= self.least <= 100:
            raise UldaError(f"--fail-under is {self.least}. Give an mIoU from 0 to 100.")
        if self.least and self.least <= 1:
            raise UldaError(
                f"--fail-under {self.least:g} is ambiguous, since mIoU is in percent. For a "
                f"fraction of {self.least:g}, give {100 * self.least:g}."
            )
        self.command = format_command(command, arguments, runtime)

    def claim_paths(self, inputs: Inputs) -> AbstractContextManager[None]:
        outputs = {"--json": OutputFile(self.json), "--report": OutputFile(self.report, ".html")}
        return claim_paths(inputs, outputs, bool(self.overwrite), self.runtime.world)

    def write(
        self,
        models: Iterable[Model],
        inputs: Callable[[], dict[str, Any]],
        results: Callable[[], dict[str, Any]],
        page: Callable[[dict[str, Any]], str],
        scores: Sequence[Score] = (),
    ) -> None:
        """Write the files that are wanted, then fail if `scores` are too low.

        `page` is given the provenance.
        """
        failure = self._failure(scores)

        def write_files() -> None:
            provenance = {
                "command": self.command,
                "models": [*map(model_record, models)],
                **inputs(),
                "versions": versions(),
                "warnings": self.runtime.progress.warnings,
                "failure": failure,
            }
            if self.json:
                content = json_text(results() | {"provenance": provenance})
                write_signed(as_path(self.json), content, ".json")
            if self.report:
                write_signed(as_path(self.report), page(provenance))

        if self.json or self.report:
            self.runtime.world.rank_zero(write_files)
        if failure:
            raise BelowThreshold(failure, scores)

    def write_scores(
        self,
        models: Iterable[Model],
        results: Sequence[Scored],
        real_domains: Sequence[Domain],
        simulation_record: dict[str, Any] | None,
        verdict: Sequence[str] = (),
    ) -> list[Score]:
        """The files of `eval`. Those of `adapt` also have a `verdict`."""
        scores = [score for result in results for score in result.scores]
        self.write(
            models,
            lambda: {"data": data_records(real_domains), "simulation": simulation_record},
            lambda: {
                **({"verdict": verdict} if verdict else {}),
                "results": [score.to_json() for score in scores],
                "comparisons": [c.to_json() for r in results for c in comparisons(r.scores)],
            },
            partial(scores_page, results, verdict=verdict),
            scores,
        )
        return scores

    def _failure(self, scores: Sequence[Score]) -> str | None:
        """Every row of the last model counts."""
        last = [one for one in scores if one.model == scores[-1].model]
        if not (low := [one for one in last if one.miou < (self.least or 0)]):
            return None
        rows = listed(f"{one.miou:.2f} on '{one.split}' of {one.data}" for one in low)
        return f"{last[0].model} scores under --fail-under {self.least:g}: {rows}."
