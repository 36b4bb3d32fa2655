# MOVED
# ruff: noqa
from bus_core.data.images.reading import decode as decode
from bus_core.data.images.reading import pixel_digest as pixel_digest
from bus_core.data.images.reading import read_image as read_image
