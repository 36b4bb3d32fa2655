"""The readers together: their line in the answer, and their sentences in the methods."""

from bus_core.evaluation.bootstrap import ALPHA
from bus_core.evaluation.clinical.comparators import MATCHED
from bus_core.evaluation.clinical.readers import AVERAGE
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.render.wording import TableRow, with_interval

MEASURES = {
    "auc": "AUC",
    MATCHED: "sensitivity at the reader's specificity",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
}


def readers_of(row: TableRow) -> str:
    return f"the average of {row['readers']} readers" if row["name"] == AVERAGE else str(row["name"])


def answer(context: ReportContext) -> tuple[str, str] | None:
    """A verdict on the model against the readers, and its one figure. None without a reader."""
    if (main := context.clinical.readers.main).empty:
        return None
    row = main.iloc[0]
    who = "the average reader" if row["name"] == AVERAGE else row["name"]
    within = f"the margin of {context.facts.margin:g}" if row.get("non_inferior") else ""
    if row["p"] < ALPHA:
        worse = f"Worse than {who}" + (f", but within {within}" if within else "")
        verdict = f"Better than {who}" if row["difference"] > 0 else worse
    else:
        verdict = f"Not inferior to {who}, at {within}" if within else f"Undecided against {who}"
    figure = with_interval(row, "difference", "+.3f")
    return f"{verdict}.", f"Against {readers_of(row)}, its {MEASURES[row['measure']]} differs by {figure}."


def methods(context: ReportContext) -> str:
    """The sentences of a manuscript on this section. Empty without a reader."""
    readers, sentences = context.clinical.readers, []
    if not (main := readers.main).empty:
        row = main.iloc[0]
        sentences.append(f"The model was compared with {readers_of(row)}, primarily in {MEASURES[row['measure']]}.")
        if row["name"] == AVERAGE:
            sentences.append(
                "Readers and patients were both treated as random, by the method of Obuchowski and Rockette with "
                "Hillis' degrees of freedom and covariances from the bootstrap. The standard error was at least that "
                "for fixed readers."
            )
        if margin := context.facts.margin:
            sentences.append(f"Non-inferiority was tested at a margin of {margin:g} and a one-sided level of 2.5%.")
    if not readers.aided.empty:
        sentences.append("Each reader's aided scores were compared with the unaided ones by the same paired test.")
    if not readers.agreement.empty:
        sentences.append("The agreement of the readers' calls was measured by Fleiss' kappa.")
    return " ".join(sentences)
