# MOVED
# ruff: noqa
from bus_core.targets import UNLABELLED as UNKNOWN
