# MOVED
# ruff: noqa
from bus_core.reporting.pages.audit.page import inspect as inspect
