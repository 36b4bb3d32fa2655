# MOVED
# ruff: noqa
from bus_core.utils.machine import listen as listen
from bus_core.utils.machine import HOST as HOST
