# MOVED
# ruff: noqa
from bus_core.data.quality.appearance import measure as measure
