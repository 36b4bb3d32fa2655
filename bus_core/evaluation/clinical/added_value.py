# MOVED
# ruff: noqa
from bus_core.evaluation.clinical.birads import MIN_TO_FIT as MIN_TO_FIT
