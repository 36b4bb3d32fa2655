# TEMPORARY: as sentences, until flows/display.py and the model card take `findings.cautions`.
from bus_core.evaluation.scores import Scores
from bus_core.reporting.findings import cautions as checks
from bus_core.results.comparison import Comparison


def alerts(scores: Scores) -> list[str]:
    return list(map(str, checks.alerts(scores)))


def cautions(comparison: Comparison) -> list[str]:
    return list(map(str, checks.cautions(comparison)))
