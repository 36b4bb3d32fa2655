"""The trunk cache: each scan passes through a frozen trunk once, and every fold, epoch and study reads the result."""

from collections.abc import Sequence
from functools import lru_cache, partial
from operator import call
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from bus_core.cache.arrays import ArrayCache, Arrays
from bus_core.cache.bucket import Bucket
from bus_core.cache.files import lock
from bus_core.encoders.base import Encoder, Features, build_encoder
from bus_core.encoders.catalogue import Backbone
from bus_core.encoders.cpu import quick_linear_layers, sharing_cores
from bus_core.encoders.device import device, mixed_precision
from bus_core.encoders.plugin import PluginEncoder
from bus_core.encoders.prepared import input_keys
from bus_core.encoders.preprocessing import SIZE, Preprocessing
from bus_core.encoders.spec import Part
from bus_core.encoders.weights import exact_weights
from bus_core.errors import BusError
from bus_core.utils.progress import say, track

Rows = Sequence[int] | np.ndarray | torch.Tensor
CPU_BATCH, GPU_BATCH = 8, 64
"""At the usual size. Larger pictures come in smaller batches."""
MAX_HELD_BYTES = 600_000_000
"""Training reads each scan many times, so this much stays in memory."""


class Trunk:
    """One part's trunk output for a table of scans."""

    def __init__(self, part: Part, scans: pd.DataFrame, bucket: Bucket | None = None) -> None:
        self.part, self.scans, self.bucket = part, scans, bucket
        self.keys = input_keys(part.inputs[0], scans)
        self.stores = [ArrayCache(f"trunks/{key}", bucket) for key in part.trunk_keys]
        """One for each variant."""
        self._held: dict[tuple[int, int, str], Features] = {}
        self._held_bytes = 0

    @property
    def encoder(self) -> Encoder:
        part = self.part
        weights = exact_weights(part.backbone, part.weights, self.bucket)
        return _loaded(part.backbone, weights, part.module, part.layers, part.weights)

    def fill(self) -> int:
        """Compute what is missing or damaged, and return how many scans that was."""
        with lock(self.part.trunk_key):
            missing = [store.gather(self.keys) for store in self.stores]
            if not (count := len(set().union(*missing))):
                return 0
            say(f"Encoding {count} scans with {self.part.backbone.architecture}.", public=True)
            encoder = self.encoder.to(device())
            pixels = (CPU_BATCH if device() == "cpu" else GPU_BATCH) * SIZE**2
            batches = [
                partial(_encode, encoder, inputs, store, keys[start : start + size])
                for step, store, keys in zip(self.part.inputs, self.stores, missing, strict=True)
                for inputs, size in [(self.inputs(step, keys), max(pixels // step.side**2, 1))]
                for start in range(0, len(keys), size)
            ]
            with sharing_cores() as pool:
                # Other encoders use hooks or a user's code, which threads may not share.
                each = pool.map if device() == "cpu" and self.part.backbone.family == "vit" else map
                for _ in track(each(call, batches), "Encoding", total=len(batches)):
                    pass
            return count

    def features(self, rows: Rows, variant: int = 0, precision: str = "float32") -> Features:
        """What is cached in half precision comes in `precision`, and all else in float32."""
        entries, batch = [self._entry(int(row), variant, precision) for row in rows], {}
        for name, first in entries[0].items():
            kind = getattr(torch, precision) if first.dtype in (torch.float16, torch.bfloat16) else torch.float32
            batch[name] = torch.stack([entry[name] for entry in entries]).to(device(), kind)
        return batch

    def variants(self, rows: Rows, precision: str = "float32") -> list[Features]:
        return [self.features(rows, variant, precision) for variant in range(len(self.stores))]

    def inputs(self, step: Preprocessing, keys: list[str]) -> ArrayCache:
        store = ArrayCache(step.folder, self.bucket)
        if store.gather(keys):
            raise BusError("Prepared scans vanished from the cache during the study. Repeat the command.", public=True)
        return store

    def _entry(self, row: int, variant: int, precision: str) -> Features:
        if not (entry := self._held.get((row, variant, precision))):
            entry = {name: torch.from_numpy(array) for name, array in self.stores[variant].read(self.keys[row]).items()}
            if precision == "bfloat16":  # Going through float32 is many times quicker.
                entry |= {name: x.float().bfloat16() for name, x in entry.items() if x.dtype == torch.float16}
            if self.part.mode != "frozen" and self._held_bytes < MAX_HELD_BYTES:
                self._held[row, variant, precision] = entry
                self._held_bytes += sum(values.nbytes for values in entry.values())
        return entry


def _encode(encoder: Encoder, inputs: ArrayCache, store: ArrayCache, keys: list[str]) -> None:
    arrays = {name: values.cpu().numpy() for name, values in run_trunk(encoder, inputs.stack(keys)).items()}
    for row, key in enumerate(keys):
        store.write(key, {name: values[row] for name, values in arrays.items()})


@torch.inference_mode()
def run_trunk(encoder: Encoder, batch: Arrays) -> Features:
    """The trunk's output for a batch of preprocessed scans. Their frames are passed on."""
    tensors = {name: torch.from_numpy(values).to(device()) for name, values in batch.items()}
    with mixed_precision(), quick_linear_layers():
        return encoder.trunk(tensors.pop("input")) | tensors


@lru_cache(maxsize=2)
def _loaded(backbone: Backbone, weights: Path | None, module: str, layers: tuple[int, ...], key: str) -> Encoder:
    """`key` names the weights' content, since a file may be overwritten while a notebook lives on."""
    encoder = build_encoder(backbone, weights, module, layers)
    if isinstance(encoder, PluginEncoder):
        encoder.check_code(key)
    return encoder
