"""The small class tables that come with data sets, as exported or as a spreadsheet saves them."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ulda.data.classes import Color
from ulda.data.layouts.common import voc_color
from ulda.errors import UldaError
from ulda.io.files import read_lines


def read_table(path: Path, columns: Sequence[str]) -> list[list[str]]:
    """The named columns of each row below the header, whatever their order and separator."""
    lines, wanted = read_lines(path), [column.lower() for column in columns]
    for number, line in enumerate(lines):
        separator = max(",;\t", key=line.count)
        terminated = (f"{row}\n" for row in lines[number:])  # a quoted cell may span lines
        rows = csv.reader(terminated, delimiter=separator, skipinitialspace=True)
        header = [cell.strip().lower() for cell in next(rows)]
        if set(wanted) <= set(header):
            table = [dict(zip(header, map(str.strip, row), strict=False)) for row in rows]
            return [[row.get(name, "") for name in wanted] for row in table if any(row.values())]
    raise UldaError(f"{path} has no header line. Start it with: {', '.join(columns)}")


def label_colors(path: Path) -> Iterator[tuple[str, Color]]:
    """The names and colours in a label_colors.txt. CVAT lets a file leave out all the colours."""
    rows = [line.split(maxsplit=3) for line in read_lines(path)]
    names_only = all(len(row) < 4 and not row[0][0].isdecimal() for row in rows)
    for index, row in enumerate(rows):
        if names_only:
            yield " ".join(row), voc_color(index)
        elif len(row) == 4:
            red, green, blue = (whole_number(cell, path) for cell in row[:3])
            yield row[3], (red, green, blue)
        else:
            raise UldaError(f"{path} has the line {' '.join(row)!r}. Write: red green blue name")


def whole_number(cell: str, path: Path) -> int:
    number = cell.strip().replace(",", ".")
    if not re.fullmatch(r"\d{1,9}(\.0{1,2}|(\.\d+)?[eE]\+?0?\d)?", number) or float(number) % 1:
        raise UldaError(f"{path} has {cell!r} where a whole number belongs. Correct that row.")
    return int(float(number))
