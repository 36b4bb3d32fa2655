"""The examples, run from the built wheel in a folder outside the checkout."""

import shutil
import subprocess
import sys

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient

from tests.support import ROOT


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder into which the wheel is installed. Its dependencies are those of this environment."""
    folder = tmp_path_factory.mktemp("wheel")
    source = shutil.copytree(ROOT, folder / "source", ignore=shutil.ignore_patterns(".*", "tests", "mlruns"))
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", folder, source], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", folder / "site", *folder.glob("*.whl")], check=True)
    return folder / "site"


@pytest.fixture
def outside(installed, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("PYTHONPATH", str(installed))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")


def test_the_wheel_has_every_template_and_preset(installed):
    files = [file for package in ("bus_core", "flows", "ml_project") for file in (ROOT / package).rglob("*.*")]
    assert [file for file in files if file.suffix != ".pyc" and not (installed / file.relative_to(ROOT)).exists()] == []


@pytest.mark.stack
def test_the_notebook_runs(outside, installed):
    notebook = nbformat.read("study.ipynb", as_version=4)
    notebook.cells.append(
        nbformat.v4.new_code_cell("import sys, bus_core\nbus_core.__file__, 'prefect' in sys.modules")
    )
    cells = [cell for cell in NotebookClient(notebook).execute().cells if cell.cell_type == "code"]
    _, report, predictions, prediction, origin = (cell.outputs[-1].data for cell in cells)
    assert "RandomForestClassifier" in report["text/html"]
    assert "malignant" in predictions["text/html"]
    assert "threshold" in prediction["text/html"]
    assert origin["text/plain"].startswith(f"('{installed}")
    assert origin["text/plain"].endswith("False)")


@pytest.mark.stack
def test_the_example_head_runs(outside, installed):
    command = [installed / "bin/bus", "run", "--encoder", "clinical", "--head", "gat:Gat,linear", "--out", "out"]
    subprocess.run(command, check=True)
    assert pd.read_csv("out/results.csv").groupby("head")["auc"].mean()["gat:Gat"] > 0.6


@pytest.mark.stack
def test_the_example_graph_runs(outside, installed):
    subprocess.run([installed / "bin/bus", "run", "--study", "other-patients.yaml", "--out", "out"], check=True)
    results = pd.read_csv("out/results.csv").query("head == 'gcn-other-patients'")
    assert results["auc"].mean() > 0.6
    assert (results["homophily"] == results["between_groups"]).all()
