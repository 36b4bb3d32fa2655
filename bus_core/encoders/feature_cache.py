"""Each scan passes through a frozen trunk once, and every fold, epoch and study reads the result from the cache."""

import copy
from collections.abc import Sequence
from functools import lru_cache, partial
from operator import call
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from bus_core.cache.arrays import ArrayCache
from bus_core.cache.bucket import Bucket
from bus_core.cache.files import lock
from bus_core.encoders.inputs.pictures import SIZE
from bus_core.encoders.inputs.prepared import prepared
from bus_core.encoders.job import feature_keys, trunk_device
from bus_core.encoders.networks.base import Features, Network
from bus_core.encoders.networks.cpu import CPU_BATCH, on_all_cores
from bus_core.encoders.parts import Blueprint, Part
from bus_core.runtime import Device
from bus_core.utils.progress import say, track

Rows = Sequence[int] | np.ndarray | torch.Tensor
GPU_BATCH = 64
"""At the usual size. Larger pictures come in smaller batches."""
MAX_HELD_BYTES = 130_000_000
"""Training reads each scan many times, so this much stays in memory."""


class FeatureCache:
    """The output of one part's trunk for the scans of a `scan_table`."""

    def __init__(self, part: Part, scans: pd.DataFrame, device: Device, bucket: Bucket | None = None) -> None:
        self.part, self.device, self.bucket = part, trunk_device([part], device), bucket
        self.keys = part.inputs[0].keys(scans)
        self.stores = [ArrayCache(f"trunks/{key}", bucket) for key in feature_keys(part, device)]
        """One for each variant."""
        self._held: dict[tuple[int, int, str], Features] = {}
        self._room = MAX_HELD_BYTES if part.learns else 0

    @property
    def network(self) -> Network:
        return _loaded(self.part.blueprint, self.part.weights_file(self.bucket), self.device.name)

    @property
    def for_readout(self) -> Network:
        """The network for a fold that starts from this cache. A transformer then needs none of its trunk's weights."""
        blueprint = self.part.blueprint
        if blueprint.tuned or not blueprint.is_plain_transformer:
            return self.network
        return _without_trunk(blueprint, self.part.weights_file(self.bucket), self.device.name)

    @property
    def allows_threads(self) -> bool:
        return self.device.is_cpu and self.network.is_thread_safe

    def fill(self) -> int:
        """Compute what is missing or damaged, and return how many scans that was."""
        with lock(feature_keys(self.part, self.device)):
            missing = [store.gather(self.keys) for store in self.stores]
            if not (count := len(set().union(*missing))):
                return 0
            say(f"Encoding {count} scans with {self.part.title}.", public=True)
            network, batches = self.network, []
            pixels = (CPU_BATCH if self.device.is_cpu else GPU_BATCH) * SIZE**2
            for step, store, keys in zip(self.part.inputs, self.stores, missing, strict=True):
                encode = partial(self._encode, network, prepared(step, keys, self.bucket), store)
                size = max(pixels // getattr(step, "side", SIZE) ** 2, 1)
                batches += [partial(encode, keys[start : start + size]) for start in range(0, len(keys), size)]
            list(track(on_all_cores(call, batches, self.allows_threads), "Encoding", total=len(batches)))
            return count

    def read(self, rows: Rows, variant: int = 0, precision: str = "float32") -> Features:
        """One variant of these scans. What is cached in half precision comes in `precision`, all else in float32."""
        entries, batch = [self._entry(int(row), variant, precision) for row in rows], {}
        for name, first in entries[0].items():
            kind = getattr(torch, precision) if first.dtype in (torch.float16, torch.bfloat16) else torch.float32
            batch[name] = torch.stack([entry[name] for entry in entries]).to(self.device.name, kind)
        return batch

    def _entry(self, row: int, variant: int, precision: str) -> Features:
        if not (entry := self._held.get((row, variant, precision))):
            entry = {name: torch.from_numpy(array) for name, array in self.stores[variant].read(self.keys[row]).items()}
            if precision == "bfloat16":  # Going through float32 is many times quicker.
                entry |= {name: x.float().bfloat16() for name, x in entry.items() if x.dtype == torch.float16}
            if self._room > 0:
                self._held[row, variant, precision] = entry
                self._room -= sum(values.nbytes for values in entry.values())
        return entry

    def _encode(self, network: Network, inputs: ArrayCache, store: ArrayCache, keys: list[str]) -> None:
        features = network.extract(inputs.stack(keys), self.device)
        arrays = {name: values.cpu().numpy() for name, values in features.items()}
        for row, key in enumerate(keys):
            store.write(key, {name: values[row] for name, values in arrays.items()})


def forget_networks() -> None:
    """Free the whole networks, with their packed weights."""
    _loaded.cache_clear()


@lru_cache(maxsize=2)
def _loaded(blueprint: Blueprint, weights: Path | None, device: str) -> Network:
    """Each device has its own copy, so a network is never moved while another study uses it."""
    return blueprint.build(weights).to(device)


@lru_cache(maxsize=2)
def _without_trunk(blueprint: Blueprint, weights: Path | None, device: str) -> Network:
    """A copy, because a single weight of the original would keep its whole file mapped in memory."""
    network = blueprint.build(weights)
    return copy.deepcopy(network, {id(block): torch.nn.Identity() for block in network.blocks}).to(device)
