# MOVED
# ruff: noqa
from flows.deployed import study_flow as study_flow
