"""Tells before a study starts that it will not fit on the disk."""

import shutil

import torch

from bus_core.cache.files import cache_dir
from bus_core.encoders.base import EMBEDDING_WIDTH
from bus_core.encoders.tops import FineTuned
from bus_core.encoders.trunks import Trunk
from bus_core.encoders.views import SIZE
from bus_core.errors import Halt
from bus_core.study.plan import Job, missing_embeddings

MEASURED_BYTES = 25_000
"""The largest view that is its own embedding."""


def bytes_needed(jobs: list[Job]) -> int:
    """What the jobs will add to the cache. This loads each encoder, so faulty weights are refused here too."""
    scans, trunks, total = jobs[0].scans, {}, 0
    for part, keys in missing_embeddings(jobs).items():
        trunk = Trunk(part, scans)
        missing = sum(not trunk.store.path(key).exists() for key in trunk.keys)
        if part.backbone.family == "measured":
            total += MEASURED_BYTES * (2 * missing + len(keys) * len(scans))
            continue
        encoder = trunk.encoder.cpu()
        with torch.no_grad():
            features = encoder.trunk(torch.zeros(1, SIZE, SIZE, dtype=torch.uint8)) if missing else {}
        trunks[part.trunk_key] = missing * (SIZE**2 + sum(values.nbytes for values in features.values()))
        if part.mode == "tuned":
            # Twice: the weights are also an artifact, which is staged on this disk and often stays there.
            total += 2 * len(keys) * sum(values.nbytes for values in FineTuned(encoder).learned().values())
        total += len(keys) * len(scans) * 4 * (EMBEDDING_WIDTH if part.mode == "tuned" else encoder.width)
    return total + sum(trunks.values())


def check_space(jobs: list[Job]) -> None:
    cache_dir().mkdir(parents=True, exist_ok=True)
    needed, free = bytes_needed(jobs), shutil.disk_usage(cache_dir()).free
    if needed > free:
        raise Halt(
            f"The study needs about {needed / 1e9:.2f} GB in {cache_dir()}, and {free / 1e9:.2f} GB are free. "
            "Free some space (see `bus cache`), or move the cache with BUS_CACHE_DIR."
        )
