# MOVED
# ruff: noqa
from bus_core.data.sheets.dates import read_dates as read_dates
