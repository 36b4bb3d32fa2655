"""Trains and scores one head of a job."""

import numpy as np
import torch

from bus_core.cache.arrays import Arrays
from bus_core.cache.files import digest
from bus_core.config import Context
from bus_core.evaluation.metrics import auc, score
from bus_core.graphs import homophily
from bus_core.heads.checks import check_scores_alone
from bus_core.heads.classifier import Classifier, Embedded
from bus_core.heads.spec import HeadSpec
from bus_core.heads.trainer import Trainer
from bus_core.results.outcome import Outcome, slug
from bus_core.results.rows import CurveRow, EdgeRow, GraphRow, HeadRow, ImportanceRow, PredictionRow, TrialRow
from bus_core.study.plan import Job
from bus_core.study.tuning import Tuner
from bus_core.utils.training import Epoch

DRAWN_EDGES = 300


def train_head(job: Job, asked: HeadSpec, trainer: Trainer) -> Outcome:
    """Search the head's settings if asked, train it, and return its rows, weights and metrics."""
    head, name, outcome = asked, slug(asked.name), Outcome()
    if asked.search:
        tuner = Tuner(asked, trainer, digest(job.embedding_keys, asked.code_key))
        head = tuner.run()
        outcome.rows += [TrialRow(head.name, **row) for row in tuner.trial_rows()]
        outcome.rows += [ImportanceRow(head.name, **row) for row in tuner.importance_rows()]
    searched = asked.search.space if asked.search else {}
    outcome.rows.append(
        HeadRow(
            head=head.name,
            kind=head.kind,
            description=head.description,
            settings={name: value for name, value in asked.shown_settings().items() if name not in searched},
            uses_graph=head.graph is not None,
            experiment=head.experiment,
            leaks=head.leaks,
            fitted_settings=head.values,
        )
    )

    # `split` and `single` share one training, on the training scans' graph; `joint` has its own.
    for contexts in ([c for c in head.contexts if c != "joint"], [c for c in head.contexts if c == "joint"]):
        if contexts:
            classifier, curve = trainer.train(head, contexts[0])
            add_curve(outcome, head.name, contexts[0], curve)
            state = {
                key: value.contiguous().numpy() for key, value in classifier.state_dict().items() if key != "reference"
            }
            outcome.arrays[f"weights/heads/{name}{'-joint' if contexts == ['joint'] else ''}"] = state
            if head.plugin_key and "single" in contexts:
                check_scores_alone(head.name, classifier, trainer.fold.embeddings[trainer.fold.validation])
            for context in contexts:
                _add_scores(outcome, job, head, classifier, trainer.fold, context)
    return outcome


def _add_scores(
    outcome: Outcome, job: Job, head: HeadSpec, classifier: Classifier, fold: Embedded, context: Context
) -> None:
    ids, labels = job.scans["scan"].to_numpy(), job.scans["label"].to_numpy()
    splits = {"validation": job.fold.validation, "test": job.fold.test}
    scores = {split: classifier.score(fold, torch.tensor(rows), context) for split, rows in splits.items()}
    for split, rows in splits.items():
        outcome.rows += [
            PredictionRow(head.name, context, split, scan, probability)
            for scan, probability in zip(ids[rows], scores[split].probabilities.tolist(), strict=True)
        ]

    metrics = score(labels[job.fold.test], scores["test"].probabilities)
    metrics["validation_auc"] = auc(labels[job.fold.validation], scores["validation"].probabilities)
    if head.graph:
        edges = scores["test"].edges
        facts = homophily.describe(edges, labels, job.scans["group"].to_numpy(), job.scans["source"].to_numpy())
        outcome.rows.append(GraphRow(head.name, context, **facts))
        metrics["homophily"] = facts["homophily"]
        graphs: Arrays = {split: scores[split].edges.astype(np.int32) for split in splits}
        if context != "joint":
            graphs["train"] = job.fold.train[classifier.edges.numpy()].astype(np.int32)
        outcome.arrays[f"graphs/{slug(head.name)}-{context}"] = graphs
        if head.graph.graph == "spearman" and job.fold.number == 1 and context == head.contexts[0]:
            outcome.rows += [EdgeRow(head.name, source, target) for source, target in ids[_part_of(edges)].T]
    prefix = f"{'LEAKING_' if head.leaks else ''}{slug(head.name.lower() if head.plugin_key else head.name)}_{context}"
    outcome.metrics |= {f"{prefix}_{metric}": value for metric, value in metrics.items()}


def add_curve(outcome: Outcome, head: str, context: str, curve: list[Epoch]) -> None:
    outcome.rows += [CurveRow(head, context, **epoch._asdict()) for epoch in curve]


def _part_of(edges: np.ndarray) -> np.ndarray:
    """The edges among the first scans. Scans are in the order of their opaque ids, so these are a random few."""
    return edges[:, np.argsort(edges.max(0, initial=0), kind="stable")[:DRAWN_EDGES]]
