"""The `bus` command."""

import atexit
import gc
import logging
import os
import re
import signal
import sys

from cyclopts import App, CycloptsError, Parameter

from bus_core import __version__
from bus_core.errors import BusError, explaining_os_errors
from bus_core.utils.machine import repeat_dropped_signals, tune_memory

app = App(
    name="bus",
    help="Compare image encoders and graph classifiers on ultrasound. For research; not a medical device.",
    version=__version__,
    default_parameter=Parameter(negative=(), show_default=False, consume_multiple=False),
    result_action="return_value",
)
COMMANDS = {
    "run": "Run a study, print its table and write its report.",
    "tune": "Run a study with an Optuna search of each graph head's settings.",
    "report": "Rebuild the report from the tracking server alone.",
    "export": "Write a study's embeddings, graphs and splits for PyTorch Geometric.",
    "inspect": "Read and audit data without training: duplicates, conflicting labels, bad files and masks.",
    "split": "Draw a test set by patient, and write it into a new sheet for good.",
    "fetch": "Download a public dataset, or say how to get it.",
    "features": "Measure the ten clinical features, and test how each differs between the classes.",
    "embed": "Write each scan's embedding into a table. Labels are not needed.",
    "suggest": "Write a sheet of the scans to label first.",
    "promote": "Register a study's best model, and make it the champion if it passes the gates.",
    "rollback": "Give the alias `champion` back to the version that had it before.",
    "predict": "Score files or folders, and print a CSV.",
    "evaluate": "Validate a frozen model on new data.",
    "adapt": "Fit a model to your hospital from some labelled scans, and register the result.",
    "app": "Open a worklist in the browser that scores your scans, with ready:breast or the model that you name.",
    "ui": "Open the MLflow and Prefect UIs on this machine, and serve the deployments, until Ctrl-C.",
    "serve": "Serve the deployments to the Prefect server that PREFECT_API_URL names.",
    "cache": "Show what the cache holds, or clear it.",
}
"""The commands are imported only when one is used, so that `bus --help` is quick."""
for _place, (_command, _summary) in enumerate(COMMANDS.items()):
    app.command(f"ml_project.commands:{_command}", name=_command, help=_summary, sort_key=_place)


def main() -> None:
    stop_on_interrupt()
    tune_memory()
    atexit.register(gc.freeze)  # A last search for garbage would take seconds.
    logging.raiseExceptions = False  # Or Prefect prints a line for every log that it cannot deliver.
    try:
        with explaining_os_errors():
            app(_as_flags(sys.argv[1:]), exit_on_error=False, print_error=False)
    except (BusError, CycloptsError) as error:
        print("Error:", *str(error).splitlines(), file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        os._exit(0)
    except KeyboardInterrupt:
        print("Stopped. Finished work is kept; the same command goes on from there.", file=sys.stderr)
        sys.exit(130)


def stop_on_interrupt() -> None:
    """Make Ctrl-C stop a command without a traceback, wherever it arrives."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # A shell starts background jobs with SIGINT ignored.
        signal.signal(stop, signal.default_int_handler)
    repeat_dropped_signals(KeyboardInterrupt, signal.SIGINT)
    # It logs a traceback if it is interrupted while it takes back a connection.
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)


def _as_flags(words: list[str]) -> list[str]:
    """`mlflow run -P shuffle_labels=true` arrives as `--shuffle_labels true`; a flag wants `--shuffle-labels=true`."""
    joined: list[str] = []
    for word in words:
        if joined and re.fullmatch(r"--[\w-]+", joined[-1]) and word.lower() in ("true", "false"):
            joined[-1] += f"={word}"
        else:
            joined.append(word.replace("_", "-") if re.fullmatch(r"--\w+", word) else word)
    return joined
