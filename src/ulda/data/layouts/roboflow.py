"""Roboflow's export of PNG masks."""

from pathlib import Path

from ulda.data.layouts.common import Content, classes_of, visible
from ulda.data.layouts.tables import read_table, whole_number
from ulda.errors import UldaError


def roboflow(root: Path) -> Content:
    names: dict[int, str] = {}
    splits = {}
    for table in visible(root, "*/_classes.csv"):
        for cell, name in read_table(table, ["Pixel Value", "Class"]):
            value = whole_number(cell, table)
            if names.setdefault(value, name) != name:
                raise UldaError(
                    f"{table} calls the value {value} '{name}', but it is '{names[value]}' "
                    "elsewhere. Make the _classes.csv files agree."
                )
        folder = table.parent.name
        splits[folder] = {"images": folder, "masks": folder, "mask_suffix": "_mask"}
    return classes_of((names[value], [value]) for value in sorted(names)) | {"splits": splits}
