import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bus_core import BusError, evaluate, load_cohort, load_model, promote
from bus_core.data.demo import write_cohort
from bus_core.data.locations import known_scans
from bus_core.tracking.writing import local_grids
from tests.model.conftest import new_name, study


def test_evaluation_scores_the_new_test_scans_only(models, tracker, tmp_path):
    new = write_cohort(tmp_path / "new", count=24, seed=2)
    table, known = pd.read_csv(new), pd.read_csv(models.sheet)
    shutil.copy(models.sheet.parent / known["file"][0], new.parent / table["file"][2])
    table.loc[3, "patient"] = known["patient"][9]
    table["split"] = ["test"] * 20 + ["train"] * 4
    table["reader"] = table.index % 2
    table.to_csv(new, index=False)
    table[["file", "reader"]].to_csv(scores := new.with_name("scores.csv"), index=False)

    report = evaluate(
        models.finder,
        new,
        out=str(tmp_path / "out"),
        scores=str(scores),
        readers=["reader"],
        subgroups=["device"],
        prevalence=0.1,
    )
    predictions, comparison, model = report.predictions, report.comparison, load_model(models.finder)
    assert {Path(file).name for file in predictions["file"]} == {Path(f).name for f in table["file"][:20].drop([2, 3])}
    assert "2 scans here are training scans" in report.page.read_text()
    right = (predictions["probability"] >= model.threshold) == (predictions["label"] == "malignant")
    assert tracker.client.get_run(report.run_id).data.metrics["accuracy"] == pytest.approx(right.mean())
    assert "reader" in set(comparison.comparators["name"])
    assert (set(comparison.subgroups["name"]), comparison.facts.prevalence) == ({"device"}, 0.1)

    scans = known_scans(comparison.scans["scan"], report.run_id)
    first = next(iter(scans.values())).file
    found = model.predict(first).lesion
    mask = np.array(Image.open(new.parent / "masks" / first.name)) > 0
    dice = comparison.dice.set_index("scan")["dice"][next(iter(scans))]
    assert dice == pytest.approx(2 * (found & mask).sum() / (found.sum() + mask.sum()))
    assert set(local_grids(*report.job_runs, "outlines")) == set(scans)

    with pytest.raises(BusError, match="trained on all"):
        evaluate(models.finder, load_cohort(models.sheet))


def test_the_models_classes_and_recipe_carry_over(tracker, sheet, tiny_vit, tmp_path):
    new = write_cohort(tmp_path / "new", count=12, seed=2)
    renamed = Path(sheet).with_name("nodules.txt")
    for source, copy in ((Path(sheet), renamed), (new, new)):
        copy.write_text(source.read_text().replace("benign", "cyst").replace("malignant", "nodule"))
    study(renamed, encoders=[tiny_vit], heads=["linear"], classes=["cyst", "nodule"], organ="thyroid")
    renamed.unlink()
    promoted = promote(name=new_name())
    card = tracker.client.get_model_version(load_model(promoted.uri).name, "1").description
    assert "thyroid scan is nodule" in card
    assert not any(word in card + promoted.summary for word in ("benign", "malignant", "breast"))

    pd.read_csv(new).assign(date=[f"2024-01-{day + 1:02}" for day in range(12)]).to_csv(new, index=False)
    report = evaluate(promoted.uri, new, test_from="2024-01-05")
    assert (set(report.predictions["label"]), len(report.predictions)) == ({"cyst", "nodule"}, 8)
    assert "epochs = 2" in report.comparison.origins["recipe"].item()
    with pytest.raises(BusError, match="classes are cyst and nodule"):
        evaluate(promoted.uri, new, classes=("nodule", "cyst"))


def test_mistakes_in_the_options_are_refused_before_the_model_is_loaded(tmp_path):
    with pytest.raises(BusError, match="bus adapt"):
        evaluate("no model", "no data", sensitivity=0.95)
    (tmp_path / "file").touch()
    with pytest.raises(BusError, match="Cannot write the report"):
        evaluate("no model", "no data", out=tmp_path / "file/out")


def test_the_card_says_that_the_finder_knew_the_sources_that_set_the_threshold(models):
    found, plain = (" ".join(map(str, load_model(uri).measured.cautions)) for uri in (models.finder, models.plain))
    assert "had learned from their masks" in found
    assert "had learned from" not in plain


def test_the_sensitivity_is_also_given_with_cancers_without_a_decision_as_missed(models, tmp_path, monkeypatch):
    monkeypatch.setattr("bus_core.model.inference.ensemble._is_blank", lambda pixels: pixels.sum() % 2 == 0)
    monkeypatch.setattr("bus_core.reporting.report.write_report", lambda _, out, *__: out.mkdir(parents=True))
    new = write_cohort(tmp_path / "new", count=24, seed=2)
    cancers = load_model(models.masks).predict_files(new).query("label == 'malignant'")
    notes = " ".join(map(str, evaluate(models.masks, new, patient_ids="per-source").comparison.facts.notes))
    assert f"count as missed, the sensitivity is {(cancers['decision'] == 'malignant').mean():.3f}" in notes
