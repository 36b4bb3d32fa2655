"""Makes Ctrl-C stop a command without a traceback, wherever it arrives."""

import _thread
import logging
import signal
import sys
import threading


def stop_on_interrupt() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM):  # A shell starts background jobs with SIGINT ignored.
        signal.signal(stop, signal.default_int_handler)
    sys.unraisablehook = _interrupt_again
    # It logs a traceback if it is interrupted while it takes back a connection.
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)


def _interrupt_again(dropped: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception that is raised in a finaliser, and the command would go on."""
    if dropped.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(dropped)
