"""The `bus` command."""

import _thread
import atexit
import gc
import logging
import os
import re
import signal
import sys
import threading
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from bus_core import __version__
from bus_core.errors import BusError, explaining_os_errors
from bus_core.utils.machine import tune_memory

app = App(
    name="bus",
    help="Compare image encoders and graph classifiers on breast ultrasound. For research; not a medical device.",
    version=__version__,
    default_parameter=Parameter(negative=(), show_default=False, consume_multiple=False),
    result_action="return_value",
)
COMMANDS = {
    "studies:run": "Run a study, print its table and write its report.",
    "studies:tune": "Run a study with an Optuna search of each graph head's settings.",
    "studies:report": "Rebuild the report from the tracking server alone.",
    "data:inspect": "Read and audit data without training: duplicates, conflicting labels, bad files and masks.",
    "data:fetch": "Download a public dataset, or say how to get it.",
    "data:features": "Measure the ten clinical features, and test how each differs between the classes.",
    "models:promote": "Register a study's best model, and make it the champion if it passes the gates.",
    "models:rollback": "Give the alias `champion` back to the version that had it before.",
    "models:predict": "Score files or folders, and print a CSV.",
    "models:evaluate": "Validate a frozen model on new data.",
    "models:adapt": "Fit a model to your hospital from some labelled scans, and register the result.",
    "workspace:app": "Open a web page on this machine, on which anyone can try a model on their scans.",
    "workspace:ui": "Open the MLflow and Prefect UIs on this machine, and serve the deployments, until Ctrl-C.",
    "workspace:serve": "Serve the deployments to the Prefect server that PREFECT_API_URL names.",
    "data:cache": "Show what the cache holds, or clear it.",
}
"""A command's module is imported only when the command is used, so that `bus --help` is quick."""
for _place, (_command, _summary) in enumerate(COMMANDS.items()):
    app.command(f"ml_project.commands.{_command}", name=_command.partition(":")[2], help=_summary, sort_key=_place)


def main() -> None:
    stop_on_interrupt()
    tune_memory()
    atexit.register(gc.freeze)  # A last search for garbage would take seconds.
    logging.raiseExceptions = False  # Or Prefect prints a line for every log that it cannot deliver.
    try:
        with explaining_os_errors():
            app(_as_flags(sys.argv[1:]), exit_on_error=False, print_error=False)
    except (BusError, CycloptsError) as error:
        _leave(f"Error: {error}", 2)
    except BrokenPipeError:
        os._exit(0)
    except KeyboardInterrupt:
        _leave("Stopped. Finished work is kept; the same command goes on from there.", 130)


def stop_on_interrupt() -> None:
    """Make Ctrl-C stop a command without a traceback, wherever it arrives."""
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


def _as_flags(words: list[str]) -> list[str]:
    """`mlflow run -P shuffle_labels=true` arrives as `--shuffle_labels true`; a flag wants `--shuffle-labels=true`."""
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and word.lower() in ("true", "false"):
            joined[-1] += f"={word}"
        else:
            joined.append(word.replace("_", "-") if re.fullmatch(r"--\w+", word) else word)
    return joined


def _leave(message: str, code: int) -> NoReturn:
    print(" ".join(message.splitlines()), file=sys.stderr)
    sys.exit(code)
