"""What stored models and simulations share: a versioned JSON file that vouches for its tensors."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ulda.errors import UldaError, explained
from ulda.io.files import PathLike, as_path, read_json, sha256
from ulda.io.folders import WORK_FOLDER
from ulda.io.writing import write, write_json
from ulda.models.hub import download, is_hub_id
from ulda.runtime.versions import get_version

if TYPE_CHECKING:  # the JSON half is read without PyTorch, for an exported file
    from torch import Tensor

_LIBRARIES = ("ulda", "torch", "lightning-fabric", "open_clip_torch", "timm", "pillow", "numpy")


class Prompt(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    text: str


class Record(BaseModel):
    """The JSON half of a stored pair of files."""

    KIND: ClassVar[str]
    FORMAT: ClassVar[int]
    JSON_FILE: ClassVar[str]
    TENSOR_FILE: ClassVar[str]

    format_version: int = 1
    sha256: str = ""
    """Of the tensor file."""
    versions: dict[str, str] = Field(default_factory=dict)

    def write(self, folder: Path, tensors: Mapping[str, "Tensor"]) -> None:
        import safetensors.torch

        content = safetensors.torch.save(
            {k: v.detach().cpu().contiguous() for k, v in tensors.items()}
        )
        write(folder / self.TENSOR_FILE, content)
        stamp = {
            "format_version": self.FORMAT,
            "sha256": hashlib.sha256(content).hexdigest(),
            "versions": {name: get_version(name) for name in _LIBRARIES},
        }
        write_json(folder / self.JSON_FILE, self.model_dump(mode="json") | stamp)

    @classmethod
    def parse(cls, content: Any, origin: object) -> Self:
        version = content.get("format_version") if isinstance(content, dict) else None
        if not isinstance(version, int) or version < 1:
            raise UldaError(
                f"{origin} has no format_version: it is not a ulda {cls.KIND}. Check the path, or "
                "run 'ulda import' on another library's network."
            )
        if version > cls.FORMAT:
            raise UldaError(
                f"{origin} is in format {version}, and this release reads up to format "
                f"{cls.FORMAT}. Upgrade ulda."
            )
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            raise UldaError(
                f"{origin} is damaged ({explained(error)}). Restore it from a copy."
            ) from error

    @classmethod
    def locate(cls, name: PathLike, *extra: str) -> Path:
        """A local folder, or the cached copy of a Hugging Face Hub id."""
        path = as_path(name)
        if path.is_file():
            fix = (
                "Run 'ulda import' on it."
                if path.suffix == ".pth"
                else f"Name the folder with {cls.JSON_FILE}."
            )
            raise UldaError(f"{path} is a file, not a {cls.KIND} folder. {fix}")
        if path.exists():
            return path
        missing = f"The {cls.KIND} folder {path} does not exist"
        if not is_hub_id(name):
            raise UldaError(f"{missing}. Check the path.")
        try:
            return download(str(name), [cls.JSON_FILE, cls.TENSOR_FILE, *extra], fresh=True)[
                0
            ].parent
        except ConnectionError as error:
            raise UldaError(
                f"{missing}, nor did it come from the Hugging Face Hub ({error}). Check the name, "
                "the network and `hf auth login`."
            ) from error

    @classmethod
    def describing(cls, folder: Path) -> Self:
        path = folder / cls.JSON_FILE
        if not path.is_file():
            unfinished = (folder / WORK_FOLDER).is_dir()
            fix = "Finish its run with --resume." if unfinished else "Check the path."
            raise UldaError(
                f"{folder} is not a {cls.KIND} folder: it has no {cls.JSON_FILE}. {fix}"
            )
        return cls.parse(read_json(path), path)

    @classmethod
    def read(cls, folder: Path) -> tuple[Self, dict[str, "Tensor"]]:
        from ulda.models.weights import read_tensors

        record, tensors = cls.describing(folder), folder / cls.TENSOR_FILE
        if sha256(tensors) != record.sha256:
            raise UldaError(
                f"{tensors} is damaged or from another {cls.KIND}: its checksum is not the one "
                f"in {cls.JSON_FILE}. Restore it from a copy."
            )
        return record, read_tensors(tensors)
