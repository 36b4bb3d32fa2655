"""What the sections of a report share: the analysis, the colours, and the entries that are shown in detail."""

from functools import cached_property

import pandas as pd

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.breakdown import Breakdown
from bus_core.evaluation.clinical.analysis import ClinicalAnalysis
from bus_core.reporting.charts import Chart, Palette
from bus_core.reporting.tables import Table
from bus_core.reporting.wording import metric_name

Block = str | Table | Chart
"""A section is a run of paragraphs, tables and figures."""

SHORTLIST = 4
MIN_DETAILED = 20


class ReportContext:
    def __init__(self, analysis: Analysis) -> None:
        self.analysis, self.comparison, self.facts = analysis, analysis.comparison, analysis.facts
        self.metric = analysis.scores.metric
        self.metric_name = metric_name(self.metric)
        self.classes = self.facts.cohort.classes
        """The names of the negative and the positive class."""
        self.folds = len(self.facts.fold_names)
        self.encoders = list(analysis.summary["encoder"].unique())
        """In the order of the results table."""
        self.palette = Palette(dict.fromkeys([*self.shortlist["encoder"], *self.encoders]))

    @cached_property
    def shortlist(self) -> pd.DataFrame:
        """The few entries that the page shows in detail, chosen on validation: the best of each of the leading
        encoders, and the best graph head. Those that can score one new scan come first."""
        favourites = self.analysis.favourites.sort_values("context", key=lambda names: names != "single", kind="stable")
        leading = favourites.drop_duplicates("encoder").index[: SHORTLIST - 1]
        graph = favourites.index[favourites["uses_graph"]][:1]
        return favourites.loc[list(dict.fromkeys([*leading, *graph, *favourites.index]))[:SHORTLIST]]

    @property
    def chosen(self) -> pd.Series:
        """The entry that the detailed sections follow: the best on validation of those that can score one new scan.

        A row of `Analysis.summary`, whose `name` is the entry's number. It exists unless `shortlist` is empty.
        """
        return self.shortlist.iloc[0]

    @cached_property
    def clinical(self) -> ClinicalAnalysis:
        return ClinicalAnalysis(self.analysis, self.chosen["entry"])

    @cached_property
    def breakdown(self) -> Breakdown:
        """Of the shortlist first, then for the files: each encoder's best on validation, the best of the rest,
        and all that are shown by source."""
        favourites = self.analysis.favourites
        further = [*favourites.drop_duplicates("encoder").index, *favourites.index[:MIN_DETAILED]]
        further += self.analysis.summary.query("by_source and ranked").index.tolist()
        return Breakdown(self.analysis, list(dict.fromkeys([*self.shortlist.index, *further])))

    @cached_property
    def subgroups(self) -> pd.DataFrame:
        return self.breakdown.subgroups()

    def by_source(self, entry: int) -> pd.DataFrame:
        return self.subgroups[(self.subgroups["entry"] == entry) & (self.subgroups["factor"] == "source")]

    def in_encoder_order(self, table: pd.DataFrame) -> pd.DataFrame:
        places = {encoder: place for place, encoder in enumerate(self.encoders)}
        return table.sort_values("encoder", key=lambda names: names.map(places), kind="stable")
