# MOVED
# ruff: noqa
from bus_core.data.discovery.files import find_files as find_files
