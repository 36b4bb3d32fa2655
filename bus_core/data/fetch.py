# MOVED
# ruff: noqa
from bus_core.data.datasets.fetch import fetch as fetch
