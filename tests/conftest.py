import os
import re
import shutil
import tempfile
import uuid
from pathlib import Path

import pytest

import flows  # noqa: F401 - switches telemetry off

# Tests must not reach the servers of whoever runs them. Prefect reads its settings on import.
for name in list(os.environ):
    if re.fullmatch(r"(AWS|MLFLOW|PREFECT|BUS)_.*(URI|URL|EXPERIMENT.*|BUCKET|ADDRESS|KEY.*|PROFILE)", name):
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["PREFECT_HOME"] = tempfile.mkdtemp(prefix="bus-tests-")


def pytest_unconfigure():
    shutil.rmtree(os.environ["PREFECT_HOME"], ignore_errors=True)


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BUS_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def real_data():
    """The folder with `busi/`, `breast-lesions-usg/`, `bus-uclm-sample/` and `reference/`."""
    return Path(os.environ["BUS_TEST_DATA"])


@pytest.fixture(scope="session")
def sheet(tmp_path_factory):
    """A small simulated cohort that counts as a user's own."""
    from bus_core.data.demo import write_cohort

    return str(write_cohort(tmp_path_factory.mktemp("cohort"), count=48, seed=1))


@pytest.fixture(scope="session")
def tiny_vit(tmp_path_factory):
    from tests.support import write_checkpoint

    return "timm:test_vit=" + str(write_checkpoint("test_vit", tmp_path_factory.mktemp("weights") / "vit.safetensors"))


@pytest.fixture(scope="session")
def prefect_url():
    from prefect.settings import get_current_settings

    from flows.server import prefect_api

    with prefect_api(Path(os.environ["PREFECT_HOME"])):
        yield get_current_settings().api.url


@pytest.fixture(scope="session")
def tracking_uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture
def tracker(tmp_path, monkeypatch, tracking_uri, prefect_url):
    """A new experiment in a real store, a real Prefect server, and a working folder of its own."""
    from bus_core.tracking.tracker import connect

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", uuid.uuid4().hex)
    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    return connect(create=True)


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
