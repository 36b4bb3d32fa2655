"""The work of one job: embed the fold's scans, then train and score every head on them."""

import numpy as np
import torch

from bus_core.cache.arrays import Arrays
from bus_core.cache.bucket import Bucket
from bus_core.cache.files import digest
from bus_core.config import Context
from bus_core.encoders.embedding import Embedding, embed
from bus_core.errors import Halt
from bus_core.evaluation.calibration import pool_views
from bus_core.evaluation.metrics import score
from bus_core.graphs import homophily
from bus_core.heads.checks import check_scores_alone
from bus_core.heads.classifier import Classifier, Embedded
from bus_core.heads.spec import HeadSpec
from bus_core.heads.trainer import Trainer
from bus_core.results.outcome import Outcome, slug
from bus_core.results.rows import CurveRow, DiceRow, EdgeRow, GraphRow, HeadRow, PredictionRow, probability_fields
from bus_core.study.plan import Job
from bus_core.study.tuning import Tuner
from bus_core.targets import UNLABELLED

DRAWN_EDGES = 300


def compute(job: Job, bucket: Bucket | None = None) -> Outcome:
    outcome, embedding = Outcome(), embed(job, bucket)
    for number, learned in enumerate(embedding.learned):
        outcome.arrays[f"weights/encoder-{number}"] = learned
    outcome.rows += [CurveRow("encoder", "", *epoch) for epoch in embedding.curve]

    embeddings, widths, variants = embedding.values, embedding.widths, None
    splits = {"train": job.fold.train, "validation": job.fold.validation, "test": job.fold.test}
    outcome.arrays["embeddings"] = {"embeddings": embeddings, "widths": np.array(widths), **splits}
    if embedding.variants is not None:
        outcome.arrays["embeddings"]["variants"] = embedding.variants
        variants = torch.from_numpy(embedding.variants)
    _add_found_lesions(outcome, job, embedding)

    labels = torch.tensor(job.scans["label"].to_numpy())
    train, validation = torch.tensor(job.fold.train), torch.tensor(job.fold.validation)
    known = labels.where(torch.isin(torch.arange(len(labels)), torch.cat([train, validation])), UNLABELLED)
    sources = torch.tensor(job.scans["source"].factorize(sort=True)[0])
    honest, leaking = (
        Trainer(
            Embedded(torch.from_numpy(embeddings), widths, train, validation, visible, sources, variants, job.target),
            job.seed,
        )
        for visible in (known, labels)
    )
    for head in job.heads:
        try:
            outcome.include(_train_head(job, head, leaking if head.leaks else honest))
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


def _train_head(job: Job, asked: HeadSpec, trainer: Trainer) -> Outcome:
    """Search the head's settings if asked, train it, and return its rows, weights and metrics."""
    head, name, outcome = asked, slug(asked.name), Outcome()
    if asked.search:
        tuner = Tuner(asked, trainer, digest(job.key, asked.code_key))
        head = tuner.run()
        outcome.rows += [*tuner.trial_rows(), *tuner.importance_rows()]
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
            outcome.rows += [CurveRow(head.name, contexts[0], *epoch) for epoch in curve]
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
            PredictionRow(head.name, context, split, scan, *probability_fields(own, job.target.positive_label))
            for scan, own in zip(ids[rows], scores[split].probabilities.tolist(), strict=True)
        ]

    clips = _clips(job)
    metrics = _metrics(labels, clips[job.fold.test], scores["test"].probabilities)
    metrics["validation_auc"] = _metrics(labels, clips[job.fold.validation], scores["validation"].probabilities)["auc"]
    if head.graph:
        edges = scores["test"].edges
        groups, sources = job.scans["group"].to_numpy(), job.scans["source"].to_numpy()
        facts = homophily.describe(
            homophily.between_units(edges, clips), labels, groups, sources, job.target.positive_label
        )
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


def _clips(job: Job) -> np.ndarray:
    """For each scan, the first row of its clip. A still stands for itself."""
    names = job.scans["clip"].where(job.scans["clip"] != "", job.scans["scan"])
    _, first, clip = np.unique(names.to_numpy(str), return_index=True, return_inverse=True)
    return first[clip]


def _metrics(labels: np.ndarray, clips: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """A clip counts once."""
    rows, units = np.unique(clips, return_inverse=True)
    if len(rows) == len(clips):
        return score(labels[clips], probabilities)
    return score(labels[rows], pool_views(probabilities, units, classes=probabilities.ndim > 1))


def _part_of(edges: np.ndarray) -> np.ndarray:
    """The edges among the first scans. Scans are in the order of their opaque ids, so these are a random few."""
    return edges[:, np.argsort(edges.max(0, initial=0), kind="stable")[:DRAWN_EDGES]]
