"""What a job records of a trained head: its predictions, its metrics, and the graph that it used."""

import numpy as np
import torch

from bus_core.config import Context
from bus_core.evaluation.calibration import pool_views
from bus_core.evaluation.cases import unit_numbers
from bus_core.evaluation.metrics import score
from bus_core.graphs import homophily
from bus_core.heads.classifier import Classifier, Embedded, HeadScores
from bus_core.heads.spec import HeadSpec
from bus_core.results.outcome import Outcome, slug
from bus_core.results.rows import EdgeRow, GraphRow, PredictionRow, probability_fields
from bus_core.study.plan import Job
from bus_core.targets import UNLABELLED

DRAWN_EDGES = 300


def score_head(job: Job, head: HeadSpec, classifier: Classifier, fold: Embedded, context: Context) -> Outcome:
    ids, labels, clips = job.scans["scan"].to_numpy(), job.scans["label"].to_numpy(), clip_rows(job)
    splits, outcome = {"validation": job.fold.validation, "test": job.fold.test}, Outcome()
    scores = {split: classifier.score(fold, torch.tensor(rows), context) for split, rows in splits.items()}
    for split, rows in splits.items():
        outcome.rows += [
            PredictionRow(head.name, context, split, scan, *probability_fields(own, job.target.positive_label))
            for scan, own in zip(ids[rows], scores[split].probabilities.tolist(), strict=True)
        ]
    metrics = clip_metrics(labels, clips[job.fold.test], scores["test"].probabilities)
    metrics["validation_auc"] = clip_metrics(labels, clips[job.fold.validation], scores["validation"].probabilities)[
        "auc"
    ]

    if head.graph and not head.repeat:
        edges, groups, sources = scores["test"].edges, job.scans["group"].to_numpy(), job.scans["source"].to_numpy()
        positive = job.target.positive_label
        facts = homophily.describe(homophily.between_units(edges, clips), labels, groups, sources, positive)
        used = bool(edges.size) and not classifier.has_shut_gate
        outcome.rows.append(GraphRow(head.name, context, **facts, used=used))
        metrics["homophily"] = facts["homophily"]
        outcome.arrays[f"graphs/{slug(head.name)}-{context}"] = _stored_graph(classifier, fold, scores)
        if head.graph.graph == "spearman" and job.fold.number == 1 and context == head.contexts[0]:
            drawn = _part_of(edges[:, (labels[edges] != UNLABELLED).all(0)])
            outcome.rows += [EdgeRow(head.name, source, target) for source, target in ids[drawn].T]
    prefix = f"{'LEAKING_' if head.leaks else ''}{slug(head.name.lower() if head.plugin_key else head.name)}_{context}"
    outcome.metrics = {f"{prefix}_{metric}": value for metric, value in metrics.items()}
    return outcome


def _stored_graph(classifier: Classifier, fold: Embedded, scores: dict[str, HeadScores]) -> dict[str, np.ndarray]:
    """For each split, the edges between rows of the job's scans, and their weights."""
    parts = {split: (own.edges, own.weights) for split, own in scores.items()}
    # For a head that ignores its graph, the training graph is as empty as the others.
    parts["train"] = classifier.training_graph(fold) if scores["test"].read_graph else parts["test"]
    edges = {split: own.astype(np.int32) for split, (own, _) in parts.items()}
    return edges | {f"{split}_weights": weights for split, (_, weights) in parts.items()}


def clip_rows(job: Job) -> np.ndarray:
    """For each scan, the first row of its clip. A still stands for itself."""
    _, first, clip = np.unique(unit_numbers(job.scans["clip"]), return_index=True, return_inverse=True)
    return first[clip]


def clip_metrics(labels: np.ndarray, clips: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """A clip counts once. `clips` has the `clip_rows` of the scored scans, and `labels` those of all scans."""
    rows, units = np.unique(clips, return_inverse=True)
    if len(rows) == len(clips):
        return score(labels[clips], probabilities)
    return score(labels[rows], pool_views(probabilities, units, classes=probabilities.ndim > 1))


def _part_of(edges: np.ndarray) -> np.ndarray:
    """The edges among the first scans. Scans are in the order of their opaque ids, so these are a random few."""
    return edges[:, np.argsort(edges.max(0, initial=0), kind="stable")[:DRAWN_EDGES]]
