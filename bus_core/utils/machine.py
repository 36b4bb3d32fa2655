"""This machine's processor, memory and ports. Importing this loads no numerical library."""

import ctypes
import gc
import platform
import signal
import socket
import sys
import threading
from functools import cache
from pathlib import Path

from bus_core.errors import BusError

HOST = "127.0.0.1"
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def processor_has(*features: str) -> bool:
    """Whether Linux lists all of these in /proc/cpuinfo. False on other systems."""
    return _features().issuperset(features)


def tune_memory() -> None:
    """For a process of our own. A library must not change these for its caller."""
    # Imports make a million objects that all stay alive. Searching them for garbage takes seconds.
    gc.set_threshold(100_000)
    if _has_glibc():
        # Otherwise each large array is returned to the system, and the next one pays for its pages again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # Keeping larger arrays too fragments the heap: `cnn` then needs 6 GB.
        mallopt(_M_TRIM_THRESHOLD, 2**28)
        mallopt(_M_ARENA_MAX, 1)  # What one thread has freed is otherwise of no use to the others.


def return_memory() -> None:
    """Give the system what was freed between arrays that are still in use."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


def _has_glibc() -> bool:
    return platform.system() == "Linux" and platform.libc_ver()[0] == "glibc"


def repeat_dropped_signals(exception: type[BaseException], number: signal.Signals) -> None:
    """Python drops an exception that a signal raises within a finaliser, and the process would go on."""

    def hook(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is exception:
            threading.Timer(0.05, signal.raise_signal, [number]).start()
        else:
            sys.__unraisablehook__(dropped)

    sys.unraisablehook = hook


@cache
def _features() -> set[str]:
    return set(Path("/proc/cpuinfo").read_text().split()) if platform.system() == "Linux" else set()


def listen(port: int, option: str = "--port") -> socket.socket:
    """A socket on loopback. `option` is the command's option that chooses the port."""
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError):
        raise BusError(f"Port {port} is in use or not allowed. Choose another with {option}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Otherwise each short answer waits for 40 ms.
    return listener
