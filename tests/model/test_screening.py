"""Before a decision: is the picture an ultrasound scan, and does it show a lesion?"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pydicom.data import get_testdata_file
from scipy.spatial.distance import pdist
from scipy.special import logit

from bus_core import adapt, evaluate, load_model, predict, promote
from bus_core.data.demo import simulate, write_cohort
from bus_core.data.images.reading import read_image
from bus_core.encoders import familiarity
from bus_core.model.inference.prediction import IF_REAL, NO_LESION, Prediction, combine
from bus_core.model.promotion.screening import lesion_cut, ultrasound_check
from bus_core.results.rows import COLUMNS
from bus_core.thresholds.candidate import choose
from tests.data.conftest import dicom  # noqa: F401 - a fixture
from tests.evaluation.synthetic import build, head
from tests.model.conftest import new_name, study

CLASSES = ("benign", "malignant")


def test_a_model_that_learned_from_normal_scans_finds_no_lesion_below_its_cut(tracker, tiny_vit, tmp_path):
    sheet, new = (write_cohort(tmp_path / f"{n}", n, n, ("normal", *CLASSES)) for n in (120, 30))
    report = study(sheet, encoders=[f"{tiny_vit}@found"], heads=["linear"])
    uri = promote(name=new_name()).uri
    model, table = load_model(uri), predict(uri, new)
    assert list(table)[-2:] == ["fold_1", "fold_2"]
    assert "AUC of lesion against normal" in [figure.name for figure in model.measured.figures]
    assert "AUC of lesion against normal" in evaluate(uri, new).page.read_text()

    lowest = (
        report.comparison.lesion_scores.query("not normal and split != 'test'").groupby("scan")["score"].mean().min()
    )
    assert 0 < model.manifest.lesion_cut <= lowest

    sweep = table.query("not unfamiliar").sort_values("lesion_score").iloc[[0, 1, -1, 2]]
    first, *more = (Image.fromarray(read_image(Path(file))).resize((112, 96)) for file in sweep["file"])
    first.save(clip := tmp_path / "sweep.tif", save_all=True, append_images=more)
    frames, answer = [model.predict(clip, frame=number) for number in range(4)], model.predict(clip)
    odds, each = np.exp(logit([own.lesion_score for own in frames])), logit([own.by_fold[1] for own in frames])
    assert logit(answer.by_fold[1]) == pytest.approx(np.average(each, weights=odds), abs=1e-3)
    assert answer.frame == odds.argmax()
    lifted = Image.new("L", first.size)
    lifted.putpixel((0, 0), 255)
    first.save(longer := tmp_path / "lifted.tif", save_all=True, append_images=[*more, lifted])
    assert model.predict(longer).probability == pytest.approx(answer.probability, abs=1e-4)
    assert "leaves out 1 of the 5 frames" in str(model.predict(longer))
    model.manifest = model.manifest.model_copy(update={"learned_from_clips": True})
    assert logit(model.predict(clip).by_fold[1]) == pytest.approx(each.mean(), abs=1e-3)

    model.manifest = model.manifest.model_copy(update={"lesion_cut": table["lesion_score"].median()})
    table = predict(model, new).query("not unfamiliar")
    assert ((table["decision"] == NO_LESION) == (table["lesion_score"] < model.manifest.lesion_cut)).all()
    cleared = model.predict(table.query("decision == @NO_LESION")["file"].iloc[0])
    assert (cleared.lesion_found, cleared.lesion.any()) == (False, False)
    assert cleared.sentence.startswith("The model found no lesion. That does not mean that the scan is normal.")
    boxed = model.predict(cleared.file, box=(10, 20, 70, 60))
    assert boxed.decision in CLASSES
    assert boxed.sentence.endswith(IF_REAL)
    assert IF_REAL in boxed.row()["remarks"]
    assert (boxed.rejected().decision, boxed.rejected().lesion.any()) == (NO_LESION, False)


@pytest.mark.parametrize(("protocol", "folds"), [("given", 1), ("holdout", 1), ("cv", 3)])
def test_only_validation_scans_set_the_cut(protocol, folds):
    comparison = build(heads=[head("linear")], protocol=protocol, folds=folds)
    rows = comparison.predictions.merge(comparison.scans).assign(normal=False, score=0.9, left_out_score=np.nan)

    def cut(split, column="score"):
        changed = rows.assign(**{column: rows[column].mask(rows["split"] == split, 0.01)})
        return lesion_cut(choose(replace(comparison, lesion_scores=changed[COLUMNS["lesion_scores"]])))[0]

    assert max(cut("validation"), cut("validation", "left_out_score")) < 0.1 < cut("none")
    assert cut("test") == cut("test", "left_out_score") == cut("none")


def test_the_limit_admits_a_third_scanner_that_lies_a_little_further_than_the_second():
    def scanner(axis, shift):
        return 5 + torch.randn(500, 40) + shift * torch.eye(40)[axis]

    torch.manual_seed(0)
    scans = pd.DataFrame({"source": np.repeat(["a", "b"], 500), "group": range(1000)})
    state, limit = ultrasound_check(torch.cat([scanner(0, 0), scanner(0, 10)]), scans)
    assert (familiarity.distance(state, scanner(1, 11)) > limit).float().mean() <= 0.01
    assert (familiarity.distance(state, scanner(1, 25)) > limit).all()


def test_a_model_that_never_saw_a_normal_scan_says_so(models):
    model = load_model(models.finder)
    answer = model.predict(next((models.sheet.parent / "images").iterdir()))
    assert answer.lesion_score is None
    assert all("has not learned from normal scans" in text for text in (str(answer), model.meaning))


def test_another_modality_or_a_blank_picture_gets_no_decision_and_the_reason_first(models):
    model = load_model(models.finder)
    pictures = {"modality is CT": get_testdata_file("CT_small.dcm"), "is blank": np.zeros((99, 99), np.uint8)}
    for reason, picture in pictures.items():
        answer = model.predict(picture)
        assert (answer.decision, answer.unfamiliar, answer.lesion.any()) == ("", True, False)
        assert reason in answer.sentence.split(".")[0]
        assert answer.row()["remarks"].startswith(answer.sentence)


def test_a_view_without_a_verdict_does_not_average_a_cancer_away():
    cancer, healthy = Prediction(0.6, 0.3, CLASSES, False), Prediction(0.01, 0.3, CLASSES, False)
    assert combine([cancer, healthy]).decision == "benign"
    others = [replace(healthy, cleared=True), healthy.rejected(), replace(healthy, withheld="It is a photograph.")]
    joined = combine([*others, cancer])
    assert (joined.decision, joined.probability) == ("malignant", 0.6)
    assert "leaves out 3 of the 4 views" in str(joined)
    assert [combine(views).decision for views in (others[:2], others)] == [NO_LESION, ""]


def test_rows_have_the_patient_and_a_size_only_where_the_pixel_size_is_known(models, dicom, tmp_path):  # noqa: F811
    pixels, mask = simulate(np.random.default_rng(0), 0.3, (160, 200))
    header = {"PatientID": "P-007", "StudyInstanceUID": "1.2.3", "PixelSpacing": [0.2, 0.2]}
    for name, values in {"scan.png": pixels, "mask.png": mask}.items():
        Image.fromarray(values).save(tmp_path / name)
    files = [dicom("scan.dcm", pixels, **header), "scan.png", "scan.png"]
    sheet = pd.DataFrame({"file": files, "mask": "mask.png", "pixel_size_mm": [None, 0.1, None]})
    sheet.to_csv(tmp_path / "new.csv", index=False)
    model = load_model(models.masks)
    model.manifest = model.manifest.model_copy(update={"withholds": False})  # No training scan is so large.
    table, diameter = predict(model, tmp_path / "new.csv"), pdist(np.argwhere(mask)).max()
    assert table["size_mm"].tolist() == pytest.approx([0.2 * diameter, 0.1 * diameter, np.nan], abs=0.3, nan_ok=True)
    assert table[["patient", "study"]].to_numpy().tolist() == [["P-007", "1.2.3"], ["", ""], ["", ""]]


def test_views_of_the_class_normal_do_not_average_a_cancer_away():
    cancer, healthy = (
        Prediction(score, np.nan, ("normal", *CLASSES), False) for score in [(0.1, 0.2, 0.7), (0.9, 0.05, 0.05)]
    )
    assert combine([healthy, cancer, healthy, healthy]).decision == "malignant"
    assert combine([healthy, healthy]).decision == "normal"


def test_adapt_objects_when_local_cancers_get_no_decision(models, tmp_path, monkeypatch):
    monkeypatch.setattr("bus_core.model.inference.ensemble._is_blank", lambda pixels: pixels.sum() % 2 == 0)
    adapted = adapt(models.masks, write_cohort(tmp_path / "local", count=60, seed=5), name=new_name())
    assert "gives no decision in" in adapted.objection
    assert "so the sensitivity in use is lower" in adapted.summary
