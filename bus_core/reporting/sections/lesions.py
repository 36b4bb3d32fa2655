"""The steps before the diagnosis: is there a lesion, and where?"""

from collections.abc import Iterator

import pandas as pd

from bus_core.evaluation.breakdown import POOR_DICE, dice_by_source
from bus_core.evaluation.lesion_check import KEPT
from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.render import tables
from bus_core.reporting.render.tables import Table


def blocks(context: ReportContext) -> Iterator[Block]:
    if context.lesion_step:
        yield _is_there_one(context)
    if not context.comparison.dice.empty:
        yield _dice(context)


def _is_there_one(context: ReportContext) -> Table:
    step, shares = context.lesion_step, {"cleared": f"Normal {context.nouns} cleared", "lesions_lost": "Lesions lost"}
    if step["positive"]:
        shares["lost"] = f"Of the class {context.positive}, lost"
    columns = [tables.number("AUC", "auc"), *(tables.number(title, name, ".1%") for name, title in shares.items())]
    caption = (
        f"On {step['normal']:,} normal test {context.nouns} and {step['lesions']:,} with a lesion, with 95% intervals. "
        f"Below a cut on the lesion score, the model says “no lesion found”. The cut is set on validation "
        f"{context.nouns} to keep {KEPT:.0%} of the {context.positive or 'lesion'} cases. Every other figure of this "
        f"report leaves out this step and the normal {context.nouns}."
    )
    return Table("lesion_step", "Is there a lesion?", caption, pd.DataFrame([step]), columns)


def _dice(context: ReportContext) -> Table:
    columns = [
        tables.ENCODER,
        tables.text("Source", "source"),
        tables.whole("Scans", "scans"),
        *tables.numbers({"dice": "Mean Dice", "median": "Median"}),
        tables.number(f"Under {POOR_DICE}", "poor", ".0%"),
    ]
    caption = (
        "On the test scans that have a mask. Dice is the overlap of the found lesion and the mask: 1 if they are "
        "equal, 0 if they do not touch. With the 95% interval of the mean."
    )
    frame = context.in_encoder_order(dice_by_source(context.analysis))
    return Table("dice", "How well the lesion is found", caption, frame, columns)
