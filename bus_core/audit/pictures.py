# MOVED
# ruff: noqa
from bus_core.reporting.pages.pictures import LARGE as LARGE
from bus_core.reporting.pages.pictures import MEDIUM as MEDIUM
from bus_core.reporting.pages.pictures import SMALL as SMALL
from bus_core.reporting.pages.pictures import heat_map as heat_map
from bus_core.reporting.pages.pictures import local_picture as local_picture
from bus_core.reporting.pages.pictures import picture as picture
from bus_core.reporting.pages.pictures import read_to_draw as read_to_draw
