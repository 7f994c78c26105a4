"""The files that `predict` writes. Each one's mark names its model, options and input.

So a run keeps no other record: it can be resumed from its results alone, and several runs can fill
one folder at once.
"""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from ulda.errors import UldaError
from ulda.inference.tasks import Task
from ulda.io.files import sha256
from ulda.io.ownership import require_consent, require_ours, sign
from ulda.io.writing import atomic, picture_bytes, remove, remove_partials, writing

_DIGITS = 16


class Results:
    def __init__(
        self,
        tasks: Sequence[Task],
        others: Sequence[Path],
        run: str,
        *,
        resume: bool,
        overwrite: bool,
    ) -> None:
        """Refuse what may not be replaced, of the tasks' results and of `others`.

        `run` is a digest of the model and the options.
        """
        self._run, self._replaces = run[:_DIGITS], resume or overwrite
        self._origins: dict[Task, str] = {}
        paths = {task: task.results() for task in tasks}
        every = [*(path for group in paths.values() for path in group), *others]
        existing = require_ours(every)
        require_consent(existing, self._replaces, "pass --resume to go on or --overwrite to redo")
        self.kept: set[Path] = set()
        """The results of an earlier run that need not be made again."""
        for task, group in paths.items() if resume else ():
            for path in filter(existing.get, group):
                if existing[path] == self.origin(task):
                    self.kept.add(path)
                elif not overwrite and not existing[path].startswith(self.origin(task)):
                    raise self._mismatch(task, path, existing[path])
        remove_partials(every)

    def _mismatch(self, task: Task, path: Path, origin: str) -> UldaError:
        same_run = origin.startswith(self._run)
        cause = f"from another {task.source}" if same_run else "with another model or other options"
        return UldaError(
            f"Cannot resume: {path} was made {cause}. "
            "Repeat the first command, or add --overwrite to redo the results that differ."
        )

    def origin(self, task: Task) -> str:
        if task not in self._origins:
            self._origins[task] = f"{self._run}-{sha256(task.source)[:_DIGITS]}"
        return self._origins[task]

    def is_done(self, task: Task) -> bool:
        if task.overlay not in self.kept:
            return False
        if not task.is_video:
            return task.mask in self.kept
        frames = len(task.times.read_bytes().splitlines()) - 1 if task.times.exists() else 0
        return frames > 0 and all(task.frame_mask(n) in self.kept for n in range(frames))

    def clear(self, task: Task) -> None:
        """Remove a video's earlier results that are not kept, since it may be shorter now."""
        earlier = task.results()
        stale = require_ours(path for path in reversed(earlier) if path not in self.kept)
        require_consent(stale, self._replaces)
        with writing(task.mask):
            for path in stale:
                remove(path)
        # A killed run was writing the first mask that is missing.
        remove_partials(map(task.frame_mask, range(len(earlier) + 1)))

    def sign(self, task: Task, partial: Path, path: Path, complete: bool = True) -> None:
        """What is not `complete` is never kept, so a resumed run reports its input again."""
        origin = self.origin(task) + "-cut" * (not complete)
        sign(partial, path, origin=origin, overwrite=self._replaces)

    def save(self, task: Task, picture: Image.Image, path: Path) -> None:
        with atomic(path, durable=False) as partial:
            partial.write_bytes(picture_bytes(picture, path.suffix))
            self.sign(task, partial, path)
