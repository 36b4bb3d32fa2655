"""The `bus` command."""

import atexit
import gc
import logging
import os
import re
import sys
from collections.abc import Callable
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from bus_core import __version__
from bus_core.errors import BusError, explaining_os_errors
from bus_core.utils.machine import tune_memory
from ml_project.commands import data, models, studies, workspace
from ml_project.commands.app import app as web_app
from ml_project.interrupts import stop_on_interrupt

app = App(
    name="bus",
    help="Compare image encoders and graph classifiers on breast ultrasound. For research; not a medical device.",
    version=__version__,
    default_parameter=Parameter(negative=(), show_default=False, consume_multiple=False),
    result_action="return_value",
)
FLAGS = ("--frozen", "--shuffle-labels", "--patient-folders")
COMMANDS: list[Callable[..., None]] = [
    *(studies.run, studies.tune, studies.report),
    *(data.inspect, data.fetch, data.features),
    *(models.promote, models.rollback, models.predict, models.evaluate, models.adapt, web_app),
    *(workspace.ui, workspace.serve, workspace.cache),
]
for _place, _command in enumerate(COMMANDS):
    app.command(_command, sort_key=_place)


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


def _as_flags(words: list[str]) -> list[str]:
    """`mlflow run -P shuffle_labels=true` arrives as `--shuffle_labels true`; a flag wants `--shuffle-labels=true`."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in FLAGS and word.lower() in ("true", "false"):
            joined[-1] += f"={word}"
        else:
            joined.append(word.replace("_", "-") if re.fullmatch(r"--\w+", word) else word)
    return joined


def _leave(message: str, code: int) -> NoReturn:
    print(" ".join(message.splitlines()), file=sys.stderr)
    sys.exit(code)
