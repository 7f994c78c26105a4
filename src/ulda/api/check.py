"""`ulda.check`."""

from ulda.api.inputs import declare_datasets
from ulda.api.paths import OutputFile, claim_paths
from ulda.data.checks import CheckResult, check_all
from ulda.data.dataset import open_dataset
from ulda.io.files import PathLike, as_path
from ulda.io.ownership import write_signed
from ulda.io.writing import json_text, picture_bytes
from ulda.reports.sheet import contact_sheet
from ulda.runtime.progress import Progress


def check(
    data: PathLike,
    *,
    json: PathLike | None = None,
    sheet: PathLike | None = None,
    describe: PathLike | None = None,
    overwrite: bool = False,
) -> CheckResult:
    """Read every image and mask, and return the counts with all the problems found.

    `sheet` gets a contact sheet, and `describe` the data's description as a YAML file to edit.
    """
    dataset = open_dataset(data)
    outputs = {
        "--json": OutputFile(json),
        "--sheet": OutputFile(sheet, ".png"),
        "--describe": OutputFile(describe),
    }
    with claim_paths(declare_datasets([dataset]), outputs, overwrite):
        if describe is not None:
            write_signed(as_path(describe), dataset.description.to_yaml(dataset.root), ".yaml")
        result = check_all(dataset, Progress())
        if json is not None:
            write_signed(as_path(json), json_text(result.to_json()), ".json")
        if sheet is not None:
            write_signed(as_path(sheet), picture_bytes(contact_sheet(dataset)))
    return result
