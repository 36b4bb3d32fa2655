"""The readers together: against the model, with and without an aid, and their agreement."""

from collections.abc import Iterator

import pandas as pd

from bus_core.evaluation.clinical.readers import AVERAGE
from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.findings.readers import MEASURES, readers_of
from bus_core.reporting.render import tables
from bus_core.reporting.render.tables import Cell, Column, Table
from bus_core.reporting.render.wording import TableRow, heading, p_value
from bus_core.utils.text import count

NOT_CORRECTED = "With 95% intervals. The p-values are not corrected for the number of rows."


def _measure(row: TableRow) -> Cell:
    return Cell(
        heading(MEASURES[row["measure"]]), f"{readers_of(row)}, on {count(row['scans'], row.get('unit', 'scan'))}"
    )


def _columns(sides: dict[str, str]) -> list[Column]:
    p = Column("p", lambda row: Cell(p_value(row["p"])), numeric=True)
    return [Column("Measure", _measure), *tables.numbers(sides), tables.number("Difference", "difference", "+.3f"), p]


def blocks(context: ReportContext) -> Iterator[Block]:
    readers = context.clinical.readers
    if not readers.by_measure.empty:
        yield from _against_readers(context)
    if not (aided := readers.aided).empty:
        caption = f"Aided minus unaided, on the test {context.nouns} that a reader scored both ways. {NOT_CORRECTED}"
        columns, shown = _columns({"aided": "Aided", "unaided": "Unaided"}), aided.drop_duplicates("measure")
        yield Table("aided", "The readers with and without the aid", caption, aided, columns, shown=shown)
    if not (agreement := readers.agreement).empty:
        columns = [
            tables.text("Calls", "calls"),
            tables.whole("Readers", "readers"),
            tables.whole(heading(context.nouns), "scans"),
        ]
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

    units = {context.noun: context.clinical, **context.clinical.larger}
    parts = (own.readers.by_measure.assign(unit=unit) for unit, own in units.items())
    frame = pd.concat([part for part in parts if len(part)], ignore_index=True)
    shown = frame.drop_duplicates(["unit", "measure"])
    shown = shown[(shown["unit"] == context.noun) | shown["measure"].isin(main["measure"])]
    if (shown["name"] == AVERAGE).any():
        caption += " The intervals of the average allow for other readers as well as for other patients."
    if (shown["measure"] == "specificity").any():
        caption += f" Plain sensitivity and specificity are at {context.threshold_name}."
        caption += " Read those two together: a threshold can raise either at the cost of the other."
    yield Table("reader_measures", "The model against the readers", caption, frame, columns, shown=shown)
