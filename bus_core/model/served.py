"""The model as MLflow loads and serves it. This file is stored with each model, in place of a pickle."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from bus_core.model.predictor import Predictor
from bus_core.model.scoring import Case, by_lesion, score_all, to_table


class ServedModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.predictor = Predictor(Path(context.artifacts["model"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """A row for each row. `image` and `mask` are the bytes of files; rows with one `lesion` share their answer."""
        rows = model_input.astype(object).where(model_input.notna(), None).to_dict("records")
        cases = [Case(row["image"], [row["mask"]] if row.get("mask") else [], _given(row, "box"), row) for row in rows]
        results = list(score_all(self.predictor, cases))
        return to_table(self.predictor, by_lesion(self.predictor, results, list(map(_lesion, rows))))


def _lesion(row: dict[str, Any]) -> tuple[str | None, ...] | None:
    """A lesion's id counts within its patient, and a patient's within its source."""
    return tuple(_given(row, name) for name in ("source", "patient", "lesion")) if _given(row, "lesion") else None


def _given(row: dict[str, Any], name: str) -> str | None:
    return None if row.get(name) is None else str(row[name]) or None


set_model(ServedModel())
