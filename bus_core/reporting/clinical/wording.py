"""Names and phrases that the clinical sections share."""

from bus_core.evaluation.clinical import birads
from bus_core.reporting.context import ReportContext
from bus_core.reporting.wording import Row, bounds, number, p_value


def comparator_name(name: str) -> str:
    return "BI-RADS" if name == birads.NAME else name


def validation_scans(context: ReportContext) -> str:
    return "each fold's validation scans" if context.folds > 1 else "the validation scans"


def corrected_p(row: Row) -> str:
    p = p_value(row["p_holm"])
    return "corrected " * bool(row["p_holm"] > row["p"]) + f"p {p if p.startswith('<') else '= ' + p}".replace(
        " ", "\N{NO-BREAK SPACE}"
    )


def difference(row: Row) -> str:
    """`+0.031 (+0.002 to +0.060; p = 0.036)`, from a row of `paired.differences`."""
    return f"{number(row['difference'], '+.3f')} ({bounds(row, 'difference', '+.3f')}; {corrected_p(row)})"
