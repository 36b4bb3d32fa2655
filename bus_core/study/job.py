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
    outcome = Outcome()
    parts = [
        embed(part, key, job.scans, job.fold, job.recipe, job.seed, bucket)
        for part, key in zip(job.encoder.parts, job.embedding_keys, strict=True)
    ]
    for number, part in enumerate(parts):
        outcome.arrays[f"weights/encoder-{number}"] = part.learned
    # One curve stands for the encoder: that of its first part that was trained.
    add_curve(outcome, "encoder", "", next((part.curve for part in parts if part.curve), []))

    embeddings, widths = np.hstack([part.values for part in parts]), list[int]()
    for part, spec in zip(parts, job.encoder.parts, strict=True):
        widths += [part.values.shape[1] // spec.sections] * spec.sections
    splits = {"train": job.fold.train, "validation": job.fold.validation, "test": job.fold.test}
    outcome.arrays["embeddings"] = {"embeddings": embeddings, "widths": np.array(widths), **splits}
    if (variants := _variants(parts)) is not None:
        outcome.arrays["embeddings"]["variants"] = variants.numpy()
    _add_found_lesions(outcome, job, parts)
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


def _variants(parts: list[Embedding]) -> torch.Tensor | None:
    """A part without variants repeats its one embedding."""
    stacks = [part.values[None] if part.variants is None else part.variants for part in parts]
    if (count := max(map(len, stacks))) == 1:
        return None
    return torch.from_numpy(np.concatenate([stack[np.arange(count) % len(stack)] for stack in stacks], axis=2))


def _add_found_lesions(outcome: Outcome, job: Job, parts: list[Embedding]) -> None:
    test = job.fold.test
    ids = job.scans["scan"].to_numpy()[test]
    for part in parts:
        if part.found is not None and part.dice is not None:
            outcome.found = dict(zip(ids, part.found[test], strict=True))
            scores = zip(ids, part.dice[test].tolist(), strict=True)
            outcome.rows += [DiceRow(scan, dice) for scan, dice in scores if not np.isnan(dice)]
            return


def _map(job: Job, embeddings: np.ndarray) -> list[MapRow]:
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import scale

    if len(job.fold.test) < 3 or embeddings.shape[1] < 2:
        return []
    points = PCA(2, random_state=0).fit_transform(scale(embeddings[job.fold.test].astype(float)))
    ids = job.scans["scan"].to_numpy()[job.fold.test]
    return [MapRow(scan, x, y) for scan, (x, y) in zip(ids, points.tolist(), strict=True)]
