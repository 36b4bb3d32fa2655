# MOVED
# ruff: noqa
from bus_core.data.sheets.tables import positions as positions
