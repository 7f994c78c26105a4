"""The report of `eval` on unlabelled frames."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ulda.data.classes import Class
from ulda.evaluation.survey import SURE, Survey, SurveyedFrame
from ulda.reports.numbers import place
from ulda.reports.page import Strip, legend, mask_source, page, photo_source

FRAMES_SHOWN = 12


def _strip(frame: SurveyedFrame, models: Sequence[str], classes: Sequence[Class]) -> Strip:
    assert frame.pictures
    image, doubted, *masks = (
        np.array(Image.open(io.BytesIO(one)))
        for one in (frame.pictures.image, frame.pictures.doubted, *frame.pictures.masks)
    )
    pictures = [
        (
            model if sure is None else f"{model}: {sure:.0f}% sure",
            mask_source(mask, classes, doubted),
        )
        for model, sure, mask in zip(models, frame.confidence, masks, strict=True)
    ]
    return Strip(place(frame), [("frame", photo_source(image)), *pictures], legend(masks, classes))


def survey_page(survey: Survey, classes: Sequence[Class], provenance: dict[str, Any]) -> str:
    models = [one.model for one in survey.results]
    return page(
        "survey.html",
        provenance,
        survey=survey,
        classes={c.name: c for c in classes},
        strips=[_strip(frame, models, classes) for frame in survey.to_label[:FRAMES_SHOWN]],
        sure=SURE,
    )
