from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit, softmax
from sklearn import metrics as sk

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.breakdown import Breakdown
from bus_core.evaluation.cases import pool_clips, probabilities_of
from bus_core.evaluation.classes import by_class, confusion_matrix
from bus_core.evaluation.clinical.analysis import ClinicalAnalysis
from bus_core.evaluation.labels import suspects
from bus_core.evaluation.metrics import MACRO_METRICS, score
from bus_core.evaluation.scores import Scores
from bus_core.results.comparison import ENTRY
from tests.evaluation.synthetic import as_clips, build, head, with_classes, with_everything

PLANES = ("brain", "femur", "thorax", "abdomen")


def study(classes=PLANES, **more):
    return with_classes(build(heads=[head("linear")], **more), classes)


def scored(comparison):
    return comparison.predictions.query("split == 'test'").merge(comparison.scans)


def outside(labels, probabilities, weights=None):
    called, weight = probabilities.argmax(axis=1), {"sample_weight": weights}
    return {
        "accuracy": sk.accuracy_score(labels, called, **weight),
        "auc": sk.roc_auc_score(labels, probabilities, multi_class="ovr", **weight),
        "f1": sk.f1_score(labels, called, average="macro", **weight),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, called, **weight),
    }


def test_the_macro_figures_are_those_of_scikit_learn_as_means_over_folds():
    comparison = study()
    folds = [outside(own["label"], probabilities_of(own)) for _, own in scored(comparison).groupby("fold")]
    analysis = Analysis(comparison)
    assert analysis.scores.results[MACRO_METRICS].to_dict("records") == [pytest.approx(fold) for fold in folds]
    row = analysis.summary.iloc[0]
    for name, mean in pd.DataFrame(folds).mean().items():
        assert row[f"{name}_low"] < row[name] == pytest.approx(mean)
        assert row[name] < row[f"{name}_high"]


def test_a_draw_of_the_bootstrap_matches_scikit_learn():
    test = Scores(study()).pooled(0)
    weights = np.random.default_rng(0).poisson(1, (240, 1)).astype(np.float32)
    expected = outside(test.labels, test.probabilities, weights[test.scans, 0])
    assert {name: test.metric(name, weights)[0] for name in MACRO_METRICS} == pytest.approx(expected, abs=1e-6)


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
def test_a_class_without_scans_is_left_out_of_the_mean():
    rng = np.random.default_rng(0)
    labels, probabilities = rng.integers(0, 2, 60), rng.dirichlet(np.ones(3), 60)
    found, called = score(labels, probabilities), probabilities.argmax(axis=1)
    assert found["auc"] == pytest.approx(np.mean([sk.roc_auc_score(labels == n, probabilities[:, n]) for n in (0, 1)]))
    assert found["balanced_accuracy"] == pytest.approx(sk.balanced_accuracy_score(labels, called))
    assert found["f1"] == pytest.approx(sk.f1_score(labels, called, average="macro"))


def test_each_class_and_the_confusion_matrix_match_scikit_learn():
    comparison = study()
    analysis, rows = Analysis(comparison), scored(comparison)
    labels, called = rows["label"], probabilities_of(rows).argmax(axis=1)
    table, matrix = by_class(analysis, 0), confusion_matrix(analysis, 0)
    ppv, sensitivity, _, scans = sk.precision_recall_fscore_support(labels, called)
    negatives = sk.multilabel_confusion_matrix(labels, called)[:, 0]
    np.testing.assert_allclose(table[["ppv", "sensitivity", "scans"]].T, [ppv, sensitivity, scans])
    np.testing.assert_allclose(table["specificity"], negatives[:, 0] / negatives.sum(axis=1))
    folds = [own for _, own in rows.groupby("fold")]
    aucs = [sk.roc_auc_score(own["label"], probabilities_of(own), multi_class="ovr", average=None) for own in folds]
    np.testing.assert_allclose(table["auc"], np.mean(aucs, axis=0))
    assert table["f1"].mean() == pytest.approx(analysis.summary["f1"].iloc[0])
    assert tuple(table["class"]) == PLANES
    assert matrix["scans"].tolist() == sk.confusion_matrix(labels, called).ravel().tolist()
    np.testing.assert_allclose(matrix["share"], sk.confusion_matrix(labels, called, normalize="true").ravel())


def test_copies_of_a_patients_scans_do_not_narrow_the_intervals():
    once = study()
    twice = replace(
        once,
        scans=pd.concat([once.scans, once.scans.assign(scan=once.scans["scan"] + "b")], ignore_index=True),
        predictions=pd.concat([once.predictions, once.predictions.assign(scan=once.predictions["scan"] + "b")]),
    )
    for table in (lambda one: one.summary[[f"{name}_low" for name in MACRO_METRICS]], lambda one: by_class(one, 0)):
        one, other = (table(Analysis(own)).filter(like="_low") for own in (once, twice))
        np.testing.assert_allclose(one, other, atol=0.02)


def test_the_better_encoder_wins_and_is_significantly_better():
    analysis = Analysis(with_classes(build({"a": 1, "b": 1}), PLANES, separation={"a": 1, "b": 2}))
    assert analysis.scores.winner["encoder"] == "b"
    assert analysis.encoder_pairs.loc[0, ["first", "significant"]].tolist() == ["b", True]
    assert len(analysis.graph_gains) == 4


def test_subgroups_and_the_brier_score_match_scikit_learn():
    comparison = with_everything(study())
    breakdown, rows = Breakdown(Analysis(comparison), [0]), scored(comparison)
    north, row = rows.query("source == 'north'"), breakdown.subgroups().set_index("level").loc["north"]
    assert row[MACRO_METRICS].to_dict() == pytest.approx(outside(north["label"], probabilities_of(north)))
    assert (row["scans"], row["scans_femur"]) == (len(north), (north["label"] == 1).sum())
    brier = sk.brier_score_loss(rows["label"], probabilities_of(rows))
    assert breakdown.calibration().loc[0, "brier"] == pytest.approx(brier)
    assert breakdown.calibration(calibrated=True).loc[0, "brier"] < breakdown.uninformed_brier


def test_clinical_figures_are_about_the_positive_class_wherever_it_stands():
    comparison = study(("malignant", "benign", "normal"), protocol="given", folds=1)
    clinical, rows = ClinicalAnalysis(Analysis(comparison), 0), scored(comparison)
    expected = sk.roc_auc_score(rows["label"] == 0, probabilities_of(rows)[:, 0])
    assert clinical.units.loc[0, "auc"] == pytest.approx(expected)
    assert clinical.utility.loc[0, "prevalence"] == pytest.approx((rows["label"] == 0).mean())


def test_a_shortcut_to_one_class_is_found_without_a_positive_class():
    comparison = study()
    scans = comparison.scans
    comparison = replace(comparison, scans=scans.assign(device=np.where(scans["label"] == 2, "old", scans["source"])))
    table = ClinicalAnalysis(Analysis(comparison), 0).shortcuts
    assert table.loc[table["significant"], ["name", "class", "auc"]].to_numpy().tolist() == [["device", "thorax", 1]]
    assert table["name"].is_unique


@pytest.mark.parametrize("classes", [(), ("normal", "benign", "malignant"), PLANES])
def test_a_clip_counts_once_with_the_mean_logit_of_its_frames(classes):
    frames = with_everything(build(heads=[head("linear"), head("mlp")]))
    frames = as_clips(with_classes(frames, classes) if classes else frames)
    clips, rows = pool_clips(frames), scored(frames)
    assert pool_clips(clips) is clips
    assert len(clips.scans) == len(Analysis(frames).tested) == frames.scans["clip"].nunique()
    assert len(clips.folds) == 3 * len(clips.dice) == 3 * len(clips.scans)
    assert set(clips.subgroups["scan"]) <= set(clips.scans["scan"])

    keys, found = [rows[name] for name in (*ENTRY, "clip")], scored(clips).sort_values([*ENTRY, "clip"])
    if classes:
        expected = softmax(pd.DataFrame(np.log(probabilities_of(rows))).groupby(keys).mean(), axis=1)
        np.testing.assert_allclose(probabilities_of(found), expected)
        np.testing.assert_allclose(found["probability"], expected[:, 2] if len(classes) == 3 else np.nan)
    else:
        np.testing.assert_allclose(logit(found["probability"]), logit(rows["probability"]).groupby(keys).mean())


@pytest.mark.parametrize("classes", [("benign", "malignant"), PLANES])
def test_changed_labels_are_the_first_suspects_and_twins_count_once(classes):
    comparison = build({"mae": 5}, [head("linear"), head("mlp")])
    comparison = with_classes(comparison, classes, separation=5) if len(classes) > 2 else comparison
    scans, rows = comparison.scans, comparison.predictions
    changed = scans.index % 24 == 0
    comparison = replace(comparison, scans=scans.assign(label=(scans["label"] + changed) % len(classes)))
    found = suspects(Scores(comparison))
    assert set(found.index[:10]) == set(scans.index[changed])
    assert (found["suggested"].iloc[:10] == scans["label"][found.index[:10]]).all()

    twin = rows.query("head == 'mlp'").assign(head="twin")
    again = suspects(Scores(replace(comparison, predictions=pd.concat([rows, twin]))))
    pd.testing.assert_frame_equal(found, again)
    assert set(again["methods"]) == {2}
