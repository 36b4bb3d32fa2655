# MOVED
# ruff: noqa
from bus_core.data.quality.facts import examine as probe
