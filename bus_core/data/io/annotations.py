# MOVED
# ruff: noqa
from bus_core.data.masks.annotations import Box as Box
