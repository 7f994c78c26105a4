"""Reading one network's tensors from another program's checkpoint, with no code run."""

import pickle
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from itertools import filterfalse, takewhile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ulda.errors import UldaError, listed, reraise_out_of_memory
from ulda.io.files import reading
from ulda.models.weights import read_tensors

StateDict = dict[str, Tensor]

_WRAPPERS = frozenset({"module", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"})
"""What DDP, torch.compile, activation checkpointing and FSDP insert into keys."""
_BOOKKEEPING_GLOBALS = re.compile(
    r"pathlib(\._local)?\.\w*Path"
    r"|numpy\.(ndarray|dtype|(u?int|float)\d+|_?core\.multiarray\.(scalar|_reconstruct))"
    r"|numpy\.random\.[\w.]+|random\.Random|torch\.torch_version\.TorchVersion"
    r"|builtins\.(range|slice|frozenset|bool|int|float|str|list|tuple|dict)"
    r"|collections\.(defaultdict|deque)"
    r"|datetime\.(date|time|datetime|timedelta|timezone)"
    r"|argparse\.Namespace|types\.SimpleNamespace|uuid\.UUID|decimal\.Decimal|fractions\.Fraction"
)
"""The values that training scripts save beside their weights."""
_LEGACY_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_ROOT_KEY = "."
"""The name of a network whose keys have no prefix."""


class _Discarded:
    """Is unpickled in place of a bookkeeping value, so that even that value's class never runs."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


_CONTAINER_STUBS: dict[str, Callable[..., object]] = {
    "collections.defaultdict": lambda *_: {},
    "collections.deque": lambda *_: [],
}
"""PyTorch's restricted unpickler adds items to built-in containers only."""


def _require_checkpoint_format(path: Path) -> None:
    if not zipfile.is_zipfile(path):
        with path.open("rb") as file:
            if _LEGACY_MAGIC not in file.read(32):
                raise zipfile.BadZipFile
        raise UldaError(
            f"{path} is in the format from before PyTorch 1.6, which cannot be read safely. If you "
            f"trust it, convert it in Python, and import new.pth: torch.save(torch.load("
            f"{str(path)!r}, map_location='cpu', weights_only=False), 'new.pth')"
        )
    with zipfile.ZipFile(path) as archive:
        entries = {name.rpartition("/")[2] for name in archive.namelist()}
    if entries & {"archive_format", "serialized_exported_program.json"}:
        raise UldaError(
            f"{path} is a program from torch.export. If you trust it, call ulda.wrap("
            f"torch.export.load({str(path)!r}).module(), size='WxH', ...), with the size that it "
            "was exported for."
        )
    if "constants.pkl" in entries:
        raise UldaError(
            f"{path} is TorchScript, which current PyTorch cannot load. With the PyTorch that "
            "wrote it, save its state_dict() or export it to ONNX, and import that file."
        )


def _load_checkpoint(path: Path) -> Any:
    names: list[str] = []
    with reading(path), path.open("rb") as file:
        try:
            _require_checkpoint_format(path)
            names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
            known_names = filter(_BOOKKEEPING_GLOBALS.fullmatch, names)
            stubs: Any = [(_CONTAINER_STUBS.get(name, _Discarded), name) for name in known_names]
            with torch.serialization.safe_globals(stubs):
                return torch.load(file, map_location="cpu", weights_only=True)
        except UldaError:
            raise
        except pickle.UnpicklingError as error:
            unknown_names = sorted(filterfalse(_BOOKKEEPING_GLOBALS.fullmatch, names))
            detail = f" (it refers to {listed(unknown_names, 3)})" if unknown_names else ""
            raise UldaError(
                f"{path} is not a file of tensors and numbers alone{detail}, so it was not loaded: "
                "that could run code. Save the network's state_dict() alone, with torch.save's "
                "default pickle_protocol."
            ) from error
        except Exception as error:  # a damaged archive fails in many ways
            reraise_out_of_memory(error)
            raise UldaError(f"{path} is damaged or not a checkpoint. Download it again.") from error


def _iterate_tensors(content: Any) -> Iterator[tuple[list[str], Tensor]]:
    """Each tensor, with the parts of its key, those of the enclosing dicts and lists included."""
    stack, visited = [(list[str](), content)], set[int]()
    while stack:
        parts, value = stack.pop()
        if isinstance(value, Tensor):
            yield parts, value
        elif isinstance(value, Mapping | list | tuple) and id(value) not in visited:
            visited.add(id(value))  # a pickle may contain itself
            children = value.items() if isinstance(value, Mapping) else enumerate(value)
            stack += reversed([(parts + str(key).split("."), child) for key, child in children])


def read_checkpoint(path: Path) -> StateDict:
    """Every tensor of the file by its dotted path, such as `state_dict.model.backbone.0.weight`."""
    content = read_tensors(path) if path.suffix == ".safetensors" else _load_checkpoint(path)
    tensors: StateDict = {}
    for parts, tensor in _iterate_tensors(content):
        key = ".".join(part for part in parts if part not in _WRAPPERS)
        if tensors.setdefault(key, tensor) is not tensor and not tensors[key].equal(tensor):
            raise UldaError(f"{path} has two tensors '{key}'. Save one network's state_dict().")
    if not tensors:
        raise UldaError(f"{path} holds no state dict. Save the network's state_dict() alone.")
    return tensors


def find_prefixes(tensors: StateDict, marker: str) -> list[str]:
    """The prefix of each network that has a tensor named `marker`."""
    return [key.removesuffix(marker) for key in tensors if f".{key}".endswith(f".{marker}")]


def select_network(tensors: StateDict, marker: str, key: str | None, path: Path) -> StateDict:
    """The state dict of the network named `key`, or of the only one that has `marker`."""
    if not (prefixes := find_prefixes(tensors, marker)):
        raise KeyError(marker)
    networks: dict[str, StateDict] = {prefix: {} for prefix in prefixes}
    for name, tensor in tensors.items():
        owners = [prefix for prefix in prefixes if name.startswith(prefix)]
        if owners and not name.endswith("n_averaged"):  # AveragedModel's counter
            prefix = max(owners, key=len)
            networks[prefix][name.removeprefix(prefix)] = tensor
    columns = zip(*(prefix.split(".")[:-1] for prefix in prefixes), strict=False)
    shared_parts = takewhile(lambda parts: len(prefixes) > len(set(parts)) == 1, columns)
    shared_length = sum(len(parts[0]) + 1 for parts in shared_parts)
    names = {prefix: prefix[shared_length:].rstrip(".") or _ROOT_KEY for prefix in prefixes}
    if key is not None:
        path_part = f".{key.strip('.')}."
        exact = [p for p in prefixes if path_part in (f".{p}", f".{names[p].strip('.')}.")]
        prefixes = exact or [p for p in prefixes if path_part in f".{p}"]
    matches = [networks[prefix] for prefix in prefixes]
    if matches and all(_are_equal(matches[0], other) for other in matches[1:]):
        return matches[0]
    problem = "holds several networks" if matches else f"has no network under --key {key!r}"
    raise UldaError(
        f"{path} {problem}. Choose one with --key NAME (key= in Python), from: "
        f"{listed(map(repr, names.values()), 30)}."
    )


def _are_equal(first: StateDict, second: StateDict) -> bool:
    return first.keys() == second.keys() and all(first[key].equal(second[key]) for key in first)
