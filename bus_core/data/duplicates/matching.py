# MOVED
# ruff: noqa
from bus_core.data.identity.duplicates import duplicate_pairs as duplicate_pairs
