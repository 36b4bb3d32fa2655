import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import config


@pytest.fixture(scope="session")
def project(tmp_path_factory, sheet, tiny_vit):
    """A study whose leader finds lesions, and that leader as a promoted model."""
    from bus_core import promote, run_study
    from bus_core.data.demo import write_cohort

    folder = tmp_path_factory.mktemp("pages")
    data = shutil.copytree(Path(sheet).parent, folder / "data") / "labels.csv"
    for file in list(data.parent.glob("images/*")):
        file.rename(file.with_name(f"<b>{file.name}"))
    data.write_text(data.read_text().replace("images/", "images/<b>"))
    variables = {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db", "BUS_CACHE_DIR": str(folder / "cache")}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, value in variables.items():
            patch.setenv(name, value)
        report = run_study(config(str(data), encoders=[f"{tiny_vit}@lesion"], heads=["linear", "knn"]))
        uri = promote(name="lesions", head="linear", force=True).uri
    new = sorted(write_cohort(folder / "new", count=4, seed=7).parent.glob("images/*"))
    return SimpleNamespace(folder=folder, variables=variables, report=report, uri=uri, new=new)


@pytest.fixture
def inside(project, private_cache, monkeypatch):
    monkeypatch.chdir(project.folder)
    for name, value in project.variables.items():
        monkeypatch.setenv(name, value)
    return project


@pytest.fixture
def predict(inside, capsys):
    """`bus predict`, as a table."""
    import io

    import pandas as pd

    from ml_project.cli import app

    def run(*words):
        capsys.readouterr()
        app(["predict", inside.uri, *map(str, words)], exit_on_error=False)
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    return run
