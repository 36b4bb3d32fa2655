"""Tells before a study starts that it will not fit on the disk."""

import shutil

import numpy as np
import torch

from bus_core.cache.files import cache_dir
from bus_core.encoders.device import device
from bus_core.encoders.embedding import TOPS
from bus_core.encoders.preprocessing import preprocess
from bus_core.encoders.trunks import Trunk, run_trunk
from bus_core.errors import Halt
from bus_core.study.plan import Job, missing_embeddings

MEASURED_BYTES = 25_000
"""The size of `hog`, which is taken for every input that is its own embedding."""


@torch.no_grad()
def bytes_needed(jobs: list[Job]) -> int:
    """What the jobs will add to the cache. This loads each encoder, so faulty weights are refused here too."""
    scans, trunks, total = jobs[0].scans, {}, 0
    pixels = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    for part, keys in missing_embeddings(jobs).items():
        trunk = Trunk(part, scans)
        missing = [sum(not store.path(key).exists() for key in trunk.keys) for store in trunk.stores]
        if part.backbone.family == "measured":
            total += MEASURED_BYTES * (2 * missing[0] + len(keys) * len(scans))
            continue
        encoder = trunk.encoder.to(device())
        top, variants = TOPS[part.mode](encoder).to(device()).eval(), []
        examples = preprocess(part.inputs, pixels, pixels > 0)
        for example, store, count in zip(examples, trunk.stores, missing, strict=True):
            features = run_trunk(encoder, {name: values[None] for name, values in example.items()})
            trunks[store.folder] = count * (
                example["input"].nbytes + sum(values.nbytes for values in features.values())
            )
            variants.append({name: values.float() for name, values in features.items()})
        # Twice: the weights are also an artifact, which is staged on this disk and often stays there.
        total += 2 * len(keys) * sum(values.nbytes for values in top.learned().values())
        total += len(keys) * len(scans) * top.embed(variants).nbytes
    return total + sum(trunks.values())


def check_space(jobs: list[Job]) -> None:
    cache_dir().mkdir(parents=True, exist_ok=True)
    needed, free = bytes_needed(jobs), shutil.disk_usage(cache_dir()).free
    if needed > free:
        raise Halt(
            f"The study needs about {needed / 1e9:.2f} GB in {cache_dir()}, and {free / 1e9:.2f} GB are free. "
            "Free some space (see `bus cache`), or move the cache with BUS_CACHE_DIR."
        )
