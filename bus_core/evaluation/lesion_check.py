"""The step before diagnosis: is there a lesion at all? A scan whose lesion score is below the cut is cleared.

`cut_for` and `measure` take a table with a row for each scan: its `score`, `group` and `source`, whether it is
`normal`, and whether it is of the `positive` class, such as a cancer.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtr

from bus_core.evaluation.bootstrap import GroupBootstrap
from bus_core.evaluation.decision import case_weights, rate
from bus_core.evaluation.metrics import weighted_auc
from bus_core.results.comparison import Comparison

KEPT = 0.98
"""The share of new cancers that the cut aims to keep. A cleared cancer gets no diagnosis at all."""
SHIFT = 1
"""The standard deviation, in logits, by which a case's score is taken to move at another hospital."""
CUTS = np.linspace(-25, 0, 501)
"""In logits. A scan that the check takes for a lesion is never cleared, however high the known cases score."""


def cut_for(scans: pd.DataFrame) -> float:
    """A low quantile of the positive scans' scores; if there is none, of all scans with a lesion.

    Each score is blurred by `SHIFT`, so no single case decides. The quantile is half of the share that may be lost.
    The other half is the margin for chance, which takes about 0.5 / n with n cases.

    >>> cancers = pd.DataFrame({"score": [0.7, 0.99], "group": [1, 2], "source": "a", "positive": True})
    >>> round(cut_for(cancers), 2)
    0.23
    """
    cases = scans[scans["positive"] if scans["positive"].any() else ~scans["normal"]]
    below = ndtr((CUTS[:, None] - logit(cases["score"].to_numpy(dtype=float))) / SHIFT)
    shares = np.average(below, axis=1, weights=case_weights(cases["group"], cases["source"]))
    return float(expit(np.interp((1 - KEPT) / 2, shares, CUTS)))


def measure(scans: pd.DataFrame, cut: float | pd.Series, seed: int = 0) -> dict[str, float]:
    """The numbers of `normal` scans, `lesions` and `positive` scans, and four figures, each with `_low` and `_high`.

    `auc` is that of lesion against normal. `cleared` is the share of normal scans below the cut, `lost` that of
    positive scans, and `lesions_lost` that of all scans with a lesion. `cut` may have a value for each scan.
    """
    normal, positive = scans["normal"].to_numpy(dtype=bool), scans["positive"].to_numpy(dtype=bool)
    scores, groups = scans["score"].to_numpy(dtype=float), scans["group"].to_numpy()
    figures = {"normal": normal.sum(), "lesions": (~normal).sum(), "positive": positive.sum()}
    figures |= GroupBootstrap(groups, seed=seed).estimate(lambda w: weighted_auc(~normal, scores, w)).figure("auc")
    below = scores < np.asarray(cut)
    for name, own in {"cleared": normal, "lost": positive, "lesions_lost": ~normal}.items():
        figures |= rate(below[own], groups[own]).columns(name)
    return figures


def scored_scans(comparison: Comparison, encoder: str) -> pd.DataFrame:
    """An encoder's rows of `Comparison.lesion_scores`, with the column `positive`.

    A clip has one row, with the highest score of its frames: a lesion in one frame is a lesion in the clip.
    """
    rows, scans, target = comparison.lesion_scores, comparison.scans, comparison.facts.cohort.target
    rows = rows[rows["encoder"] == encoder].astype({"normal": bool})
    cancers = scans[scans["label"] == target.positive_label]
    case = rows.groupby(["fold", "split", rows["clip"].where(rows["clip"] != "", rows["scan"])], sort=False)
    positive = rows["scan"].isin(cancers["scan"]) | rows["clip"].isin(set(cancers["clip"]) - {""})
    return rows.assign(positive=positive, **case[["score", "left_out_score"]].transform("max"))[case.cumcount() == 0]


def of_study(comparison: Comparison, encoder: str) -> dict[str, float]:
    """`measure` on the test scans of all folds, each at the cut of its fold's validation scans.

    Empty if the encoder has no lesion scores of test scans.
    """
    scans = scored_scans(comparison, encoder)
    cuts = {fold: cut_for(own) for fold, own in scans[scans["split"] == "validation"].groupby("fold")}
    test = scans[(scans["split"] == "test") & scans["fold"].isin(cuts)]
    return measure(test, test["fold"].map(cuts), comparison.facts.seed) if len(test) else {}
