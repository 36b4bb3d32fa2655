# MOVED
# ruff: noqa
from bus_core.data.images.frame import Frame as Frame
