# MOVED
# ruff: noqa
from bus_core.data.discovery.listing import list_data as list_data
