# MOVED
# ruff: noqa
from bus_core.data.discovery.unlabelled import find_scans as find_scans
