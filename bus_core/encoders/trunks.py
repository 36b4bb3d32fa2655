"""The trunk cache: each scan passes through a frozen trunk once, and every fold, epoch and study reads the result."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from bus_core.cache.arrays import ArrayCache, Arrays
from bus_core.cache.bucket import Bucket
from bus_core.cache.files import lock
from bus_core.encoders.base import Encoder, Features, build_encoder
from bus_core.encoders.catalogue import Backbone
from bus_core.encoders.device import device, mixed_precision
from bus_core.encoders.prepared import view_keys
from bus_core.encoders.spec import Part, view_folder
from bus_core.encoders.weights import exact_weights
from bus_core.errors import BusError
from bus_core.utils.progress import say, track


class Trunk:
    """One part's trunk output for a table of scans."""

    def __init__(self, part: Part, scans: pd.DataFrame, bucket: Bucket | None = None) -> None:
        self.part, self.scans, self.bucket = part, scans, bucket
        self.keys = view_keys(part.view, scans)
        self.store = ArrayCache(f"trunks/{part.trunk_key}", bucket)

    @property
    def encoder(self) -> Encoder:
        part = self.part
        return _loaded(part.backbone, exact_weights(part.backbone, part.weights, self.bucket), part.weights)

    def fill(self) -> int:
        """Compute what is missing or damaged, and return how many scans that was."""
        with lock(self.part.trunk_key):
            missing = self.store.gather(self.keys)
            if not missing:
                return 0
            say(f"Running the trunk of {self.part.backbone.architecture} on {len(missing)} scans.")
            views, encoder = self.views(self.part.view, missing), self.encoder.to(device())
            # On a CPU, small batches stay in its caches and are quicker.
            size = 4 if device() == "cpu" else 64
            for start in track(range(0, len(missing), size), "Trunk"):
                keys = missing[start : start + size]
                with torch.inference_mode(), mixed_precision():
                    features = encoder.trunk(torch.from_numpy(views.stack(keys)["view"]).to(device()))
                for row, key in enumerate(keys):
                    self.store.write(key, {name: values[row].cpu().numpy() for name, values in features.items()})
            return len(missing)

    def features(self, rows: Sequence[int] | np.ndarray | torch.Tensor) -> Features:
        return on_device(self.store.stack([self.keys[row] for row in rows]))

    def views(self, view: str, keys: list[str]) -> ArrayCache:
        store = ArrayCache(view_folder(view), self.bucket)
        if store.gather(keys):
            raise BusError("Prepared scans vanished from the cache during the study. Repeat the command.")
        return store


def on_device(arrays: Arrays) -> Features:
    return {name: torch.from_numpy(array).to(device()).float() for name, array in arrays.items()}


@lru_cache(maxsize=2)
def _loaded(backbone: Backbone, weights: Path | None, _sha256: str) -> Encoder:
    """The digest is part of the key, since a file may be overwritten while a notebook lives on."""
    return build_encoder(backbone, weights)
