# MOVED
# ruff: noqa
from bus_core.data.sheets.cells import is_id as is_id
from bus_core.data.sheets.cells import is_rounded as is_rounded
from bus_core.data.sheets.cells import patient_key as patient_key
