# MOVED
# ruff: noqa
from bus_core.encoders.parts import EncoderSpec as EncoderSpec
