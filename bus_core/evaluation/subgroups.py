# MOVED
# ruff: noqa
from bus_core.evaluation.breakdown import subgroups as subgroups
