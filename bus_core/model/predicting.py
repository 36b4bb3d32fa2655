"""`bus predict` as a function."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from bus_core.errors import BusError, explaining_os_errors
from bus_core.model.inference.batch import AnyPath, Batch
from bus_core.model.inference.prediction import IF_REAL
from bus_core.model.predictor import Predictor, load_model
from bus_core.model.request import PredictOptions
from bus_core.utils.progress import say


@explaining_os_errors()
def predict(model: AnyPath | Predictor, scans: AnyPath | Iterable[AnyPath], **options: Any) -> pd.DataFrame:
    """Score files, folders or sheets.

    Args:
        model: Such as `ready:breast` or `models:/lesions@champion`; a model's folder; or the result of `load_model`.
        scans: An image or a clip, a folder of them or a sheet with the column `file`; or a list of those.
        **options: Those of `bus predict`: `masks`, `box`, `values`, `together`, `save_masks`, `page`,
            `show_training`, `frames`, `device`, `columns`, `labels` and `patient_folders`.

    Returns:
        The table that `bus predict` prints: a row for each scan or, with `together`, for each lesion. A file that
        cannot be scored has its reason under `error`.

    Example:
        table = predict("models:/lesions@champion", ["a.dcm", "b.dcm"], together=True, values={"age": 54})
    """
    request = PredictOptions.checked(options, "The options")
    predictor = model if isinstance(model, Predictor) else load_model(model, request.device)
    batch = Batch(predictor, scans, request)
    results = batch.score()
    answers = batch.answers(results)
    if predictor.manifest.simulated:
        say("The model was trained on simulated scans.")
    scored = [result for result in results if not isinstance(result, BusError)]
    if any(result.has_verdict and result.lesion_found for result in scored):
        say(IF_REAL)
    if withheld := sum(not isinstance(row.result, BusError) and bool(row.result.withheld) for row in answers):
        say(f"{withheld} of {len(answers)} rows got no decision; the column `remarks` says why.")
    if empty := sum(result.lesion_found is False and not result.withheld for result in scored):
        say(f"No lesion was found in {empty} of {len(results)} scans; the column `lesion_found` says which.")
    if failed := sum(isinstance(result, BusError) for result in results):
        say(f"{failed} of {len(results)} files could not be scored; the column `error` says why.")
    if request.page:
        from bus_core.model.page import write_explanation

        write_explanation(predictor, batch, results, answers, request.page)
        say(f"Page: {request.page.absolute()}")
    return batch.table(answers)
