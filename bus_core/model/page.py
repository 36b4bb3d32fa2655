"""The page of `bus predict --page`: each scan with its answer, its lesion and its class map."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from bus_core.data.images.reading import read_image
from bus_core.data.locations import known_scans
from bus_core.data.masks.reading import MaskSource
from bus_core.errors import BusError
from bus_core.model.inference.batch import Batch
from bus_core.model.inference.prediction import Result
from bus_core.model.inference.views import Answer
from bus_core.model.predictor import Predictor
from bus_core.reporting.pages.pictures import MEDIUM, SMALL, local_picture, overlay, picture, read_to_draw
from bus_core.utils.outputs import set_aside
from bus_core.utils.pages import render


def write_explanation(
    model: Predictor, batch: Batch, results: Sequence[Result], answers: Sequence[Answer], page: Path
) -> None:
    """`results` has one for each scan, and `answers` one for each row of the table. An earlier page is set aside."""
    show_training, files = batch.options.show_training, [entry.file for entry in batch.entries]
    with ThreadPoolExecutor(4) as pool:
        cases = list(pool.map(partial(_case, model, show_training), files, batch.masks, results))
    together = [([files[number] for number in scans], result) for scans, result in answers if len(scans) > 1]
    if page.is_file():
        set_aside(page)
    render("predictions.html", page, model=model, cases=cases, together=together, show_training=show_training)


def _case(
    model: Predictor, show_training: bool, file: Path, masks: Sequence[MaskSource], prediction: Result
) -> dict[str, Any]:
    if isinstance(prediction, BusError):
        return {"file": file, "error": str(prediction)}
    pixels, mask = read_to_draw(file, masks) if prediction.frames == 1 else (read_image(file, prediction.frame), None)
    nearest = dict(model.neighbours(prediction)) if model.record and prediction.has_verdict else {}
    local = known_scans(nearest if show_training else (), model.manifest.study.run_id)
    return {
        "file": file,
        "error": "",
        "prediction": prediction,
        "seen": model.has_seen(pixels),
        "picture": picture(pixels, MEDIUM, mask, prediction.lesion),
        "overlay": overlay(prediction.class_map),
        "neighbours": [
            {"label": label, "name": scan.file.name if scan else "", "picture": local_picture(scan, SMALL)}
            for scan, label in zip(map(local.get, nearest), nearest.values(), strict=True)
        ],
    }
