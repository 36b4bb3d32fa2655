"""The model as MLflow loads and serves it. This file is stored with each model, in place of a pickle."""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from bus_core.model.predictor import Predictor
from bus_core.model.scoring import score_all, to_table


class ServedModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.predictor = Predictor(Path(context.artifacts["model"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        """A row for each row of `image`, and perhaps `mask`: the bytes of files in any format that we read."""
        masks = model_input.get("mask", [None] * len(model_input))
        scans = [
            (image, [mask] if isinstance(mask, bytes) else [])
            for image, mask in zip(model_input["image"], masks, strict=True)
        ]
        return to_table(self.predictor, score_all(self.predictor, scans))


set_model(ServedModel())
