"""`ulda.predict`."""

from collections.abc import Iterable
from pathlib import Path

from ulda.api.fingerprint import compute_fingerprint
from ulda.api.inputs import FileInput, Input, ModelInput, declare_enclosing_datasets
from ulda.api.load import open_model
from ulda.api.paths import SharedOutputDirectory, claim_paths
from ulda.config.settings import ScalesLike
from ulda.errors import UldaError
from ulda.inference.batch import predict_all
from ulda.inference.model import ModelLike
from ulda.inference.results import Results
from ulda.inference.submission import Submission
from ulda.inference.tasks import plan
from ulda.io.depth import check_bit_depth
from ulda.io.files import PathLike, as_path, several
from ulda.io.hashing import hash_value
from ulda.runtime.progress import Progress


def predict(
    model: ModelLike,
    inputs: PathLike | Iterable[PathLike],
    *,
    out: PathLike,
    submission: str | None = None,
    head: str | None = None,
    scales: ScalesLike | None = None,
    bit_depth: int | None = None,
    mosaic: bool = False,
    device: str = "auto",
    precision: str | int = "auto",
    resume: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Write a mask and an overlay for each image or video, and return the masks' paths.

    A file that cannot be read does not stop the others; the error is raised once they are done.
    `submission`, cityscapes or acdc, also writes `submission.zip` for that test server.
    `bit_depth` says how many bits of a 16-bit image are used.
    """
    folder, progress = as_path(out), Progress()
    check_bit_depth(bit_depth)
    paths = [as_path(one) for one in several(inputs)]
    tasks = plan(paths, folder, progress)
    archives = [folder / "submission.zip"] if submission else []
    declared: dict[str, Input] = {
        "model": ModelInput(model),
        "frames": FileInput([task.source for task in tasks]),
        **declare_enclosing_datasets(folder, paths),
    }
    targets = [*(path for task in tasks for path in task.results()), *archives]
    with claim_paths(declared, {"--out": SharedOutputDirectory(folder, targets)}, overwrite):
        loaded = open_model(
            model, head, scales, mosaic, device, precision, progress, streaming=True
        )
        if submission:
            archive = Submission(submission, loaded.classes, loaded.name, tasks)
        # Each result adds its own frame's digest, so that more frames can be added to a run.
        options = {"arithmetic": ascii(loaded.arithmetic()), "bit_depth": bit_depth}
        run = hash_value(compute_fingerprint({"model": ModelInput(loaded)}, options))
        results = Results(tasks, archives, run, resume=resume, overwrite=overwrite)
        if failures := predict_all(loaded, tasks, results, bit_depth, progress):
            summary = f"{len(failures)} of {len(tasks)} files failed; the rest are in {folder}."
            reasons = [failures[task] for task in tasks if task in failures]
            raise UldaError("\n".join([summary, *reasons]) if len(tasks) > 1 else reasons[0])
        for path in archives:
            archive.write(path)
    return [task.mask for task in tasks]
