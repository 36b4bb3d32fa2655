"""The disk space and the time that a study's encoders will need, told before it starts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from bus_core.encoders.feature_cache import FeatureCache
from bus_core.encoders.inputs.steps import preprocess
from bus_core.encoders.job import EncoderJob, missing_embeddings
from bus_core.encoders.parts import PASS_THROUGH
from bus_core.encoders.pipeline import Pipeline


def bytes_needed(jobs: Sequence[EncoderJob]) -> int:
    """What the jobs of one study will add to the cache. This loads each network, so faulty weights are refused too."""
    scans, device, trunks, total = jobs[0].scans, jobs[0].device, {}, 0
    pixels = np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8)
    for part, keys in missing_embeddings(jobs).items():
        if part.blueprint == PASS_THROUGH:
            continue  # Handcrafted features and columns are small.
        examples = preprocess(part.inputs, pixels, pixels > 0)
        for trunk in reversed(part.trunks):
            cache = FeatureCache(trunk, pd.concat([scans, jobs[0].normal]) if part.checks_lesion else scans, device)
            pipeline = Pipeline(trunk, cache.network, cache.device)
            variants = list(map(pipeline.extract, examples))
            for example, features, store in zip(examples, variants, cache.stores, strict=True):
                count = sum(not store.path(key).exists() for key in cache.keys)
                # The cache holds nearly all of the features in half precision.
                trunks[store.folder] = count * (example["input"].nbytes + sum(2 * x.numel() for x in features.values()))
        # Twice: the weights are also an artifact, which is staged on this disk and often stays there.
        total += 2 * len(keys) * sum(values.nbytes for values in pipeline.learned().values())
        total += len(keys) * len(scans) * pipeline.embed(variants).embeddings.nbytes
    return total + sum(trunks.values())


def tuning_seconds(jobs: Sequence[EncoderJob]) -> float:
    """How long the long fine-tunings of one study will take if none stops early. Their inputs must be prepared."""
    total = 0.0
    for part, keys in missing_embeddings(jobs).items():
        if jobs[0].trains_long(part):
            from bus_core.encoders.tuning.tuner import FineTuner

            cache = FeatureCache(part, jobs[0].scans, jobs[0].device)
            pipeline = Pipeline(part, cache.network, cache.device)
            masks = torch.zeros(len(cache.keys), 8, 8) if pipeline.finder else None
            step, passed = FineTuner(pipeline, cache, jobs[0], masks).seconds_per_scan()
            by_key = {key: job for job in jobs for key in job.embedding_keys}
            for job in (by_key[key] for key in keys):
                epoch = step * len(job.fold.train) + passed * len(job.fold.validation)
                total += job.recipe.epochs * epoch + passed * len(job.scans)
    return total
