"""What the parts of a report share: the analysis, the colours, and the one model that the report follows."""

from functools import cached_property

import pandas as pd

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.breakdown import Breakdown
from bus_core.evaluation.clinical.analysis import ClinicalAnalysis
from bus_core.reporting.render.charts import Chart, Palette
from bus_core.reporting.render.tables import Table
from bus_core.reporting.render.wording import method_name, metric_name

Block = str | Table | Chart
"""A section is a run of paragraphs, tables and figures."""

MIN_DETAILED = 20


class ReportContext:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.scores, self.design = analysis, analysis.scores, analysis.design
        self.comparison, self.facts = analysis.comparison, analysis.facts
        self.tested = self.comparison.scans.iloc[self.scores.tested]
        self.metric, self.metric_name = self.scores.metric, metric_name(self.scores.metric)
        self.classes, self.positive = self.facts.cohort.target.classes, self.facts.cohort.target.positive
        self.folds = len(self.facts.fold_names)
        self.encoders = list(analysis.summary["encoder"].unique())
        """In the order of the results table."""
        self.palette = Palette(dict.fromkeys([*analysis.favourites["encoder"][:1], *self.encoders]))

    @property
    def chosen(self) -> pd.Series:
        """The row of `Scores.winner` in `Analysis.summary`: the method that `bus promote` would choose."""
        return self.analysis.favourites.iloc[0]

    @property
    def chosen_name(self) -> str:
        return method_name(self.chosen)

    @cached_property
    def clinical(self) -> ClinicalAnalysis:
        return ClinicalAnalysis(self.analysis, self.chosen["entry"])

    @cached_property
    def larger_units(self) -> pd.DataFrame:
        """The chosen method's results by lesion and by patient, where such a unit pools several smaller ones."""
        rows = self.clinical.units[self.clinical.units["entry"] == self.chosen["entry"]]
        return rows[~(rows["negative"] + rows["positive"]).duplicated()].iloc[1:]

    @cached_property
    def breakdown(self) -> Breakdown:
        """It covers the model first. For the CSV files, it adds each encoder's best method on validation, the best
        other methods, and all methods that are shown by source."""
        favourites = self.analysis.favourites
        further = [*favourites.drop_duplicates("encoder").index, *favourites.index[:MIN_DETAILED]]
        further += self.analysis.summary.query("by_source and ranked").index.tolist()
        return Breakdown(self.analysis, list(dict.fromkeys(further)))

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        return self.breakdown.subgroups()

    def by_source(self, method: int | None = None) -> pd.DataFrame:
        """Like `Scores.by_source`, with intervals. By default, for the model."""
        method = self.chosen.name if method is None else method
        rows = self.subgroups[(self.subgroups["entry"] == method) & (self.subgroups["factor"] == "source")]
        return rows.set_index("level").rename_axis("source")

    @property
    def exclusions(self) -> dict[str, int]:
        """The number of images that were left out, by reason."""
        cohort = self.facts.cohort
        unexplained = cohort.found - sum(cohort.left_out.values()) - len(self.comparison.scans)
        return {reason: n for reason, n in (cohort.left_out | {"see the notes": unexplained}).items() if n > 0}

    def tally(self, scans: pd.DataFrame) -> str:
        """`120 benign, 80 malignant`."""
        return ", ".join(f"{(scans['label'] == label).sum():,} {name}" for label, name in enumerate(self.classes))

    def if_folds(self, text: str, otherwise: str = "") -> str:
        """`text` if the study has several folds. A study with one split does not speak of folds."""
        return text if self.folds > 1 else otherwise

    def in_encoder_order(self, table: pd.DataFrame) -> pd.DataFrame:
        places = {encoder: place for place, encoder in enumerate(self.encoders)}
        return table.sort_values("encoder", key=lambda names: names.map(places), kind="stable")
