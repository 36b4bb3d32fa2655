import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BUS_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def real_data():
    """The folder with `busi/`, `breast-lesions-usg/`, `bus-uclm-sample/` and `reference/`."""
    return Path(os.environ["BUS_TEST_DATA"])
