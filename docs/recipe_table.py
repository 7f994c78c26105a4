"""Write the table of recipes in settings.md: python docs/recipe_table.py"""

import re
from dataclasses import replace
from pathlib import Path

from ulda.config import recipes
from ulda.methods import METHODS, Settings

PAGE = Path(__file__).with_name("settings.md")
TABLE = re.compile(r"(?<=<!-- recipe table -->\n).*(?=<!-- end of recipe table -->)", re.DOTALL)
COLUMNS = {
    "`quick`": ("quick", False),
    "`standard`, CPU": ("standard", False),
    "`standard`, GPU": ("standard", True),
    "`paper`": ("paper", False),
}
NETWORKS = {
    "`clip-rn50`": {"backbone": "clip-rn50"},
    "`mobile`": {"backbone": "mobile"},
    "an imported network": {"imported_kind": "imported"},
    "an imported transformer": {"imported_kind": "imported-transformer"},
}


def resolve_columns(**fields):
    """For each key, its value in each column."""
    columns = []
    for recipe, gpu in COLUMNS.values():
        job = replace(recipes.Job(recipe, 3000, 1024, 512, gpu), **fields)
        changes = recipes.merge_sections(METHODS["ulda-plus"].build_recipe(job))
        columns.append(Settings().changed(recipes.resolve(job, changes)).flat())
    return {key: [str(column[key]).lower() for column in columns] for key in columns[0]}


def format_table(title, values):
    """Keys of one name whose values agree share a row."""
    rows = {}
    for key, cells in values.items():
        rows.setdefault((key.rpartition(".")[2], *cells), []).append(f"`{key}`")
    lines = [f"| {title} | {' | '.join(COLUMNS)} |", "|---" + "|--:" * len(COLUMNS) + "|"]
    for (_, *cells), keys in rows.items():
        lines.append(f"| {', '.join(keys)} | {' | '.join(c.removesuffix('.0') for c in cells)} |")
    return "\n".join(lines) + "\n"


def format_tables():
    base = resolve_columns()
    varying = {key: cells for key, cells in base.items() if len(set(cells)) > 1}
    tables = [format_table("DINOv2 and timm backbones", varying)]
    for name, fields in NETWORKS.items():
        values = resolve_columns(**fields)
        differing = {
            key: cells
            for key, cells in values.items()
            if cells != base[key] and not ("imported_kind" in fields and key.startswith("train."))
        }
        if name == "an imported transformer":
            imported = resolve_columns(**NETWORKS["an imported network"])
            differing = {key: cells for key, cells in differing.items() if cells != imported[key]}
        tables.append(format_table(f"What differs for {name}", differing))
    return "\n" + "\n".join(tables) + "\n"


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(lambda _: format_tables(), PAGE.read_text("utf-8")), "utf-8")
