"""One part's embeddings of one fold. Heads, trials and later studies reuse them from the cache."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from bus_core.cache.arrays import ArrayCache, Arrays
from bus_core.cache.bucket import Bucket
from bus_core.cache.files import lock
from bus_core.config import FineTuning
from bus_core.data.folds import Fold
from bus_core.encoders.device import device
from bus_core.encoders.lesion import LesionPooling
from bus_core.encoders.spec import Part
from bus_core.encoders.tops import FineTuned, Frozen, TrainValSplit
from bus_core.encoders.trunks import Trunk
from bus_core.utils.training import Epoch

TOPS: dict[str, type[Frozen]] = {"frozen": Frozen, "tuned": FineTuned, "lesion": LesionPooling}
BATCH = 32


@dataclass(frozen=True)
class Embedding:
    values: np.ndarray
    curve: list[Epoch]
    learned: Arrays
    variants: np.ndarray | None = None
    """Shape (variants, scans, width), where the part has variants of each scan. `values` is their mean."""
    found: np.ndarray | None = None
    """Shape (scans, rows, columns), uint8: the found lesion's probability from 0 to 255, over the whole scan."""
    dice: np.ndarray | None = None
    """For each scan, the Dice score of the found lesion; NaN without a mask."""


def embed(
    part: Part, key: str, scans: pd.DataFrame, fold: Fold, recipe: FineTuning, seed: int, bucket: Bucket | None
) -> Embedding:
    """Embeddings of all scans, by the part as trained on the fold. `key` names all that they depend on."""
    store = ArrayCache("embeddings", bucket)
    with lock(key):
        if store.gather([key]):
            store.write(key, _compute(Trunk(part, scans, bucket), fold, recipe, seed))
    arrays = store.read(key)
    values, curve = arrays.pop("embeddings"), arrays.pop("curve")
    return Embedding(values, [Epoch(int(row[0]), *row[1:]) for row in curve.tolist()], arrays)


def _compute(trunk: Trunk, fold: Fold, recipe: FineTuning, seed: int) -> Arrays:
    trunk.fill()
    labels = torch.tensor(trunk.scans["label"].to_numpy())
    train, validation = torch.tensor(fold.train), torch.tensor(fold.validation)
    encoder = trunk.encoder  # Loading it may draw random numbers, so that comes before the seed.
    torch.manual_seed(seed)
    top = TOPS[trunk.part.mode](encoder).to(device())
    curve = top.fit(trunk, TrainValSplit(train, labels[train], validation, labels[validation]), recipe)
    top.eval()
    with torch.no_grad():
        embeddings = torch.cat([top(trunk.features(rows)).cpu() for rows in torch.arange(len(labels)).split(BATCH)])
    learned = {name: value.cpu().numpy() for name, value in top.learned().items()}
    return {"embeddings": embeddings.numpy(), "curve": np.array(curve, dtype=float), **learned}
