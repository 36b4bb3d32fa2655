"""What the parts of a report share: the analysis, the colours, the words, and the one model that the report follows."""

from functools import cached_property

import pandas as pd

from bus_core.evaluation import lesion_check
from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.breakdown import Breakdown
from bus_core.evaluation.cases import rate_columns
from bus_core.evaluation.classes import by_class
from bus_core.evaluation.clinical.analysis import ClinicalAnalysis
from bus_core.evaluation.metrics import AT_THRESHOLD
from bus_core.reporting.render.charts import Chart, Palette
from bus_core.reporting.render.tables import Table
from bus_core.reporting.render.wording import amount, metric_name, noun
from bus_core.results.comparison import ENTRY
from bus_core.utils.text import count

Block = str | Table | Chart
"""A section is a run of paragraphs, tables and figures."""

MIN_DETAILED = 20


class ReportContext:
    """`threshold` is the one that `bus promote` would give the model. Without it, each fold keeps its own."""

    def __init__(self, analysis: Analysis, threshold: float | None = None) -> None:
        if threshold is not None:
            analysis = analysis.with_threshold(analysis.favourites.index[0], threshold)
        self.analysis, self.scores, self.design = analysis, analysis.scores, analysis.design
        self.comparison, self.facts, self.target = analysis.comparison, analysis.facts, analysis.scores.target
        self.classes, self.positive = self.target.classes, self.target.positive
        self.tested = self.comparison.scans.iloc[self.scores.tested]
        self.metric, self.metric_name = self.scores.metric, metric_name(self.scores.metric, self.target)
        self.folds = len(self.facts.fold_names)
        self.noun = noun(self.comparison.scans)
        """`scan` or `clip`."""
        self.nouns = f"{self.noun}s"
        self.threshold = threshold
        self.threshold_name = (
            self.design.threshold_name if threshold is None else f"the model's threshold of {threshold:.3g}"
        )
        self.encoders = list(analysis.summary["encoder"].unique())
        """In the order of the results table."""
        self.palette = Palette(dict.fromkeys([*analysis.favourites["encoder"][:1], *self.encoders]))

    @property
    def has_model(self) -> bool:
        return not self.analysis.ranked.empty

    @property
    def is_clinical(self) -> bool:
        """Whether there is a model and a positive class, which the clinical analyses need."""
        return self.has_model and bool(self.positive)

    @property
    def chosen(self) -> pd.Series:
        """The model: the row of `Scores.winner` in `Analysis.summary`, which `bus promote` would register."""
        return self.analysis.favourites.iloc[0]

    @cached_property
    def model(self) -> pd.DataFrame:
        """The model's test figures, for all that quote them: one row, or one for each `source` if it is given masks.

        Its AUC is the mean over folds, and its rates pool them.
        """
        if self.chosen["by_source"]:
            rows = self.by_source().reset_index()
        else:
            rates = AT_THRESHOLD if self.target.is_binary else []
            pooled = rate_columns([self.scores.pooled(self.chosen.name)], rates, "_at_threshold")
            rows = pd.DataFrame([{**self.chosen, **pooled, "source": ""}])
        figures = [name + end for name in self.scores.measures for end in ("", "_low", "_high")]
        return rows[[*ENTRY, "source", *figures]].assign(threshold=self.threshold)

    @cached_property
    def without_neighbours(self) -> set[int]:
        """The graph methods whose scores draw on no neighbour in any fold, as when a gate stays shut."""
        methods, graphs = self.scores.methods, self.comparison.graphs
        unused = graphs.assign(unused=graphs["used"].eq(False)).groupby(list(ENTRY))["unused"].all()
        found = set(methods.index[methods.set_index(list(ENTRY)).index.isin(unused.index[unused])])
        twins = {method for method, twin in self.scores.identical.items() if not methods["uses_graph"][twin]}
        return found | twins & set(methods.query("uses_graph").index)

    @cached_property
    def by_class(self) -> pd.DataFrame:
        return by_class(self.analysis, self.chosen.name)

    @cached_property
    def lesion_step(self) -> dict[str, float]:
        """How well the model's encoder tells lesions from normal scans. Empty without normal test scans."""
        figures = lesion_check.of_study(self.comparison, self.chosen["encoder"])
        return figures if figures.get("normal") else {}

    @cached_property
    def clinical(self) -> ClinicalAnalysis:
        return ClinicalAnalysis(self.analysis, self.chosen.name)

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
        """The number of files that were left out, by reason."""
        cohort = self.facts.cohort
        unexplained = cohort.found - sum(cohort.left_out.values()) - len(self.comparison.scans)
        return {reason: n for reason, n in (cohort.left_out | {"see the notes": unexplained}).items() if n > 0}

    def tally(self, scans: pd.DataFrame) -> str:
        """`120 benign, 80 malignant`."""
        return ", ".join(f"{(scans['label'] == label).sum():,} {name}" for label, name in enumerate(self.classes))

    def census(self, scans: pd.DataFrame, by_class: bool = False) -> str:
        """`200 scans (120 benign, 80 malignant) of 90 patients`. Patients are counted only if all are known."""
        patients = f" of {count(scans['patient'].nunique(), 'patient')}" if (scans["patient"] != "").all() else ""
        return amount(scans) + (f" ({self.tally(scans)})" if by_class else "") + patients

    def if_folds(self, text: str, otherwise: str = "") -> str:
        """`text` if the study has several folds. A study with one split does not speak of folds."""
        return text if self.folds > 1 else otherwise

    def in_encoder_order(self, table: pd.DataFrame) -> pd.DataFrame:
        places = {encoder: place for place, encoder in enumerate(self.encoders)}
        return table.sort_values("encoder", key=lambda names: names.map(places), kind="stable")
