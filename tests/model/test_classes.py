"""A model of more than two classes, from promotion to serving and external validation."""

import json

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import f1_score, roc_auc_score

from bus_core import BusError, adapt, evaluate, load_cohort, load_model, predict, promote
from bus_core.data.demo import write_cohort
from bus_core.model.inference.prediction import Prediction
from tests.model.conftest import new_name, study


@pytest.mark.parametrize("classes", [("malignant", "benign", "normal"), ("round", "oval", "ragged")])
def test_three_classes_from_study_to_serving_and_evaluation(tracker, tmp_path, classes):
    sheet, new = (write_cohort(tmp_path / f"{seed}", count, seed, classes) for seed, count in ((1, 72), (2, 30)))
    report = study(sheet, encoders=["hog"], heads=["linear"], classes=classes)
    with pytest.raises(BusError, match="Leave out --sensitivity"):
        promote(name=new_name(), sensitivity=0.8)
    promoted = promote(name=new_name())
    model = load_model(promoted.uri)
    assert [figure.name for figure in model.measured.figures] == ["macro AUC", "macro F1", "balanced accuracy"]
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
