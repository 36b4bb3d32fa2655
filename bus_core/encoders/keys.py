"""The cache key of a part's embeddings."""

import pandas as pd

from bus_core.cache.files import digest
from bus_core.cache.keys import code_digest, library_versions
from bus_core.config import FineTuning
from bus_core.data.folds import Fold
from bus_core.encoders.prepared import view_keys
from bus_core.encoders.spec import Part


def embedding_key(part: Part, scans: pd.DataFrame, fold: Fold, fine_tuning: FineTuning, seed: int) -> str:
    inputs = [part.trunk_key, part.mode, [view_keys(view, scans) for view in part.training_views]]
    code = code_digest("encoders/tops.py", "encoders/embedding.py", "utils/training.py")
    if part.mode == "frozen":
        return digest(inputs, code)
    labels = [scans["label"].to_numpy()[rows].tolist() for rows in (fold.train, fold.validation)]
    recipe = fine_tuning.model_dump() if part.mode == "tuned" else code_digest("encoders/lesion.py")
    return digest(
        inputs,
        code,
        [rows.tolist() for rows in (fold.train, fold.validation, fold.test)],
        labels,
        recipe,
        seed,
        library_versions()["torch"],
    )
