"""The work of one job: embed the fold's scans, then train and score every head on them."""

from dataclasses import replace

import numpy as np
import torch

from bus_core.cache.bucket import Bucket
from bus_core.cache.files import digest
from bus_core.encoders.embedding import Embedding, embed
from bus_core.errors import Halt
from bus_core.heads.checks import check_scores_alone
from bus_core.heads.classifier import Classifier, Embedded
from bus_core.heads.spec import HeadSpec
from bus_core.heads.trainer import Trained, Trainer
from bus_core.results.outcome import Outcome, slug
from bus_core.results.rows import CurveRow, DiceRow, HeadRow, LesionScoreRow
from bus_core.study.mistake_maps import mistake_maps
from bus_core.study.plan import Job
from bus_core.study.repeats import swept_labels
from bus_core.study.scoring import clip_rows, score_head
from bus_core.study.tuning import Tuner
from bus_core.targets import UNLABELLED
from bus_core.utils.progress import say


def compute(job: Job, bucket: Bucket | None = None) -> Outcome:
    outcome, embedding = Outcome(), embed(job, bucket)
    if not all(head.repeat for head in job.heads):
        _add_encoder(outcome, job, embedding)
    labels = torch.tensor(job.scans["label"].to_numpy())
    train, validation = torch.tensor(job.fold.train), torch.tensor(job.fold.validation)
    fold = Embedded(
        embeddings=torch.from_numpy(embedding.values),
        widths=embedding.widths,
        train=train,
        validation=validation,
        labels=labels.where(torch.isin(torch.arange(len(labels)), torch.cat([train, validation])), UNLABELLED),
        sources=torch.tensor(job.scans["source"].factorize(sort=True)[0]),
        variants=None if embedding.variants is None else torch.from_numpy(embedding.variants),
        target=job.target,
        unlabelled=torch.tensor(job.unlabelled, dtype=torch.long),
    )
    trained: dict[str, Trained] = {}
    ranked: dict[str, tuple[Classifier, Embedded]] = {}
    for head in job.heads:
        try:
            trainer = Trainer(_fold_for(head, job, fold), job.seed, {} if head.repeat else trained)
            outcome.include(_train_head(job, head, trainer, ranked))
        except Halt:
            raise
        except Exception as error:
            outcome.failures[head.name] = error
    try:
        outcome.maps = mistake_maps(job, embedding, ranked, bucket)
    except RuntimeError as error:  # Such as a full GPU. The trained heads are worth more than their maps.
        say(f"{job.name} has no class maps: {error}")
    return outcome


def _fold_for(head: HeadSpec, job: Job, fold: Embedded) -> Embedded:
    """The fold with the labels and codes that this head may see."""
    labels = torch.tensor(job.scans["label"].to_numpy()) if head.leaks else fold.labels.clone()
    if head.repeat and head.repeat.sweep:
        true, groups = (job.scans[name].to_numpy()[job.fold.train] for name in ("label", "group"))
        labels[fold.train] = torch.tensor(swept_labels(true, groups, head.repeat, len(job.target), job.fold.number))
    codes = {name: torch.tensor(values) for name, values in job.codes_for(head).items()}
    return replace(fold, labels=labels, codes=codes)


def _add_encoder(outcome: Outcome, job: Job, embedding: Embedding) -> None:
    for number, learned in enumerate(embedding.learned):
        outcome.arrays[f"weights/encoder-{number}"] = learned
    outcome.rows += [CurveRow("encoder", "", *epoch) for epoch in embedding.curve]
    count = (job.scans["label"] != UNLABELLED).sum()
    splits = {"train": job.fold.train, "validation": job.fold.validation, "test": job.fold.test}
    stored = {"embeddings": embedding.values[:count], "widths": np.array(embedding.widths), **splits}
    if count < len(job.scans):
        stored["unlabelled"] = embedding.values[count:]
    if embedding.variants is not None:
        stored["variants"] = embedding.variants[:, :count]
    if embedding.scan_tokens is not None:
        stored["scan_tokens"] = embedding.scan_tokens[:count]
    outcome.arrays["embeddings"] = stored
    outcome.rows += [LesionScoreRow(**row) for row in embedding.lesion_scores.to_dict("records")]
    if embedding.found is not None and embedding.dice is not None:
        test = job.fold.test
        ids = job.scans["scan"].to_numpy()[test]
        outcome.found = dict(zip(ids, embedding.found[test], strict=True))
        scores = zip(ids, embedding.dice.tolist(), strict=True)
        outcome.rows += [DiceRow(scan, dice) for scan, dice in scores if not np.isnan(dice)]


def _train_head(job: Job, asked: HeadSpec, trainer: Trainer, ranked: dict[str, tuple[Classifier, Embedded]]) -> Outcome:
    """Search the head's settings if asked, train it, and return its rows, weights and metrics.

    A head that could become the study's model is added to `ranked`.
    """
    head, name, outcome = asked, slug(asked.name), Outcome()
    if asked.search:
        tuner = Tuner(asked, trainer, digest(job.data_key(asked), asked.code_key), clip_rows(job))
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
            if head.plugin_key and "single" in contexts:
                check_scores_alone(head.name, classifier, trainer.fold, trainer.fold.validation)
            for context in contexts:
                outcome.include(score_head(job, head, classifier, trainer.fold, context))
            if "single" in contexts and not (head.repeat or head.experiment or head.leaks):
                ranked[head.name] = classifier, trainer.fold
            if not head.repeat:
                outcome.rows += [CurveRow(head.name, contexts[0], *epoch) for epoch in curve]
                state = {key: value.contiguous().numpy() for key, value in classifier.state_dict().items()}
                del state["reference"]  # The job's embeddings hold it.
                outcome.arrays[f"weights/heads/{name}{'-joint' if contexts == ['joint'] else ''}"] = state
    return outcome
