# MOVED
# ruff: noqa
from bus_core.data.identity.groups import PLACEHOLDER_SHARE as PLACEHOLDER_SHARE
