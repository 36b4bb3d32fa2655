# MOVED
# ruff: noqa
from bus_core.data.quality.appearance import CELL as CELL
from bus_core.data.quality.appearance import find_marks as find_marks
