"""The model as MLflow loads and serves it. This file is stored with each model, in place of a pickle.

A program that has already imported `bus_core` runs the stored copy against its own, newer `bus_core`. So this file
uses one name, which every later release keeps.
"""

from pathlib import Path
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from bus_core.model.predictor import Predictor


class ServedModel(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        self.predictor = Predictor(Path(context.artifacts["model"]))

    def predict(self, context: Any, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        return self.predictor.predict_records(model_input)


set_model(ServedModel())
