# MOVED
# ruff: noqa
from bus_core.data.images.landmarks import Landmarks as Landmarks
