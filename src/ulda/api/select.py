"""`ulda.select`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ulda.api.inputs import FileInput, ScannedDirectory, declare_enclosing_datasets, declare_models
from ulda.api.lineup import Lineup
from ulda.api.paths import OutputDirectory, claim_paths
from ulda.config import defaults
from ulda.config.settings import ScalesLike
from ulda.data.footage import Still, read_stills, sampled_frames
from ulda.errors import UldaError, listed
from ulda.evaluation.domains import check_frames
from ulda.evaluation.survey import SurveyedFrame, survey
from ulda.exporting.selected_frames import SELECTION_FILES, make_file_stem, save_selection
from ulda.inference.model import Model, ModelLike
from ulda.inference.tasks import find_inputs
from ulda.io.depth import check_bit_depth
from ulda.io.files import PathLike, as_path, several
from ulda.io.folders import publish
from ulda.io.images import IMAGE_EXTENSIONS, Pixels, pixel_digest
from ulda.io.writing import write_json
from ulda.runtime.devices import Device, Runtime

CANDIDATES_PER_FRAME = 10


class FootageInput(FileInput):
    """The files found under `directories`, in which a new image would be input to a later run."""

    def __init__(self, files: Sequence[Path], directories: Iterable[Path]) -> None:
        super().__init__(files)
        self.directories = list(directories)

    def list_scanned_directories(self) -> list[ScannedDirectory]:
        return [ScannedDirectory(path, IMAGE_EXTENSIONS) for path in self.directories]


def select(
    models: ModelLike | Iterable[ModelLike],
    *,
    unlabelled: PathLike | Iterable[PathLike],
    count: int = defaults.FRAMES_TO_LABEL,
    out: PathLike,
    frames: int | None = None,
    head: str | None = None,
    scales: ScalesLike | None = None,
    bit_depth: int | None = None,
    mosaic: bool = False,
    device: Device = "auto",
    precision: str | int = "auto",
    overwrite: bool = False,
) -> Path:
    """Write the `count` frames most worth labelling as a data set in `out`, and return `out`.

    They are those on which the models disagree or are uncertain, and which differ from each other.
    The masks are the last model's. `frames` limits the candidates to so many, evenly spaced.
    """
    if count < 1:
        raise UldaError(f"--count is {count}. Give a whole number, 1 or more.")
    check_frames(frames)
    check_bit_depth(bit_depth)
    runtime, output_directory = Runtime.choose(device, precision), as_path(out)
    paths = [as_path(path) for path in several(unlabelled)]
    files = [file for file, _ in find_inputs(paths, runtime.progress)]
    models = [models] if isinstance(models, str) or not isinstance(models, Iterable) else [*models]
    inputs = declare_models(models) | {
        "unlabelled": FootageInput(files, filter(Path.is_dir, paths))
    }
    # From the parent, since an earlier selection in `out` is a data set too.
    inputs |= declare_enclosing_datasets(output_directory.resolve().parent, paths)
    outputs = {"--out": OutputDirectory(out, SELECTION_FILES, has_images=True)}
    with claim_paths(inputs, outputs, overwrite):
        lineup = Lineup(models, head, scales, mosaic, runtime)
        lineup.require_one_head_each()
        candidate_count = frames or max(defaults.UNLABELLED_FRAMES, CANDIDATES_PER_FRAME * count)
        stills = sampled_frames(files, candidate_count, bit_depth, runtime.progress)
        selected = survey(lineup.models, stills, runtime, pictures=False, count=count).to_label
        if not selected:
            raise UldaError(
                f"Every frame taken from {listed(paths)} is black, uniform or only noise. Give "
                "other footage, or --bit-depth if 16-bit frames use fewer bits."
            )
        if len(selected) < count:
            runtime.progress.warn(
                f"--count is {count}, but only {len(selected)} of the candidate frames show a "
                "scene and are not near-duplicates. Give more footage, or raise --frames."
            )
        labeller = lineup.models[-1]
        stems = [make_file_stem(rank, frame) for rank, frame in enumerate(selected, 1)]

        def save_results(directory: Path) -> None:
            labelled = _label_frames(labeller, selected, stems, bit_depth)
            tracked = runtime.progress.track(labelled, "Writing frames", len(selected))
            save_selection(directory, labeller.classes, tracked)
            records = [{"name": s} | f.to_json() for s, f in zip(stems, selected, strict=True)]
            write_json(
                directory / "selection.json",
                {"models": list(lineup.heads), "labelled_by": labeller.name, "frames": records},
            )

        publish(output_directory, save_results, overwrite)
    return output_directory


def _label_frames(
    model: Model, frames: Sequence[SurveyedFrame], stems: Sequence[str], bit_depth: int | None
) -> Iterator[tuple[str, Still, Pixels]]:
    """Reads the frames again, one pass for each file, because the survey keeps no pixels."""
    for file in dict.fromkeys(frame.file for frame in frames):
        pending = {
            f.frame: (stem, f) for stem, f in zip(stems, frames, strict=True) if f.file == file
        }
        for still in read_stills(file, {index or 0 for index in pending}, bit_depth):
            if pixel_digest(still.pixels) != pending[still.index][1].digest:
                break
            yield pending.pop(still.index)[0], still, model.mask(still.pixels)
            if not pending:  # before any damage at the video's end, which the survey has reported
                break
        if pending:
            raise UldaError(f"{file} changed while it was read. Run again when it is complete.")
