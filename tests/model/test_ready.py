"""The model that ships."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
import skimage
from PIL import Image

from bus_core import BusError, adapt, evaluate, load_cohort, load_model, predict
from bus_core.formats.model_files import ModelFiles
from bus_core.model.card import model_card
from bus_core.utils.folders import READY_FOLDER as FOLDER


@pytest.fixture
def no_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)


def test_it_is_small_and_holds_no_embedding_backbone_or_path():
    files, stored = [file for file in FOLDER.rglob("*") if file.is_file()], ModelFiles.read(FOLDER)
    assert sum(file.stat().st_size for file in files) < 5_000_000
    assert stored.record is None
    assert not [name for fold in stored.folds for name in fold if "reference" in name]
    assert not list(FOLDER.glob("backbone-*"))
    assert re.fullmatch(r"[0-9a-f]{40}", stored.manifest.encoder.parts[0].backbone.revision)
    assert [(source.name, source.licence) for source in stored.manifest.sources] == [
        ("breast-lesions-usg", "CC BY 4.0"),
        ("bus-uclm", "CC BY 4.0"),
    ]
    for name in ("model.json", "MODEL_CARD.md"):
        assert not re.search(r"""[\s"'=](/\w+/|[A-Z]:\\)""", (FOLDER / name).read_text(encoding="utf-8"))


@pytest.mark.hub
def test_it_needs_no_project_and_gives_a_photograph_no_decision(no_project):
    model = load_model("ready:breast")
    assert model_card(model) == (FOLDER / "MODEL_CARD.md").read_text(encoding="utf-8")
    row = predict(model, Path(skimage.__file__).parent / "data/astronaut.png").iloc[0]
    assert row["decision"] == ""
    assert row["remarks"].startswith("The picture does not look like an ultrasound scan")
    assert not Path("mlflow.db").exists()


@pytest.mark.hub
@pytest.mark.real_scans
def test_it_refuses_its_training_scans_under_any_name(no_project, real_data):
    with pytest.raises(BusError, match="trained on all of these scans"):
        evaluate("ready:breast", real_data / "bus-uclm-sample")
    Path("mine/benign").mkdir(parents=True)
    for number, scan in enumerate(load_cohort(real_data / "bus-uclm-sample").scans[:2]):
        Image.fromarray(scan.pixels()).save(f"mine/benign/{number}.jpg", quality=95)
    with pytest.raises(BusError, match="trained on all of these scans"):
        evaluate("ready:breast", "mine")


@pytest.mark.hub
@pytest.mark.real_scans
def test_it_is_evaluated_and_adapted_at_another_hospital(no_project, real_data):
    folder, rows = real_data / "busi/Dataset_BUSI_with_GT", []
    for label in ("benign", "malignant"):
        for number in range(20, 160, 20):
            rows.append((shutil.copy(folder / label / f"{label} ({number}).png", "."), label))
    pd.DataFrame(rows, columns=["file", "label"]).to_csv("local.csv", index=False)
    assert "ready:breast" in evaluate("ready:breast", "local.csv").page.read_text()
    adapted = load_model(adapt("ready:breast", "local.csv", name="local").uri)
    assert adapted.manifest.adaptation.parent == "ready:breast"
    assert adapted.manifest.lesion_cut == ModelFiles.read(FOLDER).manifest.lesion_cut
