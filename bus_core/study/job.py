"""The work of one job: embed the fold's scans, then train and score every head on them."""

from typing import Any

import numpy as np
import torch

from bus_core.bucket import Bucket
from bus_core.cache import digest
from bus_core.encoders.embedding import embed
from bus_core.evaluation.metrics import auc, score
from bus_core.graphs import homophily
from bus_core.graphs.edge_filter import UNKNOWN
from bus_core.heads.catalogue import HEADS, Context
from bus_core.heads.classifier import Classifier, Embedded
from bus_core.heads.spec import HeadSpec
from bus_core.heads.trainer import Trainer
from bus_core.shelf import Arrays
from bus_core.study.outcome import Outcome, slug
from bus_core.study.plan import Job, head_code
from bus_core.study.tuning import Tuner
from bus_core.training import Epoch

DRAWN_EDGES = 300


def compute(job: Job, bucket: Bucket | None = None) -> Outcome:
    outcome = Outcome()
    parts = [
        embed(part, key, job.scans, job.fold, job.recipe, job.seed, bucket)
        for part, key in zip(job.encoder.parts, job.embedding_keys, strict=True)
    ]
    for number, part in enumerate(parts):
        outcome.arrays[f"weights/encoder-{number}"] = part.learned
    # One curve stands for the encoder: that of its first part that was trained.
    _add_curve(outcome, "encoder", "", next((part.curve for part in parts if part.curve), []))

    embeddings, widths = np.hstack([part.values for part in parts]), [part.values.shape[1] for part in parts]
    splits = {"train": job.fold.train, "validation": job.fold.validation, "test": job.fold.test}
    outcome.arrays["embeddings"] = {"embeddings": embeddings, "widths": np.array(widths), **splits}
    if job.fold.number == 1:
        outcome.tables["maps"] = _map(job, embeddings)

    labels = torch.tensor(job.scans["label"].to_numpy())
    train, validation = torch.tensor(job.fold.train), torch.tensor(job.fold.validation)
    known = labels.where(torch.isin(torch.arange(len(labels)), torch.cat([train, validation])), UNKNOWN)
    honest, leaking = (
        Trainer(Embedded(torch.from_numpy(embeddings), widths, train, validation, visible), job.seed)
        for visible in (known, labels)
    )
    for head in job.heads:
        _add_head(outcome, job, head, leaking if head.leaks else honest)
    return outcome


def _add_head(outcome: Outcome, job: Job, asked: HeadSpec, trainer: Trainer) -> None:
    head, name = asked, slug(asked.name)
    if asked.search:
        tuner = Tuner(asked, trainer, digest(job.embedding_keys, head_code()))
        head = tuner.run()
        outcome.tables["trials"] += [{"head": head.name, **row} for row in tuner.trial_rows()]
        outcome.tables["importances"] += [{"head": head.name, **row} for row in tuner.importance_rows()]
    outcome.tables["heads"].append(
        {
            "head": head.name,
            "kind": head.kind,
            "description": HEADS[head.kind].description,
            "settings": {
                k: v for k, v in asked.shown_settings().items() if not asked.search or k not in asked.search.space
            },
            "uses_graph": bool(head.settings.graph),
            "experiment": head.experiment,
            "leaks": head.leaks,
            "fitted_settings": head.settings.model_dump(),
        }
    )

    # `split` and `single` share one training, on the training scans' graph; `joint` has its own.
    for contexts in ([c for c in head.contexts if c != "joint"], [c for c in head.contexts if c == "joint"]):
        if contexts:
            classifier, curve = trainer.train(head, contexts[0])
            _add_curve(outcome, head.name, contexts[0], curve)
            state = {key: value.numpy() for key, value in classifier.state_dict().items() if key != "reference"}
            outcome.arrays[f"weights/heads/{name}{'-joint' if contexts == ['joint'] else ''}"] = state
            for context in contexts:
                _add_scores(outcome, job, head, classifier, trainer.fold, context)


def _add_scores(
    outcome: Outcome, job: Job, head: HeadSpec, classifier: Classifier, fold: Embedded, context: Context
) -> None:
    ids, labels = job.scans["scan"].to_numpy(), job.scans["label"].to_numpy()
    entry = {"head": head.name, "context": context}
    splits = {"validation": job.fold.validation, "test": job.fold.test}
    scores = {split: classifier.score(fold, torch.tensor(rows), context) for split, rows in splits.items()}
    for split, rows in splits.items():
        outcome.tables["predictions"] += [
            {**entry, "split": split, "scan": scan, "probability": probability}
            for scan, probability in zip(ids[rows], scores[split].probabilities.tolist(), strict=True)
        ]

    metrics = score(labels[job.fold.test], scores["test"].probabilities)
    metrics["validation_auc"] = auc(labels[job.fold.validation], scores["validation"].probabilities)
    if head.settings.graph:
        edges = scores["test"].edges
        facts = homophily.describe(edges, labels, job.scans["group"].to_numpy(), job.scans["source"].to_numpy())
        outcome.tables["graphs"].append(entry | facts)
        metrics["homophily"] = facts["homophily"]
        graphs: Arrays = {split: scores[split].edges.astype(np.int32) for split in splits}
        if context != "joint":
            graphs["train"] = job.fold.train[classifier.edges.numpy()].astype(np.int32)
        outcome.arrays[f"graphs/{slug(head.name)}-{context}"] = graphs
        if head.settings.graph == "spearman" and job.fold.number == 1 and context == head.contexts[0]:
            outcome.tables["edges"] += [
                {"head": head.name, "source": source, "target": target} for source, target in ids[_part_of(edges)].T
            ]
    prefix = f"{'LEAKING_' if head.leaks else ''}{slug(head.name)}_{context}"
    outcome.metrics |= {f"{prefix}_{metric}": value for metric, value in metrics.items()}


def _add_curve(outcome: Outcome, head: str, context: str, curve: list[Epoch]) -> None:
    outcome.tables["curves"] += [{"head": head, "context": context, **epoch._asdict()} for epoch in curve]


def _part_of(edges: np.ndarray) -> np.ndarray:
    """The edges among the first scans. Scans are in the order of their opaque ids, so these are a random few."""
    return edges[:, np.argsort(edges.max(0, initial=0), kind="stable")[:DRAWN_EDGES]]


def _map(job: Job, embeddings: np.ndarray) -> list[dict[str, Any]]:
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import scale

    if len(job.fold.test) < 3:
        return []
    points = PCA(2, random_state=0).fit_transform(scale(embeddings[job.fold.test].astype(float)))
    ids = job.scans["scan"].to_numpy()[job.fold.test]
    return [{"scan": scan, "x": x, "y": y} for scan, (x, y) in zip(ids, points.tolist(), strict=True)]
