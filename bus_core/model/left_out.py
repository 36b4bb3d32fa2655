"""Scores each source with a head that never learned from it, to see how scores move at a new hospital."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from scipy.special import logit
from torch import Tensor

from bus_core.config import Context
from bus_core.evaluation.calibration import calibrate, fit_platt
from bus_core.graphs.edge_filter import UNKNOWN
from bus_core.heads.classifier import Classifier, Embedded
from bus_core.heads.spec import HeadSpec
from bus_core.heads.trainer import Trainer

MAX_REFITS = 5
"""More sources than this are left out several at a time."""
MIN_TRAINING_GROUPS = 5
"""Of each class. A head trained on fewer says nothing of the real one."""


def left_out_scores(
    scans: pd.DataFrame,
    stored: dict[str, Tensor],
    head: HeadSpec,
    context: Context,
    seed: int,
    encoder_saw_labels: bool,
) -> Iterator[pd.DataFrame]:
    """Rows of `scans` with a calibrated `probability`, for each source that one fold can do without.

    `stored` is the fold's `embeddings`, `widths`, `variants` and rows `train` and `validation`. No test scan is used.
    A fine-tuned encoder has learned the labels of its training scans, so then only validation scans are scored.
    """
    train, validation = (np.isin(np.arange(len(scans)), stored[split]) for split in ("train", "validation"))
    labels, sources = scans["label"].to_numpy(), scans["source"].factorize(sort=True)[0]
    present = np.unique(sources[train | validation])
    for start in range(min(len(present), MAX_REFITS)):
        held = np.isin(sources, present[start::MAX_REFITS]) & (train | validation)
        rest = ~scans["group"].isin(scans.loc[held, "group"]).to_numpy()
        fitted, checked = train & rest, validation & rest
        scored = held & validation if encoder_saw_labels else held
        groups = min(scans.loc[fitted & (labels == label), "group"].nunique() for label in (0, 1))
        if groups < MIN_TRAINING_GROUPS or len(set(labels[checked])) < 2 or not scored.any():
            continue
        classifier = refit(scans, stored, head, context, seed, rest)
        slope, intercept = fit_platt(labels[checked], classifier.predict(stored["embeddings"][torch.tensor(checked)]))
        # The real head is calibrated to the share of positive scans in all sources, not in the remaining ones.
        intercept += logit(labels[validation].mean()) - logit(labels[checked].mean())
        probabilities = classifier.predict(stored["embeddings"][torch.tensor(scored)])
        yield scans[scored].assign(probability=calibrate(probabilities, slope, intercept))


def refit(
    scans: pd.DataFrame, stored: dict[str, Tensor], head: HeadSpec, context: Context, seed: int, kept: np.ndarray
) -> Classifier:
    """The head, trained as its study trained it, but only on the scans where `kept` is true."""
    train, validation = (rows[torch.tensor(kept)[rows]] for rows in (stored["train"], stored["validation"]))
    known, labels = torch.cat([train, validation]), torch.full((len(scans),), UNKNOWN)
    labels[known] = torch.tensor(scans["label"].to_numpy())[known]
    sources = torch.tensor(scans["source"].factorize(sort=True)[0])
    widths, variants = stored["widths"].tolist(), stored.get("variants")
    fold = Embedded(stored["embeddings"], widths, train, validation, labels, sources, variants)
    return Trainer(fold, seed).train(head, context)[0]
