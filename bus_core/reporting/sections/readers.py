"""The readers together: the section, its line in the answer, and its sentences in the methods."""

from collections.abc import Iterator

import pandas as pd

from bus_core.evaluation.bootstrap import ALPHA
from bus_core.evaluation.clinical.comparators import MATCHED
from bus_core.evaluation.clinical.readers import AVERAGE
from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.render import tables
from bus_core.reporting.render.tables import Cell, Column, Table
from bus_core.reporting.render.wording import TableRow, heading, p_value, with_interval
from bus_core.utils.text import count

MEASURES = {
    "auc": "AUC",
    MATCHED: "sensitivity at the reader's specificity",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
}
NOT_CORRECTED = "With 95% intervals. The p-values are not corrected for the number of rows."


def _who(row: TableRow) -> str:
    return f"the average of {row['readers']} readers" if row["name"] == AVERAGE else str(row["name"])


def _measure(row: TableRow) -> Cell:
    return Cell(heading(MEASURES[row["measure"]]), f"{_who(row)}, on {count(row['scans'], row.get('unit', 'scan'))}")


def _columns(sides: dict[str, str]) -> list[Column]:
    p = Column("p", lambda row: Cell(p_value(row["p"])), numeric=True)
    return [Column("Measure", _measure), *tables.numbers(sides), tables.number("Difference", "difference", "+.3f"), p]


def blocks(context: ReportContext) -> Iterator[Block]:
    readers = context.clinical.readers
    if not readers.by_measure.empty:
        yield from _against_readers(context)
    if not (aided := readers.aided).empty:
        caption = f"Aided minus unaided, on the test scans that a reader scored both ways. {NOT_CORRECTED}"
        columns, shown = _columns({"aided": "Aided", "unaided": "Unaided"}), aided.drop_duplicates("measure")
        yield Table("aided", "The readers with and without the aid", caption, aided, columns, shown=shown)
    if not (agreement := readers.agreement).empty:
        columns = [tables.text("Calls", "calls"), tables.whole("Readers", "readers"), tables.whole("Scans", "scans")]
        columns += tables.numbers({"agreement": "Two readers agree", "kappa": "Fleiss' kappa"})
        caption = "A kappa of 0 is the agreement of chance, and 1 is full agreement. With 95% intervals."
        yield Table("agreement", "How well the readers agree", caption, agreement, columns)


def _against_readers(context: ReportContext) -> Iterator[Table]:
    main, margin = context.clinical.readers.main, context.facts.margin
    columns = _columns({"model": "The model", "reader": "The reader"})
    caption = f"The model minus the reader. {NOT_CORRECTED}"
    if margin:
        columns.append(Column("Non-inferior", lambda row: Cell("yes" if row["non_inferior"] else "not shown")))
        caption += f" Non-inferior: the whole interval lies above the margin of {margin:g} below the reader."
    yield Table("readers", "The model against each reader", caption, main, columns, len(main), on_page=False)

    units = {"scan": context.clinical, **context.clinical.larger}
    parts = (own.readers.by_measure.assign(unit=unit) for unit, own in units.items())
    frame = pd.concat([part for part in parts if len(part)], ignore_index=True)
    shown = frame.drop_duplicates(["unit", "measure"])
    shown = shown[(shown["unit"] == "scan") | shown["measure"].isin(main["measure"])]
    if (shown["name"] == AVERAGE).any():
        caption += " The intervals of the average allow for other readers as well as for other patients."
    if (shown["measure"] == "specificity").any():
        caption += " In sensitivity and in specificity, the model is at its own threshold."
    yield Table("reader_measures", "The model against the readers", caption, frame, columns, shown=shown)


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
    return f"{verdict}.", f"Against {_who(row)}, its {MEASURES[row['measure']]} differs by {figure}."


def methods(context: ReportContext) -> str:
    """The sentences of a manuscript on this section. Empty without a reader."""
    readers, sentences = context.clinical.readers, []
    if not (main := readers.main).empty:
        row = main.iloc[0]
        sentences.append(f"The model was compared with {_who(row)}, primarily in {MEASURES[row['measure']]}.")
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
