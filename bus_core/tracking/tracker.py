"""The connection to MLflow. Runs are always named by id: MLflow's "active run" does not follow tasks."""

import json
import os
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import mlflow
import requests
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from bus_core.errors import BusError, Halt, causes, halting_on_full_disk, public_errors, without_password
from bus_core.formats.run import upgrade
from bus_core.tracking.store import artifact_root, open_store
from bus_core.utils.environment import Environment
from bus_core.utils.folders import SQLITE

PAGE = 1000


class Unreachable(Halt):
    pass


@dataclass(frozen=True)
class Tracker:
    uri: str
    experiment_id: str = ""
    experiment: str = ""

    @property
    def client(self) -> MlflowClient:
        return _client(self.uri)

    @property
    def is_remote(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    def table_link(self, run_ids: Iterable[str]) -> str:
        """The address of a table of these runs. Sorted by name, MLflow does not hide them under their parents."""
        condition = f"attributes.run_id IN ({', '.join(map(repr, run_ids))})"
        return self._link("runs", searchFilter=condition, orderByKey="tags.`mlflow.runName`", orderByAsc="true")

    def artifact_link(self, run_id: str, name: str) -> str:
        return self._link(f"runs/{run_id}/artifacts/{name}")

    def _link(self, path: str, **query: str) -> str:
        address = Environment().mlflow_ui or (self.uri if self.is_remote else "http://127.0.0.1:5000")
        # Without the workflow type, MLflow opens its view for language models, which lists no runs.
        options = urlencode({"workflowType": "machine_learning", **query}, quote_via=quote)
        return f"{without_password(address).rstrip('/')}/#/experiments/{self.experiment_id}/{path}?{options}"

    def search(self, **tags: str) -> list[Run]:
        """Every run that has these `bus.*` tags, newest first. The values are ours, never a user's text."""
        return self.select(" and ".join(f"tags.`bus.{name}` = '{value}'" for name, value in tags.items()))

    def select(self, condition: str) -> list[Run]:
        runs: list[Run] = []
        token = None
        while True:
            page = self.client.search_runs(
                [self.experiment_id], condition, max_results=PAGE, order_by=["start_time DESC"], page_token=token
            )
            runs += page
            if not (token := page.token):
                return runs

    def log(
        self,
        run_id: str,
        params: Mapping[str, object] = {},
        metrics: Mapping[str, float | Mapping[int, float]] = {},
        tags: Mapping[str, str] = {},
    ) -> None:
        """A metric is a value, or values by step."""
        now = int(time.time() * 1000)
        points = [
            Metric(name, value, now, step)
            for name, series in metrics.items()
            for step, value in (series.items() if isinstance(series, Mapping) else [(0, series)])
        ]
        self.client.log_batch(
            run_id,
            points,
            [Param(name, str(value)) for name, value in params.items()],
            [RunTag(name, value) for name, value in tags.items()],
        )

    @contextmanager
    def uploading(self, run_id: str) -> Iterator[Path]:
        """Yield a folder whose files become the run's artifacts."""
        with tempfile.TemporaryDirectory(prefix="bus-") as folder:
            yield Path(folder)
            self.client.log_artifacts(run_id, folder)

    def download(self, run: Run, name: str) -> bytes:
        with tempfile.TemporaryDirectory(prefix="bus-") as folder:
            try:
                repository = get_artifact_repository(run.info.artifact_uri, tracking_uri=self.uri)
                return Path(repository.download_artifacts(name, folder)).read_bytes()
            except (MlflowException, FileNotFoundError) as error:
                raise BusError(
                    f"The artifact {name} of run {run.info.run_id} cannot be read. Check the artifact store; "
                    "if the artifact is lost, delete that run and repeat its study."
                ) from error

    def document(self, run: Run, name: str) -> dict[str, Any]:
        return upgrade(name, json.loads(self.download(run, name)), run.info.run_id)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn a lost server or a full disk into one clear message."""
        with halting_on_full_disk():
            try:
                yield
            except Halt:
                raise
            except (MlflowException, requests.RequestException, BusError) as error:
                lost = (requests.ConnectionError, requests.Timeout, requests.exceptions.RetryError)
                if self.is_remote and any(isinstance(cause, lost) for cause in causes(error)):
                    raise Unreachable(
                        f"The MLflow server at {without_password(self.uri)} does not answer. Start it or correct "
                        "MLFLOW_TRACKING_URI, then repeat the command: finished work is kept."
                    ) from None
                if isinstance(error, MlflowException):
                    raise BusError(f"MLflow refused: {' '.join(error.message.split())[:400]}", public=True) from error
                raise


@public_errors()
def connect_server(create: bool = False) -> Tracker:
    """The store that MLflow's own variables name, ready for use."""
    uri = mlflow.get_tracking_uri()
    tracker = Tracker(open_store(uri, create) if uri.startswith(SQLITE) else uri)
    if tracker.is_remote:
        with tracker.explaining():  # MLflow's own requests would wait for minutes for a machine that is off.
            http_request(get_default_host_creds(uri), "/health", "GET", timeout=3)
    return tracker


@public_errors()
def connect(experiment: str = "", create: bool = False, beside_run: str = "") -> Tracker:
    """The experiment of that name, or of `beside_run`, or else MLflow's default."""
    tracker = connect_server(create)
    name = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
    found: Experiment | None
    with tracker.explaining():
        client = tracker.client
        if beside_run and not experiment:
            found = client.get_experiment(client.get_run(beside_run).info.experiment_id)
        elif not name:
            found = client.get_experiment(os.environ.get("MLFLOW_EXPERIMENT_ID", "0"))
        else:
            if create and not client.get_experiment_by_name(name):
                _create_experiment(tracker, name)
            found = client.get_experiment_by_name(name)
    if not found:
        raise BusError(f"There is no experiment {name!r} at {without_password(tracker.uri)}. Check the name.")
    if found.lifecycle_stage != "active":
        raise BusError(f"The experiment {found.name!r} was deleted. Restore it in MLflow, or choose another name.")
    return Tracker(tracker.uri, found.experiment_id, found.name)


@cache
def _client(uri: str) -> MlflowClient:
    return MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)


def _create_experiment(tracker: Tracker, name: str) -> None:
    # MlflowClient would put the artifacts of an SQLite store into the working folder.
    is_file = tracker.uri.startswith(SQLITE)
    store = SqlAlchemyStore(tracker.uri, artifact_root(tracker.uri)) if is_file else tracker.client
    try:
        store.create_experiment(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another study may have been quicker.
            raise
