# MOVED
# ruff: noqa
from bus_core.encoders.inputs.leaks import gives_label_away as gives_label_away
