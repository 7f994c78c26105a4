"""Files from the Hugging Face Hub."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from ulda.errors import UldaError
from ulda.io.files import PathLike, as_path


def is_hub_id(name: PathLike) -> bool:
    """`runs/typo` has the shape of one, but its parent being here shows what was meant."""
    like_id = isinstance(name, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)
    return bool(like_id) and not as_path(name).parent.is_dir()


def _describe_failure(error: BaseException) -> str:
    """The Hub client gives the cause after the status code, or only in a chained exception."""
    messages = [error, error.__cause__] if isinstance(error, FileNotFoundError) else [error]
    texts = dict.fromkeys(
        re.sub(r"\(Request ID: [^)]*\)| for url:? '?http\S+[^\s.]", "", str(message)).strip()
        for message in reversed(messages)
        if message
    )
    text = textwrap.shorten(" ".join(texts), 400, placeholder=" ...", break_on_hyphens=False)
    return text or type(error).__name__


def download_folder(repository: str) -> Path:
    """A Hub repository's top-level JSON files and weights: safetensors, or else PyTorch's."""
    from huggingface_hub import snapshot_download

    try:
        for weights in ("model*.safetensors", "pytorch_model*.bin"):
            folder = Path(
                snapshot_download(
                    repository, allow_patterns=["*.json", weights], ignore_patterns=["*/*"]
                )
            )
            if any(folder.glob(weights)):
                break
    except Exception as error:  # the Hub client passes on its HTTP library's own errors
        raise UldaError(
            f"{repository} does not exist here, nor did it come from the Hugging Face Hub "
            f"({_describe_failure(error)}). Check the name, the network and `hf auth login`."
        ) from error
    return folder


def download(repository: str, names: Sequence[str], fresh: bool = False) -> list[Path]:
    """Files of a Hub repository. Unless `fresh`, a cached copy is used without asking the Hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def fetch(name: str) -> Path:
        cached = None if fresh else try_to_load_from_cache(repository, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))

    try:
        return [fetch(name) for name in names]
    except Exception as error:  # the Hub client passes on its HTTP library's own errors
        raise ConnectionError(_describe_failure(error)) from error
