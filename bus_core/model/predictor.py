"""A finished model, as users and MLflow load it.

The entry point that is stored with every model imports `Predictor` from here, so this path is part of the format.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import SafetensorError

from bus_core.errors import BusError, explaining_os_errors
from bus_core.formats.model_files import ModelFiles
from bus_core.model import card
from bus_core.model.inference.batch import AnyPath, Batch, score_records
from bus_core.model.inference.ensemble import Ensemble
from bus_core.model.inference.prediction import Prediction, combine
from bus_core.model.inference.scorer import distances
from bus_core.model.inference.self_check import run_check
from bus_core.model.request import PredictOptions
from bus_core.runtime import Device
from bus_core.tracking.download import stored_model
from bus_core.utils.folders import READY


@explaining_os_errors()
def load_model(uri: AnyPath, device: str = "") -> "Predictor":
    """Load a model with the installed code. The code that is stored with the model is not run.

    Args:
        uri: `ready:breast`, `models:/NAME@champion`, `models:/NAME/3` or a model's folder.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. It holds for this model alone.

    Example:
        load_model("models:/lesions@champion").predict("scan.dcm").probability
    """
    chosen = Device.choose(device)
    with stored_model(str(uri)) as model:
        return Predictor(*model, chosen)


class Predictor(Ensemble):
    """An ensemble that has a name and has passed its self-check. Threads may share it."""

    combine = staticmethod(combine)

    def __init__(self, folder: Path, name: str = "model", version: str = "", device: Device | None = None) -> None:
        self.name, self.version = name, version
        """As registered. A model from a folder has the folder's name, and no version."""
        try:
            files = ModelFiles.read(folder)
            super().__init__(files, device or Device.choose())
            if files.check:
                run_check(self, files.check)
        except (OSError, KeyError, ValueError, RuntimeError, SafetensorError) as error:
            cause = " ".join(str(error).split())[:200]
            raise BusError(
                f"The model cannot be loaded ({cause}). Copy its folder again, or promote it anew."
            ) from error

    @property
    def title(self) -> str:
        """The URI of its version. It may be published, so it never holds a path."""
        if self.version:
            return f"models:/{self.name}/{self.version}"
        return self.name if self.name == READY else "a model from a folder"

    @property
    def meaning(self) -> str:
        """What the score means, in a few plain sentences."""
        return card.meaning(self)

    @property
    def finds_lesion(self) -> bool:
        """Whether the model outlines the lesion, and so takes a box."""
        return self.encoder.finds_lesion

    def predict_files(self, paths: AnyPath | Iterable[AnyPath]) -> pd.DataFrame:
        """The table of `bus predict` for files, folders or sheets, with a row for each scan."""
        batch = Batch(self, paths, PredictOptions())
        return batch.table(batch.answers(batch.score()))

    def predict_records(self, records: pd.DataFrame) -> pd.DataFrame:
        """The answer of the served model: a row for each record. docs/prediction.md lists a record's fields."""
        return self.table(score_records(self, records))

    def has_seen(self, pixels: np.ndarray, near: bool = True) -> str:
        """How these grey pixels match a training scan, or "". Without a training record, the answer is always ""."""
        return fingerprints.has_seen(pixels, near) if (fingerprints := self.fingerprints) else ""

    def neighbours(self, prediction: Prediction, count: int = 5) -> list[tuple[str, str]]:
        """Ids and class names of the nearest training scans of any fold."""
        if not self.record:
            raise BusError("The model has no record of its training scans, so it cannot find the most similar ones.")
        found: list[tuple[float, tuple[str, int]]] = []
        for labels, head, embedding in zip(self.record.labels, self.classifiers, prediction.embeddings, strict=True):
            found += zip(distances(head, embedding, head.reference).amin(0).tolist(), labels.items(), strict=True)
        return list(dict.fromkeys((scan, self.classes[label]) for _, (scan, label) in sorted(found)))[:count]

    def __repr__(self) -> str:
        title = f"{self.name}, version {self.version}" if self.version else self.name
        return f"<Model {title}: {self.encoder.name} with {self.manifest.head}>"
