# MOVED
# ruff: noqa
from bus_core.heads.training import Epoch as Epoch
from bus_core.heads.training import Scored as Scored
from bus_core.heads.training import Watcher as Watcher
from bus_core.heads.training import shuffled_batches as shuffled_batches
from bus_core.heads.training import train as train
