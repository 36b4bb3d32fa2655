"""From a model's URI to its files on this machine. It imports MLflow, which takes seconds, only for a registry."""

import gc
import multiprocessing
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from bus_core.errors import BusError
from bus_core.utils.folders import READY, READY_FOLDER, expanded

_SCHEMES = ("models:/", "runs:/")


class StoredModel(NamedTuple):
    folder: Path
    """The files that `Predictor` reads. The code that is stored beside them is not run."""
    name: str
    version: str
    """As registered. Any other model has its folder's name, and no version."""


@contextmanager
def stored_model(uri: str) -> Iterator[StoredModel]:
    with tempfile.TemporaryDirectory(prefix="bus-", ignore_cleanup_errors=True) as scratch:
        yield _fetch(uri, scratch)


@contextmanager
def fetching_model(uri: str) -> Iterator[Callable[[], StoredModel]]:
    """`stored_model` in a second process, so that a command can import PyTorch meanwhile. Call the result to wait."""
    if "mlflow" in sys.modules or not uri.startswith(_SCHEMES):
        with stored_model(uri) as model:
            yield lambda: model
        return
    with (
        tempfile.TemporaryDirectory(prefix="bus-", ignore_cleanup_errors=True) as scratch,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_process) as pool,
    ):
        fetched = pool.submit(_fetch, uri, scratch)
        pool.shutdown(wait=False)  # The process then ends while we still load the model.
        try:
            yield fetched.result
        finally:
            wait([fetched])  # It writes into `scratch`.


def _prepare_process() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command reports Ctrl-C.
    gc.disable()  # It lives for seconds, and spends them on imports.


def _fetch(uri: str, scratch: str) -> StoredModel:
    if uri == READY:
        return StoredModel(READY_FOLDER, READY, "")
    if (root := expanded(uri).absolute()).is_dir():
        name, version = root.name, ""
    elif uri.startswith(_SCHEMES):
        from bus_core.tracking.registry import download

        root, name, version = download(uri, scratch)
    else:
        raise BusError(f"{uri!r} is not a model. Write {READY}, models:/NAME@champion, models:/NAME/3 or a folder.")
    if not (folder := root / "artifacts" / "model").joinpath("model.json").exists():
        raise BusError(f"{uri} was not made by `bus promote`. Give a model that was.")
    return StoredModel(folder, name, version)
