"""A run's output folder: who may write there, what a resumed run must match, and publishing.

Until the run ends, everything it has lies in `.resume` inside the folder. Of several processes,
rank zero alone holds the folder and writes.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from ulda.api.fingerprint import Fingerprint, compute_fingerprint, list_differences
from ulda.api.inputs import Inputs
from ulda.api.paths import OutputDirectory, refuse_conflicts
from ulda.errors import UldaError, listed
from ulda.io.files import as_path, is_clutter, read_json
from ulda.io.folders import WORK_FOLDER, check_folder, locked, publish
from ulda.io.writing import remove, remove_partials, write_json
from ulda.models.checkpoints import Checkpoints
from ulda.models.config import ModelConfig
from ulda.runtime.distributed import World
from ulda.simulation.stored import SIMULATION_FILES
from ulda.training.log import EVENTS_SUFFIX, LOG_FILE, Log

EVENTS_FOLDER = "tensorboard"
MODEL_FILES = (
    ModelConfig.JSON_FILE,
    ModelConfig.TENSOR_FILE,
    "README.md",
    LOG_FILE,
    *SIMULATION_FILES,
)


class Output:
    def __init__(
        self, inputs: Inputs, out: OutputDirectory, world: World, resume: bool, overwrite: bool
    ) -> None:
        folder = as_path(out.path or "")
        self.inputs, self.names, self.world = inputs, out.names, world
        self.marker = folder / out.names[0]
        self.fingerprint: Fingerprint = {}
        """Set by `begin`. The result must store it under the key `run` of its first file."""
        self.folder, self.resume, self.overwrite = folder, resume, overwrite
        self.work = folder / WORK_FOLDER
        self.state = self.work / "state"
        self.checkpoints = Checkpoints(self.state, world)
        self._run_file = self.state / "run.json"
        self._stages = self.state / "stages"

    def get_stage_directory(self, name: str) -> Path:
        """Return where to run, with `resume=True`, a stage that has a result directory of its own.

        It is kept and discarded with this run's checkpoints. `publish` makes it the subdirectory
        `name`, which the run must have declared as `name/`.
        """
        assert f"{name}/" in self.names
        return self._stages / name

    def log(self, tensorboard: bool) -> Log:
        if self.world.rank != 0:
            return Log()
        events = self.folder / EVENTS_FOLDER
        # Old events would draw two runs as one curve.
        if tensorboard and not self.has_progress():
            for path in events.glob(f"events.out.tfevents.*{EVENTS_SUFFIX}"):
                path.unlink()
        return Log(self.work, events if tensorboard else None)

    def _contents(self) -> list[str]:
        names = (path.name for path in self.folder.iterdir())
        return sorted(name for name in names if not is_clutter(name) and name != EVENTS_FOLDER)

    def has_progress(self) -> bool:
        saved = chain(
            self.state.rglob("[!.]*.pt"),
            self._stages.glob("*/[!.]*"),
            self.state.glob(f"*/{ModelConfig.JSON_FILE}"),
        )
        return self._run_file.exists() and any(saved)

    def _require_ours(self) -> None:
        check_folder(self.folder, self.names, overwrite=True)

    def check_free(self) -> None:
        """Refuse at once what can be refused without knowing the run."""
        if self.resume and self.marker.exists() and not self._run_file.exists():
            return  # it may have finished, and then nothing is replaced
        self._require_ours()
        if self.overwrite or (self.resume and self._run_file.exists()):
            return
        if self.has_progress():
            raise UldaError(
                f"{self.folder} holds an unfinished run. Continue it with --resume, "
                "or start again with --overwrite."
            )
        if contents := self._contents():
            raise UldaError(
                f"{self.folder} is not empty (it has {listed(contents, 3)}). "
                "Choose another --out, or pass --overwrite."
            )

    def begin(
        self, options: Mapping[str, Any], final_options: Mapping[str, Any] | None = None
    ) -> bool:
        """Start or continue the run. Return False if it has finished already.

        `options` is whatever decides the result, other than the declared inputs. `final_options`
        decide only work that no checkpoint holds, so they may change until the run has finished.
        """
        final = dict(final_options or {})
        self.fingerprint = self.world.rank_zero(
            lambda: compute_fingerprint(self.inputs, {**options, **final})
        )
        return self.world.rank_zero(lambda: self._begin(self.fingerprint, final))

    def _begin(self, run: Mapping[str, Any], final_options: Mapping[str, Any]) -> bool:
        if self.resume and self._run_file.exists():
            self._require_same({**read_json(self._run_file), **final_options}, run)
            return True
        if self.resume and self.marker.exists():
            earlier = self._finished_run()
            if earlier and not list_differences(earlier, run):
                return False
            self._require_ours()
            if not self.overwrite:
                self._require_same(earlier, run)
        self.clear()
        write_json(self._run_file, run)
        return True

    def _finished_run(self) -> Mapping[str, Any]:
        record = read_json(self.marker)
        run = record.get("run") if isinstance(record, dict) else None
        return run if isinstance(run, dict) else {}

    def _require_same(self, earlier: Mapping[str, Any], run: Mapping[str, Any]) -> None:
        if differences := list_differences(earlier, run):
            raise UldaError(
                f"Cannot resume {self.folder} with other settings or data: "
                f"{listed(differences, 4)}. "
                "Repeat the first command, or start again with --overwrite and no --resume."
            )

    def publish(self, save: Callable[[Path], None]) -> None:
        """Have `save` write the results to a folder, then move them into place."""
        self.world.rank_zero(lambda: self._publish(save))

    def _publish(self, save: Callable[[Path], None]) -> None:
        def save_with_log(results: Path) -> None:
            for stage in sorted(self._stages.glob("*")):
                shutil.copytree(stage, results / stage.name, ignore=shutil.ignore_patterns(".*"))
            save(results)
            if (self.work / LOG_FILE).exists():
                shutil.copyfile(self.work / LOG_FILE, results / LOG_FILE)

        publish(self.folder, save_with_log)
        self.clear()

    def clear(self) -> None:
        remove(self._run_file)  # without it, the rest is void
        remove(self.state)
        remove(self.work / LOG_FILE)
        remove_partials([self.work / LOG_FILE])


@contextmanager
def open_run(
    inputs: Inputs,
    out: OutputDirectory,
    world: World,
    *,
    resume: bool = False,
    overwrite: bool = False,
) -> Iterator[Output]:
    """`claim_paths` for a resumable run. One that fails with nothing saved leaves nothing.

    The first of `out.names` is the JSON file that records the finished run.
    """
    output = Output(inputs, out, world, resume, overwrite)
    world.rank_zero(lambda: refuse_conflicts(inputs, {"--out": out}))
    with ExitStack() as stack:
        world.rank_zero(lambda: stack.enter_context(locked(output.folder)))
        try:
            world.rank_zero(output.check_free)
            yield output
        finally:
            with suppress(OSError):
                if world.rank == 0 and not output.has_progress():
                    output.clear()
