# MOVED
# ruff: noqa
from bus_core.formats.run import EncoderRecord as EncoderRecord
from bus_core.formats.run import StudyRecord as StudyRecord
