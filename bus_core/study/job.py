"""The work of one job: embed the fold's scans, then train and score every head on them."""

import numpy as np
import torch

from bus_core.cache.bucket import Bucket
from bus_core.encoders.embedding import Embedding, embed
from bus_core.errors import Halt
from bus_core.graphs.edge_filter import UNKNOWN
from bus_core.heads.classifier import Embedded
from bus_core.heads.trainer import Trainer
from bus_core.results.outcome import Outcome
from bus_core.results.rows import DiceRow, MapRow
from bus_core.study.heads import add_curve, train_head
from bus_core.study.plan import Job


def compute(job: Job, bucket: Bucket | None = None) -> Outcome:
    outcome, embedding = Outcome(), embed(job, bucket)
    for number, learned in enumerate(embedding.learned):
        outcome.arrays[f"weights/encoder-{number}"] = learned
    add_curve(outcome, "encoder", "", embedding.curve)

    embeddings, widths, variants = embedding.values, embedding.widths, None
    splits = {"train": job.fold.train, "validation": job.fold.validation, "test": job.fold.test}
    outcome.arrays["embeddings"] = {"embeddings": embeddings, "widths": np.array(widths), **splits}
    if embedding.variants is not None:
        outcome.arrays["embeddings"]["variants"] = embedding.variants
        variants = torch.from_numpy(embedding.variants)
    _add_found_lesions(outcome, job, embedding)
    if job.fold.number == 1:
        outcome.rows += _map(job, embeddings)

    labels = torch.tensor(job.scans["label"].to_numpy())
    train, validation = torch.tensor(job.fold.train), torch.tensor(job.fold.validation)
    known = labels.where(torch.isin(torch.arange(len(labels)), torch.cat([train, validation])), UNKNOWN)
    sources = torch.tensor(job.scans["source"].factorize(sort=True)[0])
    honest, leaking = (
        Trainer(
            Embedded(torch.from_numpy(embeddings), widths, train, validation, visible, sources, variants),
            job.seed,
        )
        for visible in (known, labels)
    )
    for head in job.heads:
        try:
            outcome.include(train_head(job, head, leaking if head.leaks else honest))
        except Halt:
            raise
        except Exception as error:
            outcome.failures[head.name] = error
    return outcome


def _add_found_lesions(outcome: Outcome, job: Job, embedding: Embedding) -> None:
    if embedding.found is not None and embedding.dice is not None:
        test = job.fold.test
        ids = job.scans["scan"].to_numpy()[test]
        outcome.found = dict(zip(ids, embedding.found[test], strict=True))
        scores = zip(ids, embedding.dice[test].tolist(), strict=True)
        outcome.rows += [DiceRow(scan, dice) for scan, dice in scores if not np.isnan(dice)]


def _map(job: Job, embeddings: np.ndarray) -> list[MapRow]:
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import scale

    if len(job.fold.test) < 3 or embeddings.shape[1] < 2:
        return []
    points = PCA(2, random_state=0).fit_transform(scale(embeddings[job.fold.test].astype(float)))
    ids = job.scans["scan"].to_numpy()[job.fold.test]
    return [MapRow(scan, x, y) for scan, (x, y) in zip(ids, points.tolist(), strict=True)]
