# MOVED
# ruff: noqa
from bus_core.data.sheets.cells import is_missing as is_missing
from bus_core.data.sheets.cells import plain as plain
from bus_core.data.sheets.cells import read_numbers as read_numbers
from bus_core.data.sheets.cells import spelling as spelling
from bus_core.data.sheets.cells import tidy as tidy
