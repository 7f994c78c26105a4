"""A study's pictures: a chart of its table, predictions side by side, and a map of features."""

import io
from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib
import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from ulda.data.classes import Color
from ulda.data.pictures import mask_picture
from ulda.evaluation.domains import Domain
from ulda.evaluation.scoring import predictions
from ulda.inference.model import Model
from ulda.reports.sheet import grid
from ulda.studies.results import Results

_STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a name is a dollar sign
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}
_MARKS = {"source": "o", "simulated": "^", "rectified": "+", "real target": "s"}


def _picture(figure: Figure) -> Image.Image:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=110)
    return Image.open(buffer).convert("RGB")


def chart(results: Results) -> Image.Image:
    """A panel for each target, with a point for each row. Dots, since the axis omits zero."""
    rows, columns = results.rows, results.columns
    with matplotlib.rc_context(_STYLE):
        size = (2.6 + 1.15 * len(columns), 1.2 + 0.28 * len(rows))
        figure = Figure(size, layout="constrained")
        panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
        for panel, column in zip(panels, columns, strict=True):
            for place, row in enumerate(rows):
                if cell := results.cell(row, column):
                    panel.errorbar(cell.mean, place, xerr=cell.spread, fmt="o", color="C0", ms=4)
                    if cell.published is not None:
                        panel.plot(cell.published, place, "x", color="C1")
            panel.set_title(column)
            panel.margins(x=0.15)
            panel.locator_params("x", nbins=3)
            panel.grid(axis="y", alpha=0.3)
        panels[0].set_yticks(range(len(rows)), rows)
        panels[0].set_ylim(len(rows) - 0.5, -0.5)
        crosses = "; crosses are published numbers" * bool(results.study.published)
        figure.supxlabel(f"mIoU ± standard deviation{crosses}", fontsize=9)
        figure.suptitle(results.study.title)
        return _picture(figure)


def side_by_side(targets: Iterable[tuple[Domain, Mapping[str, Model]]]) -> Image.Image:
    """The middle frame of each target, its labels, and each row's prediction."""
    lines, colors = [], dict[str, Color]()
    for domain, models in targets:
        frame = domain.frame(len(domain.split) // 2)
        masks = [frame.truth, *predictions(list(models.values()), domain, frame)]
        classes = [  # in the first data set's colours
            c.model_copy(update={"color": colors.setdefault(c.name, c.color)})
            for c in domain.dataset.classes
        ]
        pictures = [mask_picture(m, classes).convert("RGB") for m in masks]
        lines.append(([domain.name, "labels", *models], [Image.fromarray(frame.image), *pictures]))
    return grid(lines, list(colors.items()))


def feature_map(conditions: Mapping[str, Mapping[str, Tensor]]) -> Image.Image:
    """For each condition, its embeddings of each kind and its `text`, on two principal axes."""
    with matplotlib.rc_context(_STYLE):
        across = min(3, len(conditions))
        down = -(-len(conditions) // across)
        figure = Figure((max(7, 3.3 * across), 0.6 + 2.9 * down), layout="constrained")
        for place, (name, kinds) in enumerate(conditions.items(), 1):
            panel = figure.add_subplot(down, across, place, xticks=[], yticks=[])
            # The axes of the kinds' centres: those of single crops would mostly show their content.
            centres = torch.stack([points.mean(0) for points in kinds.values()])
            axes = torch.linalg.svd(centres - centres.mean(0), full_matrices=False).Vh[:2].T
            for kind, points in kinds.items():
                x, y = np.asarray(points @ axes).T
                area = 160 if kind == "text" else 22
                panel.scatter(x, y, area, marker=_MARKS.get(kind, "*"), label=kind, alpha=0.75)
            centre = dict(zip(kinds, F.normalize(centres, dim=1), strict=True))
            near = (f"{centre[k] @ centre['real target']:.3f}" for k in list(_MARKS)[:3])
            panel.set_title(f"{name}\ncosine to real: {', '.join(near)}")
        figure.legend(
            *panel.get_legend_handles_labels(),
            loc="outside lower center",
            ncols=5,
            title="The cosines are of the source, simulated and rectified centres",
        )
        return _picture(figure)
