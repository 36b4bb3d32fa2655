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
from bus_core.encoders.columns import Column
from bus_core.encoders.device import device
from bus_core.encoders.finder import FindsLesion
from bus_core.encoders.found import FoundPooling
from bus_core.encoders.lesion import LesionPooling
from bus_core.encoders.maps import dice
from bus_core.encoders.spec import Part
from bus_core.encoders.tops import FineTuned, Frozen, TrainValSplit
from bus_core.encoders.trunks import Trunk
from bus_core.utils.training import Epoch

TOPS: dict[str, type[Frozen]] = {
    "frozen": Frozen,
    "tuned": FineTuned,
    "lesion": LesionPooling,
    "found": FoundPooling,
    "column": Column,
}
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
    """For each scan, the Dice score of the found lesion; NaN without an outline."""


def embed(
    part: Part, key: str, scans: pd.DataFrame, fold: Fold, recipe: FineTuning, seed: int, bucket: Bucket | None
) -> Embedding:
    """Embeddings of all scans, by the part as trained on the fold. `key` names all that they depend on."""
    store = ArrayCache("embeddings", bucket)
    with lock(key):
        if store.gather([key]):
            store.write(key, _compute(Trunk(part, scans, bucket), fold, recipe, seed))
    arrays = store.read(key)
    variants, curve = arrays.pop("embeddings"), [Epoch(int(row[0]), *row[1:]) for row in arrays.pop("curve").tolist()]
    found, scores = arrays.pop("found", None), arrays.pop("dice", None)
    return Embedding(variants.mean(0), curve, arrays, variants if len(variants) > 1 else None, found, scores)


def _compute(trunk: Trunk, fold: Fold, recipe: FineTuning, seed: int) -> Arrays:
    trunk.fill()
    labels = torch.tensor(trunk.scans["label"].to_numpy())
    train, validation = torch.tensor(fold.train), torch.tensor(fold.validation)
    encoder = trunk.encoder  # Loading it may draw random numbers, so that comes before the seed.
    torch.manual_seed(seed)
    top = TOPS[trunk.part.mode](encoder).to(device())
    curve = top.fit(trunk, TrainValSplit(train, labels[train], validation, labels[validation]), recipe)
    learned = {name: value.cpu().numpy() for name, value in top.learned().items()}
    return {"curve": np.array(curve, dtype=float), **_outputs(top.eval(), trunk), **learned}


@torch.no_grad()
def _outputs(top: Frozen, trunk: Trunk) -> Arrays:
    batches = map(trunk.variants, torch.arange(len(trunk.scans)).split(BATCH))
    if not isinstance(top, FindsLesion):
        return {"embeddings": torch.cat([top.embed(variants).cpu() for variants in batches], 1).numpy()}
    embeddings, maps = [], []
    for variants in batches:
        lesions = top.locate(variants)
        embeddings.append(top.embed(variants, lesions).cpu())
        maps.append(lesions.cpu())
    found, scores = torch.cat(maps), np.full(len(trunk.scans), np.nan, np.float32)
    if len(rows := np.flatnonzero(trunk.scans["has_outline"])):
        scores[rows] = dice(found[rows] > 0.5, top.outlines(trunk, rows)).numpy()
    return {
        "embeddings": torch.cat(embeddings, 1).numpy(),
        "found": (255 * found).round().byte().numpy(),
        "dice": scores,
    }
