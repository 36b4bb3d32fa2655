# MOVED
# ruff: noqa
from bus_core.data.splits.given import tested_part as tested_part
