# MOVED
# ruff: noqa
from bus_core.data.sheets.spellings import WORDS as WORDS
