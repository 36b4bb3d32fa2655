# MOVED
# ruff: noqa
from bus_core.evaluation.bootstrap import ALPHA as ALPHA
from bus_core.evaluation.bootstrap import holm as holm
