"""Reports of several classes, of clips, and of studies with normal scans."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from bus_core.reporting.report import write_report
from bus_core.results.rows import COLUMNS
from tests.evaluation.synthetic import EXPERIMENT_HEADS, as_clips, build, head, with_classes, with_everything
from tests.reporting.reading import words_of

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("undrawn")]
PLANES = ("abdomen", "brain", "femur", "thorax")


def test_the_figures_of_several_classes_follow_from_the_predictions(tmp_path):
    write_report(with_classes(build(heads=[head("linear")], protocol="given", folds=1), PLANES), tmp_path, {})
    rows, text = pd.read_csv(tmp_path / "predictions.csv"), words_of(tmp_path)
    each, truth = rows[[f"probability_{name}" for name in PLANES]], (rows["label"], rows["decision"])
    assert "probability" not in rows
    assert rows["decision"].tolist() == [PLANES[label] for label in each.to_numpy().argmax(axis=1)]
    expected = {
        "auc": metrics.roc_auc_score(rows["label"], each, multi_class="ovr"),
        "f1": metrics.f1_score(*truth, average="macro"),
        "balanced_accuracy": metrics.balanced_accuracy_score(*truth),
        "accuracy": metrics.accuracy_score(*truth),
    }
    assert pd.read_csv(tmp_path / "results.csv").loc[0, list(expected)].to_dict() == pytest.approx(expected)
    for name in ("auc", "f1", "balanced_accuracy"):
        assert re.search(rf"{expected[name]:.3f} \(?0\.\d+ to", text)
        assert f"{expected[name]:.3f}" in (tmp_path / "tables/summary.tex").read_text(encoding="utf-8")
    classes, matrix = (pd.read_csv(tmp_path / f"tables/{name}.csv") for name in ("classes", "confusion"))
    assert classes["sensitivity"].tolist() == pytest.approx(metrics.recall_score(*truth, average=None))
    assert matrix["scans"].tolist() == metrics.confusion_matrix(*truth).ravel().tolist()
    assert "Macro AUC and macro F1 are the means over the classes" in text


@pytest.mark.parametrize("positive", ["", "femur"])
def test_only_a_positive_class_has_clinical_sections(positive, tmp_path):
    comparison = with_everything(build({"a": 1, "b": 2}, EXPERIMENT_HEADS[:2], scans=150))
    write_report(with_classes(comparison, PLANES, positive), tmp_path, {})
    text = words_of(tmp_path)
    assert (tmp_path / "tables/utility.csv").exists() == ("Clinical use" in text) == bool(positive)
    assert (
        ("not femur" in pd.read_csv(tmp_path / "tables/units.csv"))
        if positive
        else "threshold" not in text.partition("Homophily")[0]
    )
    assert not re.search(r"\bnan\b|malignant", text + words_of(tmp_path, "errors.html"))


def test_a_clip_is_one_row_and_is_called_a_clip(tmp_path):
    comparison = as_clips(build(heads=[head("linear")]))
    write_report(comparison, tmp_path, {})
    clips, rows = comparison.scans["clip"].nunique(), pd.read_csv(tmp_path / "predictions.csv")
    assert len(rows) == rows["group"].nunique() == clips < len(comparison.scans)
    assert f"tested on {clips} clips" in words_of(tmp_path)
    assert f"Of {clips} test clips" in words_of(tmp_path, "errors.html")
    assert not re.search(r"\d scans|(test|malignant|benign) scans", words_of(tmp_path).partition("Methods We")[0])


def test_wrong_labels_come_first_and_the_cap_is_stated(tmp_path, monkeypatch):
    monkeypatch.setattr("bus_core.reporting.pages.mistakes.MAX_CASES", 9)
    comparison = with_classes(build(heads=[head("linear"), head("mlp")]), separation=5)
    planted = comparison.scans.query("label == 0").index[:5]
    comparison.scans.loc[planted, "label"] = 1
    write_report(comparison, tmp_path, {})
    first = pd.read_csv(tmp_path / "suspects.csv").head(5)
    assert set(first["file"]) == set(comparison.scans["scan"][planted])
    assert set(first[["label", "suggested", "against"]].itertuples(index=False)) == {("benign", "normal", 2)}
    text = words_of(tmp_path, "errors.html")
    assert re.findall(r"(s\w{6}) Labelled benign", text) == first["file"].head(3).tolist()
    assert "Of the 5 labelled benign, the page holds the first 3." in text


def test_normal_scans_have_a_section(tmp_path):
    comparison, rng = build(heads=[head("linear")], protocol="given", folds=1), np.random.default_rng(0)
    lesions = comparison.predictions.merge(comparison.scans).assign(normal=False)
    normal = lesions.head(120).assign(normal=True, scan=lambda rows: "n" + rows["scan"])
    rows = pd.concat([lesions, normal], ignore_index=True).assign(left_out_score=np.nan)
    rows["score"] = rng.beta(np.where(rows["normal"], 2, 6), 3)
    write_report(replace(comparison, lesion_scores=rows[COLUMNS["lesion_scores"]]), tmp_path, {})
    test = rows.query("split == 'test'")
    auc = metrics.roc_auc_score(~test["normal"], test["score"])
    assert pd.read_csv(tmp_path / "tables/lesion_step.csv").loc[0, "auc"] == pytest.approx(auc)
    assert re.search(rf"Is there a lesion at all\?[^?]*AUC {auc:.3f} \(", words_of(tmp_path))
