"""Class maps of a job's likely mistakes, for `errors.html`. The job knows neither the winner nor its threshold."""

import numpy as np
import pandas as pd
import torch

from bus_core.cache.arrays import Arrays
from bus_core.cache.bucket import Bucket
from bus_core.encoders.class_maps import SIDE, Slopes, class_maps
from bus_core.encoders.embedding import Embedding
from bus_core.encoders.feature_cache import FeatureCache
from bus_core.encoders.parts import NetworkPart
from bus_core.encoders.pipeline import Pipeline
from bus_core.evaluation.calibration import pool_views
from bus_core.heads.classifier import Classifier, Embedded
from bus_core.results.outcome import map_key
from bus_core.study.plan import Job
from bus_core.study.scoring import clip_rows

PER_CLASS = 50
"""Each head gets maps of this many test scans of each class: those whose label it finds least probable."""
BATCH = 16


def mistake_maps(
    job: Job, embedding: Embedding, heads: dict[str, tuple[Classifier, Embedded]], bucket: Bucket | None
) -> Arrays:
    """The maps by their `map_key`. An encoder without places and a head without a gradient have none."""
    if not any(isinstance(part, NetworkPart) for part in job.encoder.parts):
        return {}
    test, wanted, gradients, means = torch.tensor(job.fold.test), {}, list[torch.Tensor](), []
    for name, (head, fold) in heads.items():
        scans = _test_scans(job, head.score(fold, test, "single").probabilities)
        if (gradient := head.gradient_in(fold, test, torch.tensor(scans["mapped"].to_numpy()))) is not None:
            for scan in scans.query("is_shown").sort_values("belief").groupby("label").head(PER_CLASS).itertuples():
                wanted[map_key(name, scan.scan, scan.mapped)] = len(gradients), scan.Index
            gradients.append(gradient)
            means.append(head.mean[None])
    if not wanted:
        return {}
    chosen = sorted({position for _, position in wanted.values()})
    slopes = Slopes(torch.stack(gradients)[:, chosen], torch.stack(means))
    maps = _maps(job, embedding, job.scans.iloc[job.fold.test[chosen]], slopes, bucket).half().numpy()
    return {key: maps[head, chosen.index(position)] for key, (head, position) in wanted.items()}


def _test_scans(job: Job, probabilities: np.ndarray) -> pd.DataFrame:
    """With the `belief` in the label, and the `mapped` class. A clip has one score, and shows its middle frame."""
    scans = job.scans.iloc[job.fold.test].reset_index(drop=True)
    clips = np.unique(clip_rows(job)[job.fold.test], return_inverse=True)[1]
    scores = pool_views(probabilities, clips, classes=probabilities.ndim > 1)[clips]
    each, frames = np.c_[1 - scores, scores] if job.target.is_binary else scores, scans.groupby(clips)["scan"]
    return scans.assign(
        belief=each[scans.index, scans["label"]],
        mapped=1 if job.target.is_binary else each.argmax(1),
        is_shown=frames.cumcount() == frames.transform("size") // 2,
    )


def _maps(job: Job, embedding: Embedding, scans: pd.DataFrame, slopes: Slopes, bucket: Bucket | None) -> torch.Tensor:
    """Shape (heads, scans, SIDE, SIDE), from the trunks' cached outputs."""
    maps, sections = torch.zeros(len(slopes.means), len(scans), SIDE, SIDE), iter(embedding.widths)
    widths = [sum(next(sections) for _ in range(part.sections)) for part in job.encoder.parts]
    for part, learned, own in zip(job.encoder.parts, embedding.learned, slopes.split(widths), strict=True):
        if isinstance(part, NetworkPart):
            cache = FeatureCache(part, scans, job.device, bucket)
            cache.fill()
            pipeline = Pipeline(part, cache.for_readout, cache.device)
            pipeline.restore({name: torch.from_numpy(values) for name, values in learned.items()})
            for rows in torch.arange(len(scans)).split(BATCH):
                variants = [pipeline.advance(cache.read(rows, variant)) for variant in range(len(part.inputs))]
                maps[:, rows] += class_maps(pipeline, variants, Slopes(own.gradients[:, rows], own.means))
    return maps
