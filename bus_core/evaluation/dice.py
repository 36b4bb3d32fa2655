# MOVED
# ruff: noqa
from bus_core.evaluation.breakdown import POOR_DICE as POOR_DICE
from bus_core.evaluation.breakdown import dice_by_source as dice_by_source
