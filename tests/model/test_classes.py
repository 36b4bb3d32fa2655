"""A model of more than two classes, from promotion to serving and external validation."""

import json
from dataclasses import replace

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import f1_score, recall_score, roc_auc_score

from bus_core import BusError, adapt, evaluate, load_cohort, load_model, predict, promote
from bus_core.data.demo import write_cohort
from bus_core.model.inference.prediction import Prediction
from bus_core.model.promotion.gates import weak_evidence
from bus_core.thresholds.candidate import Candidate
from tests.model.conftest import new_name, study


@pytest.mark.parametrize("classes", [("malignant", "benign", "normal"), ("round", "oval", "ragged")])
def test_three_classes_from_study_to_serving_and_evaluation(tracker, tmp_path, classes):
    sheet, new = (write_cohort(tmp_path / f"{seed}", count, seed, classes) for seed, count in ((1, 72), (2, 30)))
    report = study(sheet, encoders=["hog"], heads=["linear"], classes=classes)
    with pytest.raises(BusError, match="Leave out --sensitivity"):
        promote(name=new_name(), sensitivity=0.8)
    promoted = promote(name=new_name())
    model = load_model(promoted.uri)
    figures = {figure.name: figure.value for figure in model.measured.figures}
    assert list(figures)[:3] == ["macro AUC", "macro F1", "balanced accuracy"]
    recalls = recall_score(report.predictions["label"], report.predictions["decision"], labels=classes, average=None)
    assert [figures[f"sensitivity for {name}"] for name in classes] == pytest.approx(recalls)
    assert "too little evidence" in promoted.objection

    files = {scan.id: scan.file for scan in load_cohort(sheet, classes=classes).scans}
    row = next(report.comparison.predictions.query("split == 'test'").itertuples())
    assert model.predict(files[row.scan]).by_fold[row.fold] == pytest.approx(row.probabilities, abs=1e-4)

    table, columns = predict(model, new, page=tmp_path / "page.html"), [f"probability_{name}" for name in classes]
    scores = table[columns].to_numpy()
    assert list(table)[:5] == ["file", *columns, "decision"]
    assert "probability" not in table
    assert scores.sum(1) == pytest.approx(1)
    assert table["decision"].tolist() == [classes[label] for label in scores.argmax(1)]
    assert f"so the model calls the scan {table['decision'][0]}" in (tmp_path / "page.html").read_text()

    views = [model.predict(file) for file in table["file"][:2]]
    assert np.isnan(views[0].probability) == ("malignant" not in classes)
    kept = [Prediction.from_state(json.loads(json.dumps(view.state(), allow_nan=False))) for view in views]
    assert model.combine(kept).score == pytest.approx(softmax(np.log(scores[:2]).mean(0)))
    served = mlflow.pyfunc.load_model(promoted.uri).predict(pd.DataFrame({"image": [views[0].file.read_bytes(), b"?"]}))
    assert served[columns].to_numpy().tolist() == [scores[0].tolist(), [None] * 3]

    metrics = tracker.client.get_run(evaluate(promoted.uri, new).run_id).data.metrics
    assert metrics["auc"] == pytest.approx(roc_auc_score(table["label"].map(classes.index), scores, multi_class="ovr"))
    assert metrics["f1"] == pytest.approx(f1_score(table["label"], table["decision"], average="macro"))
    with pytest.raises(BusError, match="between two classes, and this model has 3"):
        adapt(promoted.uri, new, name=new_name())


def test_a_model_that_calls_most_cancers_normal_is_no_champion(tracker, tmp_path):
    classes = ("normal", "benign", "malignant")
    comparison = study(
        write_cohort(tmp_path / "scans", 72, 1, classes), heads=["linear"], encoders=["hog"], classes=classes
    ).comparison
    labels = comparison.predictions["scan"].map(comparison.scans.set_index("scan")["label"])

    def objections(for_cancers):
        scores = [[(0.8, 0.1, 0.1), (0.1, 0.8, 0.1), for_cancers][label] for label in labels]
        rows = comparison.predictions.assign(probabilities=scores, probability=[own[2] for own in scores])
        candidate = Candidate("hog", "linear", 1, replace(comparison, predictions=rows), "single")
        assert candidate.test_auc.value == 1
        return " ".join(weak_evidence(candidate, None, 0.7))

    assert "gives most malignant scans another class" in objections((0.5, 0.1, 0.4))
    assert "another class" not in objections((0.4, 0.1, 0.5))
