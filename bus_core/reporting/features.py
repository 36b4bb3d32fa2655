# MOVED
# ruff: noqa
from bus_core.reporting.pages.features import write_features as write_features
