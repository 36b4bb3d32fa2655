"""The two questions before a decision: is the picture an ultrasound scan, and does it show a lesion?"""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bus_core import cautions
from bus_core.cautions import Caution
from bus_core.encoders import familiarity
from bus_core.evaluation import lesion_check
from bus_core.evaluation.decision import cases_needed, miss_rate
from bus_core.formats.model import Estimate
from bus_core.thresholds.candidate import Candidate
from bus_core.thresholds.figures import estimate

FAMILIAR_SHARE, TIMES_MEDIAN = 0.99, 1.6
ULTRASOUND_SHARE, NEW_SOURCE_MARGIN, ONE_SOURCE_MARGIN = 0.995, 1.1, 2.5
PARTS = 5


def familiar_distance(nearest: np.ndarray) -> float:
    """The limit for the flag `unfamiliar`, from the validation scans' distances to their nearest training scans."""
    # In a wide embedding these hardly vary, and the quantile alone would flag ordinary scans of another scanner.
    return float(max(np.quantile(nearest, FAMILIAR_SHARE), TIMES_MEDIAN * np.median(nearest)))


def ultrasound_check(tokens: Tensor, scans: pd.DataFrame) -> tuple[dict[str, Tensor], float]:
    """The state of `familiarity`, and the limit of the distance. `tokens` has a row for each of `scans`.

    The limit admits nearly all scans of a source that was left out of the fit, with a margin for scanners that lie
    further still. With one source nothing shows how far another scanner lies, so the limit is then a multiple of the
    usual distance of a new patient.
    """

    def left_out(column: str) -> np.ndarray:
        parts = torch.tensor(scans[column].factorize(sort=True)[0] % PARTS)
        pairs = [(tokens[parts != part], tokens[parts == part]) for part in parts.unique()]
        found = [familiarity.distance(familiarity.fit(rest), own) for rest, own in pairs if 4 * len(rest) > len(own)]
        return torch.cat([torch.empty(0), *found]).numpy()

    by_source = left_out("source")
    limit = NEW_SOURCE_MARGIN * np.quantile(by_source, ULTRASOUND_SHARE) if len(by_source) else 0
    if len(by_source) < len(scans):
        limit = max(limit, ONE_SOURCE_MARGIN * np.median(left_out("group")))
    return familiarity.fit(tokens), float(limit)


def lesion_cut(candidate: Candidate) -> tuple[float | None, list[Estimate], list[Caution]]:
    """The lesion score below which no lesion is found, with its figures and cautions for the card.

    The cut is None if the study had no normal scans. It is set on validation scans, as scored by the check itself and
    by a check that did not learn from their source. No test label takes part.
    """
    if candidate.encoder not in set(candidate.comparison.lesion_scores["encoder"]):
        return None, [], []
    rows, positive = lesion_check.scored_scans(candidate.comparison, candidate.encoder), candidate.target.positive
    is_test = rows["split"] == "test"
    held_out = rows[~is_test]
    tables, notes = [_mean_of_folds(held_out, column) for column in ("score", "left_out_score")], []
    cases = held_out.query("positive")["group"].nunique()
    if cases < (needed := cases_needed(miss_rate(lesion_check.KEPT))):
        # So few cases do not show how low a new one may score. Other lesions are the next best evidence.
        tables += [table.assign(positive=False) for table in tables]
        if positive:
            notes.append(cautions.model.lesion_cut_unreliable(cases, int(needed), positive))
    cut = min(lesion_check.cut_for(table) for table in tables if not table["normal"].all())
    return cut, lesion_figures(_mean_of_folds(rows[is_test], "score"), cut, positive), notes


def lesion_figures(scans: pd.DataFrame, cut: float, positive: str) -> list[Estimate]:
    """`scans` is the table of `lesion_check`. A figure that the scans cannot give is left out."""
    names = {
        "auc": "AUC of lesion against normal",
        "cleared": "share of normal scans with no lesion found",
        "lost": f"share of {positive} scans with no lesion found",
    }
    measured = lesion_check.measure(scans, cut) if len(scans) else {}
    known = [key for key in names if not np.isnan(measured.get(key, np.nan))]
    return [estimate(names[key], *(measured[key + end] for end in ("", "_low", "_high"))) for key in known]


def _mean_of_folds(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """The table of `lesion_check`, with the mean of a `column` over the folds that scored a scan."""
    rows = rows.assign(score=rows[column]).dropna(subset="score")
    return rows.groupby(["scan", "source", "group", "normal", "positive"], as_index=False)["score"].mean()
