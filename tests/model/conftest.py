import uuid
from types import SimpleNamespace

import pytest

from bus_core import promote, run_study
from bus_core.data.demo import write_cohort
from bus_core.tracking.tracker import connect
from tests.support import config


def study(data, **changes):
    """A study without its report's files, which take longer than its training."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "bus_core.reporting.report.write_report", lambda _, out, *__: out.mkdir(parents=True, exist_ok=True)
        )
        patch.setattr("bus_core.segmentation.finder.STEPS", 20)
        return run_study(config(str(data), **changes))


def new_name():
    return uuid.uuid4().hex


@pytest.fixture
def tracker(tmp_path, monkeypatch, tracking_uri):
    """A new experiment in a real store. Models need no Prefect."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", new_name())
    return connect(create=True)


@pytest.fixture(scope="session")
def shared(tmp_path_factory, tracking_uri, tiny_vit):
    """One study of 120 scans from two sources, and three of its models."""
    folder = tmp_path_factory.mktemp("models")
    sheet = write_cohort(folder / "cohort", count=120, seed=1)
    encoders = {"masks": "clinical", "plain": "hog", "finder": f"{tiny_vit}@lesion"}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("BUS_CACHE_DIR", str(folder / "cache"))
        patch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
        report = study(sheet, encoders=list(encoders.values()), heads=["linear", "knn"], experiment=new_name())
        uris = {
            kind: promote(name=new_name(), run=report.run_id, encoder=name, head="linear", force=True).uri
            for kind, name in zip(encoders, report.comparison.facts.encoders, strict=True)
        }
    return SimpleNamespace(sheet=sheet, run=report.run_id, comparison=report.comparison, **uris)


@pytest.fixture
def models(shared, tracker, monkeypatch):
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    return shared
