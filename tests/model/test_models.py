"""From a study to a registered model, and from that to scores."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bus_core.cache.files import cache_dir
from bus_core.data.cohort import load_cohort
from bus_core.data.demo import write_cohort
from bus_core.errors import BusError
from bus_core.evaluation.calibration import calibrate
from bus_core.model.candidate import choose
from bus_core.model.evaluation import evaluate
from bus_core.model.predictor import Predictor, load_model
from bus_core.model.promotion import promote
from bus_core.model.request import Promotion
from bus_core.tracking.registry import Registry, model_folder
from flows.promote import promote_flow
from flows.run import run_study
from ml_project.commands import models
from tests.support import config, write_checkpoint


@pytest.fixture(autouse=True)
def brief_lesion_training(monkeypatch):
    monkeypatch.setattr("bus_core.encoders.lesion.STEPS", 10)


def promoted(tracker, **options):
    return promote(Promotion(name=tracker.experiment, **{"minimum_auc": 0} | options))


def loaded(uri):
    with model_folder(uri) as folder:
        return Predictor(folder)


@pytest.mark.parametrize(
    ("encoder", "head"),
    [
        ("{vit}", "gcn"),
        ("{resnet}", "mlp"),
        ("{vit}@frozen+{namesake}@frozen", "knn"),
        ("{vit}@lesion+{vit}@frozen@crop+{vit}@shape+clinical", "gated-gnn"),
        ("hog", "ffn-gnn"),
    ],
)
def test_each_fold_repeats_the_scores_that_its_study_recorded(tracker, sheet, tiny_vit, tmp_path, encoder, head):
    resnet = write_checkpoint("test_resnet", tmp_path / "resnet.safetensors")
    namesake = write_checkpoint("test_vit", tmp_path / "vit.safetensors", seed=1)
    settings = {} if head in ("gated-gnn", "knn") else {"epochs": 5}
    encoder = encoder.format(vit=tiny_vit, namesake=f"timm:test_vit={namesake}", resnet=f"timm:test_resnet={resnet}")
    report = run_study(config(sheet, encoders=[encoder], heads=[{"kind": head, "settings": settings}]))
    uri = promoted(tracker).uri
    scans = {scan.id: scan for scan in load_cohort([sheet]).scans}
    shutil.rmtree(cache_dir())
    resnet.unlink()

    predictor = loaded(uri)
    recorded = report.comparison.predictions.query("split == 'test' and context == 'single'")
    for row in recorded[::4].itertuples():
        prediction = predictor.predict(scans[row.scan].pixels(), scans[row.scan].mask())
        assert prediction.by_fold[row.fold] == pytest.approx(row.probability, abs=1e-3)


def test_gates_aliases_and_rollback(tracker, sheet):
    registry, client = Registry(tracker, tracker.experiment), tracker.client
    comparison = run_study(config(sheet, encoders=["clinical", "clinical+hog", "hog"])).comparison
    worse, better = sorted(("clinical", "clinical+hog"), key=lambda name: choose(comparison, name).validation_auc)

    assert "below the minimum" in promoted(tracker, encoder=worse, minimum_auc=1).objection
    assert registry.champion() == ""
    promote_flow(Promotion(name=tracker.experiment, encoder=worse, minimum_auc=0))
    assert registry.champion() == "2"
    assert promoted(tracker, encoder=better).objection == ""
    assert "higher validation AUC" in promoted(tracker, encoder=worse).objection
    assert str(client.get_model_version_by_alias(tracker.experiment, "challenger").version) == "4"

    client.set_registered_model_alias(tracker.experiment, "champion", "1")
    assert promoted(tracker, encoder=worse).objection == ""
    assert [registry.roll_back() for _ in range(3)] == ["1", "3", "2"]
    with pytest.raises(BusError, match="no earlier champion"):
        registry.roll_back()

    promoted(tracker, encoder="hog", force=True)
    assert "needs masks" in promoted(tracker, encoder=better).objection

    run_study(config(sheet, seed=1))
    assert "other scans or folds" in promoted(tracker).objection
    assert promoted(tracker, force=True).uri.endswith("@champion")


def test_demo_and_leaking_models_are_kept_back(tracker):
    leak = {"kind": "gcn", "name": "leak", "settings": {"edge_filter": "leak", "epochs": 20}, "experiment": "x"}
    run_study(config("demo", name="clinical-features", heads=["linear", leak]))
    with pytest.raises(BusError, match="read test labels"):
        promoted(tracker, head="leak", force=True)
    assert "simulated" in promoted(tracker).objection
    champion = promoted(tracker, allow_demo=True)
    assert loaded(champion.uri).manifest.head == "linear"
    card = tracker.client.get_model_version(tracker.experiment, champion.version).description
    assert all(words in card for words in ("Not a medical device", "simulated scans", "AUC: 0.", " to 0."))


def test_choice_calibration_and_threshold_come_from_validation_scans(tracker, sheet):
    comparison = run_study(config(sheet)).comparison
    candidate = choose(comparison)
    comparison.predictions.loc[comparison.predictions["split"] == "test", "probability"] = 0.5
    assert choose(comparison).validation_auc == candidate.validation_auc

    manifest = loaded(promoted(tracker, sensitivity=1).uri).manifest
    malignant = candidate.validation.query("label == 1")
    lowest = min(
        calibrate(malignant["probability"][malignant["fold"] == member.fold], member.slope, member.intercept).min()
        for member in manifest.members
    )
    assert manifest.threshold == pytest.approx(lowest)


def test_predict_goes_past_a_bad_file_and_flags_strange_pictures(tracker, sheet, tiny_vit, tmp_path, capsys):
    from pydicom.data import get_testdata_file
    from skimage import data

    run_study(config(sheet, encoders=[tiny_vit]))
    uri, folder = promoted(tracker).uri, tmp_path / "new"
    folder.mkdir()
    scan = Path(sheet).parent / "images/scan-0001.png"
    shutil.copy(scan, folder / "<b>scan.png")
    shutil.copy(scan, folder / "<b>scan_mask.png")
    shutil.copy(get_testdata_file("examples_palette.dcm", download=False), folder / "IM0001")
    (folder / "broken.png").write_text("not a picture")
    Image.new("L", (200, 200)).save(folder / "blank.png")
    Image.fromarray(data.astronaut()).save(folder / "photograph.jpg")

    def predict(*paths, **options):
        capsys.readouterr()
        models.predict(uri, *paths, **options)
        table = pd.read_csv(io.StringIO(capsys.readouterr().out))
        return table.set_index(table["file"].map(lambda file: Path(file).name))

    table = predict(folder, page=tmp_path / "page.html")
    assert len(table) == 5
    assert table["probability"].notna().sum() == 4
    assert load_model(uri).version == "1"
    assert "Cannot read" in table["error"]["broken.png"]
    assert table["unfamiliar"][["<b>scan.png", "blank.png", "photograph.jpg"]].tolist() == [False, True, True]
    assert predict(scan)["probability"].item() == table["probability"]["<b>scan.png"]
    page = (tmp_path / "page.html").read_text()
    assert all(words in page for words in ("&lt;b&gt;scan.png", "Where the encoder looked", "scan-00"))


def test_a_model_that_needs_a_mask_asks_for_one(tracker, sheet, capsys):
    run_study(config(sheet))
    uri, folder = promoted(tracker).uri, Path(sheet).parent
    with pytest.raises(BusError, match="needs the lesion's mask"):
        models.predict(uri, folder / "images/scan-0001.png")
    capsys.readouterr()
    models.predict(uri, folder)
    assert pd.read_csv(io.StringIO(capsys.readouterr().out))["probability"].notna().tolist() == [True] * 48

    with model_folder(uri) as model:
        (model / "model.json").write_text(json.dumps({"format": 2}))
        with pytest.raises(BusError, match="newer bus-graph"):
            Predictor(model)


def test_evaluation_leaves_out_what_the_model_has_seen(tracker, sheet, tmp_path):
    renamed = Path(sheet).with_name("other-ids.csv")
    renamed.write_text(Path(sheet).read_text().replace("S1-P", "old-"))
    for data in (renamed, sheet):  # The same groups and jobs, but the model must know the present ids.
        run_study(config(str(data), encoders=["hog"]))
    uri = promoted(tracker).uri
    new = write_cohort(tmp_path / "new", count=20, seed=2)
    table, known = pd.read_csv(new), pd.read_csv(sheet)
    shutil.copy(Path(sheet).parent / known["file"][0], new.parent / table["file"][2])
    table.loc[3, "patient"] = known["patient"][9]
    table.to_csv(new, index=False)

    report = evaluate(uri, load_cohort([str(new)]), out=tmp_path / "out")
    predictions = pd.read_csv(tmp_path / "out/predictions.csv")
    assert {Path(file).name for file in predictions["file"]} == {Path(f).name for f in table["file"].drop([2, 3])}
    assert "2 scans here are training scans" in report.page.read_text()
    right = (predictions["probability"] >= loaded(uri).manifest.threshold) == (predictions["label"] == "malignant")
    assert tracker.client.get_run(report.run_id).data.metrics["accuracy"] == pytest.approx(np.mean(right))
    with pytest.raises(BusError, match="trained on all"):
        evaluate(uri, load_cohort([sheet]))
