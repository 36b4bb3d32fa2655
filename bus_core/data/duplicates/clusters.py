# MOVED
# ruff: noqa
from bus_core.data.identity.duplicates import clusters as clusters
