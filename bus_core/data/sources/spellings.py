# MOVED
# ruff: noqa
from bus_core.data.sheets.spellings import HEADERS as HEADERS
from bus_core.data.sheets.spellings import birads_category as birads_category
