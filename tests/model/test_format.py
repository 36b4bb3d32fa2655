"""What a model stores, and what it can do without its training record."""

import json
import shutil
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest

from bus_core import BusError, adapt, cautions, evaluate, load_cohort, load_model, promote
from bus_core.data.demo import write_cohort
from bus_core.data.fingerprints import EXACT
from bus_core.formats.model import upgrade_tags
from bus_core.model.predicting import predict
from bus_core.runtime import Device
from bus_core.tracking.download import stored_model
from tests.model.conftest import new_name, study
from tests.support import ROOT


def without_record(uri, folder):
    with stored_model(uri) as stored:
        shutil.copytree(stored.folder, folder / "artifacts/model", ignore=shutil.ignore_patterns("training"))
    return folder


def test_only_the_training_record_knows_single_scans(models, tmp_path):
    files = (without_record(models.finder, tmp_path / "bare") / "artifacts/model").iterdir()
    stored = b"".join(file.read_bytes() for file in files)
    assert not any(scan.encode() in stored for scan in models.comparison.scans["scan"])
    assert b"reference" not in stored
    assert b"bus_core" not in stored


def test_a_linear_model_scores_alike_without_its_record_and_says_what_it_cannot_do(models, tmp_path):
    bare, new = without_record(models.masks, tmp_path / "bare"), write_cohort(tmp_path / "new", count=30, seed=5)
    whole, table = predict(models.masks, new), predict(bare, new, page=tmp_path / "page.html")
    assert table["probability"].tolist() == whole["probability"].tolist()
    assert table["remarks"].str.contains("no record of its training scans").all()
    assert "most similar" not in (tmp_path / "page.html").read_text()
    page = evaluate(bare, new).page.read_text()
    assert "could not be left out" in page
    assert "No scan here is a training scan" not in page
    adapted = adapt(bare, new, name=new_name())
    assert "could not be left out" in adapted.summary
    assert load_model(adapted.uri).record is None


def test_a_head_with_neighbours_is_refused_without_its_record(models, tmp_path):
    uri = promote(name=new_name(), run=models.run, encoder="clinical", head="knn").uri
    with pytest.raises(BusError, match="needs the embeddings of its training scans"):
        load_model(without_record(uri, tmp_path / "bare"))


def test_cautions_are_stored_as_codes(models):
    with stored_model(models.masks) as stored:
        document = json.loads((stored.folder / "model.json").read_bytes())
    assert (document["format"], document["sensitivity"]) == (3, 0.9)
    assert "sentence" not in {caution["code"] for caution in document["measured"]["cautions"]}


def test_a_rollback_of_an_earlier_release_keeps_its_meaning():
    for sentence in ("it was rolled back.", "it was rolled back. Pass --force to make it the champion all the same."):
        assert upgrade_tags({"why_not_champion": sentence})["bus.rolled_back"] == "true"
    assert "bus.rolled_back" not in upgrade_tags({"why_not_champion": "its weights were rolled back, as version 2."})


def test_a_loaded_model_keeps_its_device_while_a_study_uses_another(models, sheet, monkeypatch):
    """`meta` is a device that every machine has, and on which nothing can be scored."""
    model, scan = load_model(models.finder, device="cpu"), next((models.sheet.parent / "images").iterdir())
    before = model.predict(scan).probability
    monkeypatch.setattr(Device, "choose", classmethod(lambda cls, name="": cls("meta")))
    with suppress(BusError):  # Its jobs may fail there.
        study(sheet, encoders=["hog"], heads=["linear"], experiment=new_name())
    assert (model.device.name, model.predict(scan).probability) == ("cpu", before)


@pytest.mark.parametrize(("number", "name", "target"), [(1, "hog", 0.9), (2, "found", 0.8)])
def test_a_model_of_an_earlier_release_is_adapted_with_its_target_and_cautions(
    tmp_path, monkeypatch, number, name, target
):
    with tarfile.open(ROOT / f"tests/release/format-{number}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/project/mlflow.db")
    local = write_cohort(tmp_path / "local", count=40, seed=5)
    model = load_model(adapt(f"models:/{name}@champion", local, name="new").uri)
    assert (model.manifest.sensitivity, model.has_seen(load_cohort(local).scans[0].pixels())) == (target, EXACT)
    inherited = " ".join(str(note) for note in model.measured.cautions if note.is_a(cautions.model.inherited))
    assert "threshold" not in inherited
    assert ("only 10 independent groups" in inherited) == (number == 2)


def test_mlflow_runs_a_new_model_with_its_stored_code(models, tmp_path):
    scan = next((models.sheet.parent / "images").iterdir())
    program = (
        "import sys, mlflow, pandas; model = mlflow.pyfunc.load_model(sys.argv[1]); import bus_core;"
        "print(model.predict(pandas.DataFrame({'image': [open(sys.argv[2], 'rb').read()]}))['probability'][0]);"
        "print(bus_core.__file__)"
    )
    output = subprocess.check_output([sys.executable, "-B", "-c", program, models.plain, scan], text=True)
    probability, code = output.splitlines()[-2:]
    assert float(probability) == pytest.approx(load_model(models.plain).predict(scan).probability)
    assert Path(code).parts[-3:] == ("code", "bus_core", "__init__.py")
