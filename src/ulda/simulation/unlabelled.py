"""Images with no labels, as the frames of a preview or a fit."""

import numpy as np

from ulda.data.checks import Source
from ulda.data.classes import IGNORE
from ulda.data.dataset import SOURCE_SPLIT, Dataset, Split, open_dataset
from ulda.data.description import Description, Part
from ulda.io.files import PathLike, as_path, is_file, is_folder
from ulda.io.images import IMAGE_EXTENSIONS, Pixels

_MEASURED_COUNT = 16


class UnlabelledSplit(Split):
    def read(self, index: int) -> tuple[Pixels, Pixels]:
        image = self.samples[index].read_image()
        return image, np.full(image.shape[:2], IGNORE, np.uint8)


def open_dataset_or_images(data: PathLike) -> Dataset:
    """DATA, or a directory with images directly inside it, as a data set with no classes."""
    path = as_path(data)
    files = path.iterdir() if is_folder(path) and not is_file(path / "dataset.yaml") else ()
    if not any(file.suffix.lower() in IMAGE_EXTENSIONS for file in files):
        return open_dataset(data)
    splits = {SOURCE_SPLIT: [Part(images=".", bit_depth=None)]}
    return Dataset(str(path), path, Description.model_construct(classes=[], splits=splits))


def load_unlabelled_source(dataset: Dataset, name: str) -> Source:
    scanned, problems = dataset.scan(name)
    dataset.refuse(name, problems)
    split = UnlabelledSplit(name, scanned.samples, scanned.encoding)
    sizes = [split.samples[index].header().size for index in split.spread(_MEASURED_COUNT)]
    width, height = np.median(sizes, axis=0).astype(int).tolist()
    return Source(split, width, height, min(width, height))
