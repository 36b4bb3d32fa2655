"""Ends the processes of `bus ui`, and the flow runs in them.

As a program, `python -m flows.shutdown` reads process ids until its input closes, and then ends those processes.
The system closes that input however `bus ui` ends, even by `kill -9`.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

GRACE_SECONDS = 10
"""How long a process has to close its runs before it is killed."""


def stop(children: list[psutil.Process]) -> None:
    """The last one first, so that Prefect's server is still there to record how the flow runs ended."""
    for child in reversed(children):
        family = []
        with suppress(psutil.NoSuchProcess):
            family = [child, *child.children(recursive=True)]
        flow_runs = {flow_run for process in family if (flow_run := _flow_run(process))}
        _end(family, psutil.Process.terminate)
        _end(family, psutil.Process.kill)
        if flow_runs:
            from flows.server import mark_crashed

            with suppress(Exception):  # If Prefect is gone, the other processes must still end.
                mark_crashed(list(flow_runs), "`bus ui` was stopped. Finished work is kept.")


def _flow_run(process: psutil.Process) -> str:
    with suppress(psutil.Error):
        return process.environ().get("PREFECT__FLOW_RUN_ID", "")
    return ""


def _end(family: list[psutil.Process], send: Callable[[psutil.Process], None]) -> None:
    for process in family:
        with suppress(psutil.NoSuchProcess):
            send(process)
    deadline = time.monotonic() + GRACE_SECONDS
    while any(map(_is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.05)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


if __name__ == "__main__":
    watched = []
    for line in sys.stdin:
        with suppress(psutil.NoSuchProcess):
            watched.append(psutil.Process(int(line)))
    stop(watched)
