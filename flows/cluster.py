"""The Dask cluster that BUS_DASK_ADDRESS names, if any."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from bus_core.errors import Halt
from bus_core.utils.environment import Environment

if TYPE_CHECKING:
    from prefect.task_runners import TaskRunner


def check_cluster() -> None:
    if not (address := Environment().dask_address):
        return
    if not (Environment().shared_bucket and os.environ.get("MLFLOW_TRACKING_URI", "").startswith("http")):
        raise Halt(
            "Dask workers share only a tracking server and a bucket. Set MLFLOW_TRACKING_URI to the server, and "
            "BUS_SHARED_BUCKET to a bucket that may hold prepared scans."
        )
    is_local = address.split("://")[-1].startswith(("127.", "localhost:"))
    if not (is_local or os.environ.get("PREFECT_API_URL")):
        raise Halt("Workers on other machines cannot reach the embedded Prefect server. Set PREFECT_API_URL.")


@contextmanager
def open_cluster() -> Iterator["TaskRunner | None"]:
    if not (address := Environment().dask_address):
        yield None
        return
    try:
        from distributed import Client
        from prefect_dask import DaskTaskRunner

        Client(address, timeout=8, set_as_default=False).close()
    except ImportError:
        raise Halt("BUS_DASK_ADDRESS needs the extra `cluster`: pip install '.[cluster]'.") from None
    except OSError:
        raise Halt(f"The Dask scheduler at {address} does not answer. Start it, or unset BUS_DASK_ADDRESS.") from None
    with DaskTaskRunner(address=address) as runner:
        yield runner
