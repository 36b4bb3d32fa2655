"""Any scikit-learn classifier as a head."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bus_core.errors import BusError
from bus_core.heads.base import GraphBatch, Head, TrainingData, as_logits
from bus_core.heads.settings import EstimatorSettings
from bus_core.utils.estimators import build_estimator


class Estimator(Head):
    """A fitted classifier could only be stored as a pickle. So its labels and seed are stored, to refit it."""

    Settings = EstimatorSettings
    labels: Tensor
    seed: Tensor

    def __init__(self, settings: EstimatorSettings, widths: list[int], kind: str) -> None:
        super().__init__(settings, widths)
        self.estimator: Any = build_estimator(kind, settings.model_dump())
        self.register_buffer("labels", torch.zeros(0, dtype=torch.long))
        self.register_buffer("seed", torch.tensor(0))

    def fit(self, data: TrainingData) -> None:
        self.labels, self.seed = data.train_labels, torch.tensor(torch.initial_seed() % 2**32)
        self.refit(data.train.x[data.train.rows])

    def refit(self, x: Tensor) -> None:
        """`x` has the z-scored embeddings of the training scans."""
        # A classifier without a `random_state` may draw from NumPy's global generator.
        before = np.random.get_state()  # noqa: NPY002
        np.random.seed(int(self.seed))  # noqa: NPY002
        try:
            if hasattr(self.estimator, "get_params"):
                unset = [name for name, value in self.estimator.get_params().items() if value is None]
                self.estimator.set_params(**{name: int(self.seed) for name in unset if name.endswith("random_state")})
            self.estimator.fit(x.double().numpy(), self.labels.numpy())
        finally:
            np.random.set_state(before)  # noqa: NPY002

    def forward(self, batch: GraphBatch) -> Tensor:
        x = batch.x[batch.rows].double().numpy()
        if hasattr(self.estimator, "predict_proba"):
            return torch.tensor(self.estimator.predict_proba(x)).double().log()
        arguments = self.estimator.get_params() if hasattr(self.estimator, "get_params") else {}
        if self.class_count > 2 and any(n.endswith("function_shape") and v == "ovo" for n, v in arguments.items()):
            raise BusError("`decision_function_shape: ovo` scores pairs of classes, not classes. Use `ovr`.")
        # asinh keeps the order and the sign, and keeps large margins from all rounding to a probability of 1.
        return as_logits(torch.tensor(self.estimator.decision_function(x)).asinh())
