"""The cache key of a part's embeddings."""

import pandas as pd

from bus_core.cache.files import digest
from bus_core.cache.keys import code_digest, library_versions
from bus_core.config import FineTuning
from bus_core.data.folds import Fold
from bus_core.encoders.prepared import input_keys
from bus_core.encoders.spec import Part

_CODE = {
    "frozen": (),
    "tuned": ("utils/training.py",),
    "lesion": ("encoders/finder.py", "encoders/maps.py", "encoders/lesion.py"),
    "found": ("encoders/finder.py", "encoders/maps.py", "encoders/found.py"),
    "column": ("encoders/columns.py",),
}


def embedding_key(part: Part, scans: pd.DataFrame, fold: Fold, fine_tuning: FineTuning, seed: int) -> str:
    inputs = [part.trunk_key, part.mode, [(step.folder, input_keys(step, scans)) for step in part.training_inputs]]
    code = code_digest("encoders/tops.py", "encoders/embedding.py", *_CODE[part.mode])
    if part.mode == "frozen":
        return digest(inputs, code)
    splits = [rows.tolist() for rows in (fold.train, fold.validation, fold.test)]
    if part.mode == "tuned":
        labels = [scans["label"].to_numpy()[rows].tolist() for rows in splits[:2]]
        taught = [fine_tuning.model_dump(), labels]
    else:
        taught = [scans["source"].tolist(), scans["has_outline"].tolist()]
    return digest(inputs, code, splits, taught, seed, library_versions()["torch"])
