# MOVED
# ruff: noqa
from bus_core.data.splits.folds import Fold as Fold
from bus_core.data.splits.folds import split_cohort as split_cohort
