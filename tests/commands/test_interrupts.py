import subprocess
import sys

import pytest

SCRIPT = """
import signal, sys, time, weakref
import sqlalchemy
from ml_project.cli import stop_on_interrupt

def interrupt(*_):
    signal.raise_signal(signal.SIGINT)

def finaliser():
    weakref.finalize(set(), interrupt)

def database():
    engine = sqlalchemy.create_engine("sqlite://")
    sqlalchemy.event.listen(engine, "reset", interrupt)
    engine.connect().close()

stop_on_interrupt()
try:
    globals()[sys.argv[1]]()
    for _ in range(1000):
        time.sleep(0.01)
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.parametrize("place", ["finaliser", "database"])
def test_ctrl_c_stops_a_command_quietly_wherever_it_arrives(place):
    ended = subprocess.run([sys.executable, "-c", SCRIPT, place], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (130, "")
