"""The readers together: the model against the average reader, the readers with and without an aid, and their agreement.

Both the readers and the patients count as samples, so a result is about such readers in general. The test is that of
Obuchowski and Rockette with Hillis' degrees of freedom, on each reader's difference. Its covariances come from the
bootstrap of groups, so a patient's views count once, and the readers need not have read the same scans.
"""

from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import stdtr

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.bootstrap import ALPHA, Estimate, GroupBootstrap, t_test
from bus_core.evaluation.clinical.comparators import MATCHED, MIN_GROUPS, Comparator, Pair, sizes
from bus_core.evaluation.metrics import ratio

AVERAGE = "average reader"
RATES = ["sensitivity", "specificity"]


def obuchowski_rockette(gaps: np.ndarray, covariance: np.ndarray) -> tuple[float, float]:
    """The standard error of the mean of J readers' differences `gaps`, and Hillis' degrees of freedom.

    `covariance` (J by J) is theirs over samples of patients. With s² the variance between readers, and c the mean
    covariance of two readers or 0, error² = s² / J + c, and freedom = (J - 1) (error² / (s² / J))². Readers who are
    alike by chance would give an error near 0, so it is never less than the error of these very readers.

    >>> [round(one, 3) for one in obuchowski_rockette(np.array([0.0, 0.1, 0.2]), np.zeros((3, 3)))]
    [0.058, 2.0]
    """
    count = len(gaps)
    between = gaps.var(ddof=1) / count
    shared = max((covariance.sum() - covariance.trace()) / (count * (count - 1)), 0)
    freedom = (count - 1) * (1 + ratio(shared, between)) ** 2 if shared else count - 1
    return float(np.sqrt(max(between + shared, covariance.mean()))), float(freedom)


def compare_readers(
    pairs: dict[str, Pair], measure: str, bootstrap: GroupBootstrap, margin: float | None = None
) -> pd.DataFrame:
    """The first of each reader's pair minus the second. With two readers or more, the first row is AVERAGE.

    The columns are `name`, `measure`, `readers`, `scans`, `groups`, the two sides `first` and `second`, those of
    `t_test`, and `freedom`. With a `margin`, `non_inferior` says that the whole interval lies above -margin, and
    `p_non_inferior` is the one-sided p. Where all draws agree, there is no interval and no such claim.
    """
    drawn = bootstrap.estimate(lambda weights: [pair.draw(measure, weights) for pair in pairs.values()])
    rows = [{"name": name, "measure": measure, "readers": 1, **sizes(pair.first)} for name, pair in pairs.items()]
    defined = np.flatnonzero(~np.isnan(drawn.value).any(axis=1))
    rows, sides = [rows[reader] for reader in defined], drawn.value[defined]
    gaps = sides[:, 0] - sides[:, 1]
    covariance = Estimate(gaps, drawn.replicates[defined, 0] - drawn.replicates[defined, 1]).covariance()
    errors, freedom = np.sqrt(covariance.diagonal()), np.array([row["groups"] for row in rows], dtype=float) - 1
    if len(rows) > 1:
        everyone = sizes([fold for row in rows for fold in pairs[str(row["name"])].first])
        error, hillis = obuchowski_rockette(gaps, covariance)
        rows.insert(0, {"name": AVERAGE, "measure": measure, "readers": len(gaps), **everyone})
        sides, errors = np.r_[[sides.mean(axis=0)], sides], np.r_[error, errors]
        freedom = np.r_[min(hillis, everyone["groups"] - 1), freedom]
    gaps = sides[:, 0] - sides[:, 1]
    errors = np.where(errors > 1e-6, errors, np.nan)
    columns = {"first": sides[:, 0], "second": sides[:, 1], **t_test(gaps, errors, freedom), "freedom": freedom}
    if margin:
        p = stdtr(freedom, -(gaps + margin) / errors)
        columns |= {"p_non_inferior": p, "non_inferior": p < ALPHA / 2}
    return pd.DataFrame(rows).assign(**columns)


class Readers:
    """The comparators of the kinds `reader` and `aided`. BI-RADS and outside models take no part."""

    def __init__(self, analysis: Analysis, method: int, comparators: dict[str, Comparator]) -> None:
        self._analysis, self._model = analysis, analysis.scores.cases[method]
        self._unaided = [one for one in comparators.values() if one.kind == "reader"]
        self._aided = [(one, comparators[one.unaided]) for one in comparators.values() if one.unaided in comparators]

    def _compare(self, by_measure: dict[str, dict[str, Pair | None]], margin: float | None = None) -> pd.DataFrame:
        tables = [
            compare_readers(usable, measure, self._analysis.bootstrap, margin)
            for measure, pairs in by_measure.items()
            if (usable := {name: pair for name, pair in pairs.items() if pair})
        ]
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    @cached_property
    def by_measure(self) -> pd.DataFrame:
        """`compare_readers` for the `model` minus each `reader`, in every measure that the reader's scores allow.

        In `sensitivity` and `specificity`, the model and the reader are each at their own threshold.
        """
        pairs = {one.name: Pair.of(self._model, one.on(self._model)) for one in self._unaided}
        by_measure = {
            measure: {one.name: pairs[one.name] for one in self._unaided if one.allows(measure)}
            for measure in ("auc", MATCHED, *RATES)
        }
        table = self._compare(by_measure, self._analysis.facts.margin)
        return table.rename(columns={"first": "model", "second": "reader"})

    @property
    def main(self) -> pd.DataFrame:
        """The rows of `by_measure` in the main measure: AUC, unless more readers allow MATCHED."""
        if (table := self.by_measure).empty:
            return table
        main = table[table["measure"].isin(["auc", MATCHED])].nlargest(1, "readers")["measure"]
        return table[table["measure"].isin(main)].reset_index(drop=True)

    @cached_property
    def aided(self) -> pd.DataFrame:
        """`compare_readers` for each reader's `aided` minus `unaided` scores, in every measure that both allow."""
        by_measure = {
            measure: {
                alone.name: Pair.of(aided.on(self._model), alone.on(self._model))
                for aided, alone in self._aided
                if aided.allows(measure) and alone.allows(measure)
            }
            for measure in ("auc", *RATES)
        }
        return self._compare(by_measure).rename(columns={"first": "aided", "second": "unaided"})

    @cached_property
    def agreement(self) -> pd.DataFrame:
        """A row for the `unaided` and one for the `aided` `calls`, where two readers have called the same test scans.

        `agreement` is the chance that two readers make the same call on a scan, and `kappa` is Fleiss' kappa:
        (agreement - chance) / (1 - chance). Each has `_low` and `_high`.
        """
        readers = {"unaided": self._unaided, "aided": [aided for aided, _ in self._aided]}
        rows = {name: self._kappa([one for one in own if one.allows("sensitivity")]) for name, own in readers.items()}
        return pd.DataFrame({"calls": name, **row} for name, row in rows.items() if row)

    def _kappa(self, readers: list[Comparator]) -> dict[str, float]:
        tested = self._analysis.tested
        yes = np.sum([one.scores[tested] >= one.threshold for one in readers], axis=0)
        no = np.sum([one.scores[tested] < one.threshold for one in readers], axis=0)
        shared = yes + no >= 2
        if len(readers) < 2 or len(set(self._analysis.scores.groups[tested[shared]])) < 2 * MIN_GROUPS:
            return {}
        scans, yes, calls = tested[shared], yes[shared], (yes + no)[shared]
        by_scan = np.array([1 - 2 * yes * (calls - yes) / (calls * (calls - 1)), yes / calls])

        def draw(weights: np.ndarray) -> list[np.ndarray]:
            agreement, positive = ratio(by_scan @ weights[scans], weights[scans].sum(axis=0))
            return [agreement, 1 - ratio(1 - agreement, 2 * positive * (1 - positive))]

        drawn = self._analysis.bootstrap.estimate(draw)
        return {"readers": len(readers), "scans": len(scans)} | drawn[0].figure("agreement") | drawn[1].figure("kappa")
