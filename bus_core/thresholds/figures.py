"""A model's threshold and figures, from tables of scans with `probability` and the columns of `ScanRow`."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pandas as pd

from bus_core import cautions
from bus_core.cautions import Caution
from bus_core.data.metadata import SourceMetadata
from bus_core.errors import BusError
from bus_core.evaluation.bootstrap import GroupBootstrap
from bus_core.evaluation.cases import unit_numbers
from bus_core.evaluation.decision import ROUNDING, cases_needed, miss_rate, rate, threshold_for
from bus_core.evaluation.metrics import weighted_auc
from bus_core.formats.model import Estimate


@dataclass(frozen=True)
class Threshold:
    """A threshold by `decision.threshold_for`, with the scores that it was set on."""

    value: float
    sensitivity: float
    scores: pd.DataFrame
    sources_left_out: int

    @classmethod
    def choose(cls, scores: pd.DataFrame, sensitivity: float, left_out: bool = False) -> "Threshold":
        """`left_out` says that each scan was scored by a head that did not learn from its source."""
        sources = scores["source"] if left_out else None
        value = threshold_for(scores["label"], scores["probability"], scores["group"], sensitivity, sources)
        return cls(value, sensitivity, scores, positives(scores)["source"].nunique() if left_out else 0)

    @property
    def cases(self) -> int:
        return positives(self.scores)["group"].nunique()

    def shortfall(self, positive: str) -> str:
        """Why the cases do not support the sensitivity, or "". `positive` names their class."""
        if math.isinf(needed := cases_needed(miss_rate(self.sensitivity, self.sources_left_out))):
            return "no number of cases can support a sensitivity of 100%"
        aim = f"a sensitivity of {100 * self.sensitivity:g}% needs at least {needed} {positive} cases"
        return f"{aim} to set the threshold on, and there are {self.cases}" if self.cases < needed else ""

    def cautions(self, positive: str) -> Iterator[Caution]:
        if shortfall := self.shortfall(positive):
            yield cautions.model.threshold_unreliable(shortfall)

    def objections(self, positive: str) -> Iterator[str]:
        if shortfall := self.shortfall(positive):
            yield f"{shortfall}. Add patients, ask for less with --sensitivity, or pass --force."

    def check_supported(self, positive: str) -> None:
        if shortfall := self.shortfall(positive):
            highest = math.floor(100 * (1 - 1 / (self.cases + 1) / miss_rate(0, self.sources_left_out)) + ROUNDING)
            lower = f"{highest / 100:g} or less" if highest > 0 else "less"
            raise BusError(f"The target is too high: {shortfall}. Ask for {lower} with --sensitivity, or add cases.")

    def describe(self, positive: str, scans: str) -> str:
        """`scans` says what was scored, such as "validation scans"."""
        sensitivity, *specificity = rates(self.scores, self.value)
        text = (
            f"The threshold, {self.value:.3g}, aims at a sensitivity of {100 * self.sensitivity:g}%. It was set on "
            f"{self.cases} {positive} cases among {scans}, and finds {sensitivity} of them."
        )
        if self.sources_left_out and specificity:
            text += f" The specificity on those scans, {specificity[0]}, is a rough guide to that at a new hospital."
        return text


def positives(scores: pd.DataFrame) -> pd.DataFrame:
    return scores[scores["label"] == 1]


def estimate(name: str, value: float, low: float, high: float) -> Estimate:
    return Estimate(name=name, value=value, **({} if math.isnan(low) else {"low": low, "high": high}))


def auc_estimate(scores: pd.DataFrame, name: str = "AUC") -> Estimate:
    """With an interval by bootstrap over groups. Both classes must be there."""
    labels, probabilities = scores["label"].to_numpy(), scores["probability"].to_numpy()
    drawn = GroupBootstrap(scores["group"]).estimate(lambda weights: weighted_auc(labels, probabilities, weights))
    return estimate(name, *(column.item() for column in drawn.columns(name).values()))


def rates(scores: pd.DataFrame, threshold: float | pd.Series) -> list[Estimate]:
    """Sensitivity and specificity by scan, for the classes that are there."""
    right, estimates = (scores["probability"] >= threshold) == scores["label"], []
    for name, label in (("sensitivity", 1), ("specificity", 0)):
        if (rows := scores["label"] == label).any():
            share = rate(right[rows], scores.loc[rows, "group"])
            estimates.append(estimate(name, share.value, share.low, share.high))
    return estimates


def without_patients(scans: pd.DataFrame, sources: Iterable[SourceMetadata]) -> Iterator[Caution]:
    """A caution if scans count as patients because they have no patient id."""
    incomplete = [source.name for source in sources if not source.has_patients]
    anonymous = scans[scans["source"].isin(incomplete) & (scans["patient"] == "")]
    if number := len(set(unit_numbers(anonymous["clip"]))):
        yield cautions.model.scans_counted_as_patients(number, sorted(set(anonymous["source"])))
