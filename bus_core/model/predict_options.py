# MOVED
# ruff: noqa
from bus_core.model.request import PredictOptions as PredictOptions
