# MOVED
# ruff: noqa
from bus_core.data.masks.reading import MaskSource as MaskSource
from bus_core.data.masks.reading import read_lesion as read_lesion
from bus_core.data.masks.reading import read_mask as read_mask
