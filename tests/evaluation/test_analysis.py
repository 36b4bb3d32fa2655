from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import brier_score_loss, roc_auc_score

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.breakdown import Breakdown
from bus_core.evaluation.decision import threshold_for
from bus_core.evaluation.homophily_fit import fold_points
from bus_core.evaluation.scores import Scores
from bus_core.results.comparison import ENTRY
from tests.evaluation.synthetic import EXPERIMENT_HEADS, build, head, rescored


def test_the_headline_is_the_mean_over_folds_whatever_the_order_of_rows():
    comparison = build({"a": 1, "b": 2})
    rows = comparison.predictions.query("split == 'test'").merge(comparison.scans)
    folds = rows.groupby([*ENTRY, "fold"]).apply(lambda fold: roc_auc_score(fold["label"], fold["probability"]))
    shuffled = replace(comparison, predictions=comparison.predictions.sample(frac=1, random_state=0))
    summary = Analysis(shuffled).summary.set_index(ENTRY)
    assert summary["auc"].to_dict() == pytest.approx(folds.groupby(ENTRY).mean().to_dict())
    assert summary["auc_sd"].to_dict() == pytest.approx(folds.groupby(ENTRY).std().to_dict())
    assert summary["auc"].is_monotonic_decreasing
    assert summary.eval("auc_low < auc < auc_high").all()


def test_the_headline_interval_covers_the_true_auc():
    truth = norm.cdf(1 / np.sqrt(2 * (0.7**2 + 0.6**2 + 0.35**2)))
    studies = (build({"a": 1}, [head("linear")], scans=300, seed=seed) for seed in range(100))
    rows = [Analysis(study).summary.iloc[0] for study in studies]
    assert np.mean([row["auc_low"] < truth < row["auc_high"] for row in rows]) == pytest.approx(0.945, abs=0.05)


def test_a_method_with_a_missing_fold_is_listed_last_and_never_compared():
    analysis = Analysis(build({"strong": 4, "a": 1, "b": 1}, failed=[("strong", 2)]))
    assert analysis.summary.tail(5)[["encoder", "folds"]].to_numpy().tolist() == [["strong", 2]] * 5
    assert set(analysis.ranked["encoder"]) == set(analysis.graph_gains["encoder"]) == {"a", "b"}
    assert len(analysis.encoder_pairs) == 1


def test_a_fold_that_failed_for_all_leaves_them_comparable():
    analysis = Analysis(build({"a": 1, "b": 2}, failed=[("a", 1), ("b", 1)]))
    assert len(analysis.ranked) == 10
    assert not analysis.ranked["complete"].any()
    assert analysis.encoder_pairs["significant"].all()


def test_a_method_without_a_probability_for_every_scan_is_not_ranked():
    analysis = Analysis(rescored(build(), "head == 'mlp' and scan == 's000001'", lambda label: np.nan))
    assert set(analysis.ranked["head"]) == {"gcn", "linear", "knn"}


def test_leaks_and_side_experiments_stay_out_of_every_ranking_and_fit():
    leaking = head("oracle", loss=-5, leaks=True)
    analysis = Analysis(build({"a": 1, "b": 2}, [*EXPERIMENT_HEADS, leaking]))
    assert set(analysis.ranked["head"]) == set(analysis.same_head_pairs["head"]) == {"ffn-gnn", "linear", "gcn-tuned"}
    assert set(analysis.graph_gains["baseline"]) == {"linear"}
    assert {name for name, _ in fold_points(analysis.scores)} == {"ffn-gnn", "gcn-tuned"}


def test_each_fold_picks_its_baseline_on_its_own_validation_scans():
    comparison = rescored(build(), "split == 'validation'", lambda label: 0.5)
    for name, folds in {"knn": "fold < 3", "mlp": "fold == 3"}.items():
        comparison = rescored(comparison, f"split == 'validation' and head == '{name}' and {folds}", lambda y: y)
    analysis = Analysis(rescored(comparison, "split == 'test' and head == 'linear'", lambda label: label))
    picked = analysis.scores.results.query("(head == 'knn' and fold < 3) or (head == 'mlp' and fold == 3)")
    gain = analysis.graph_gains.iloc[0]
    assert gain["baseline"] == "knn in 2, mlp in 1"
    assert gain["baseline_score"] == pytest.approx(picked["auc"].mean()) == analysis.expected["score"]
    assert (analysis.ranked["head"].iloc[0], analysis.favourites["head"].iloc[0]) == ("linear", "knn")


def test_the_leader_pays_for_every_pair_of_methods():
    leads = Analysis(build({"a": 1, "b": 1.1})).leads
    assert len(leads) == 9
    assert (leads["difference"] >= 0).all()
    assert (leads["p_holm"] / leads["p"]).max() > 30


def test_without_two_classes_methods_are_ranked_by_accuracy():
    analysis = Analysis(build(prevalence=0))
    assert analysis.ranked["auc"].isna().all()
    assert analysis.ranked["accuracy"].is_monotonic_decreasing
    assert analysis.graph_gains["difference"].notna().all()


def test_subgroups_match_scikit_learn():
    comparison = build(heads=[head("linear")])
    rows = comparison.predictions.query("split == 'test'").merge(comparison.scans)
    table = Breakdown(Analysis(comparison), [0]).subgroups().set_index(["factor", "level"])
    for source, own in rows.groupby("source"):
        assert table.loc[("source", source), "auc"] == pytest.approx(roc_auc_score(own["label"], own["probability"]))
    assert set(table.index.get_level_values("factor")) == {"source", "birads"}
    assert table.loc["birads", ["negative", "positive"]].sum(axis=None) == len(rows)


def test_a_subgroup_with_one_malignant_scan_gets_no_interval_for_its_auc():
    comparison = build(heads=[head("linear")])
    scans = comparison.scans
    scans.loc[scans.query("label == 0").index[:150].union(scans.query("label == 1").index[:1]), "device"] = "rare"
    row = Breakdown(Analysis(comparison), [0]).subgroups().set_index("level").loc["rare"]
    assert row[["auc", "auc_low", "specificity_low"]].isna().tolist() == [False, True, False]


@pytest.mark.parametrize("target", [0.5, 0.9, 1])
def test_each_fold_takes_the_threshold_of_its_own_validation_scans(target):
    comparison = build(heads=[head("linear")], sensitivity=target)
    pooled = Scores(rescored(comparison, "split == 'test'", lambda label: 1 - label)).pooled(0)
    for fold, rows in comparison.predictions.query("split == 'validation'").merge(comparison.scans).groupby("fold"):
        expected = threshold_for(rows["label"], rows["probability"], rows["group"], target)
        assert set(pooled.thresholds[pooled.folds == fold - 1]) == {expected}


def test_the_threshold_for_a_sensitivity_is_set_on_validation_scans():
    comparison = rescored(build(heads=[head("linear")]), "split == 'validation'", lambda y: 0.1 + 0.7 * y)
    rows = comparison.predictions.query("split == 'test'").merge(comparison.scans)
    called = (rows["probability"] >= 0.8).groupby(rows["label"]).mean()
    row = Breakdown(Analysis(comparison), [0]).calibration().iloc[0]
    assert (row["sensitivity"], row["specificity"]) == pytest.approx((called[1], 1 - called[0]))
    assert row["brier"] == pytest.approx(((rows["probability"] - rows["label"]) ** 2).mean())
    assert Breakdown(Analysis(comparison), [0]).uninformed_brier == pytest.approx(
        brier_score_loss(rows["label"], np.full(len(rows), rows["label"].mean()))
    )


def test_a_graph_head_with_the_scores_of_the_probe_is_identical_and_loses_the_tie():
    comparison = build(heads=[head("gated-gnn", graph=True), head("linear"), head("knn", loss=1.5)])
    rows = comparison.predictions.copy()
    rows.loc[rows["head"] == "gated-gnn", "probability"] = rows.query("head == 'linear'")["probability"].values + 1e-8
    analysis = Analysis(replace(comparison, predictions=rows))
    assert (analysis.scores.identical, analysis.scores.winner["head"]) == ({0: 1}, "linear")
    assert analysis.graph_gains["identical"].tolist() == [True]
    assert analysis.leads["identical"].tolist() == [True, False]


def test_two_perfect_methods_with_other_scores_are_not_identical():
    analysis = Analysis(build({"a": 12}, [head("linear"), head("mlp", loss=5)]))
    assert analysis.leads[["difference", "identical"]].to_numpy().tolist() == [[0, False]]


@pytest.mark.parametrize("digits", [0, 9])
def test_a_shipped_threshold_makes_the_calls_of_the_calibrated_probabilities(digits):
    comparison = build({"a": 1}, [head("linear"), head("mlp")])
    rounded = comparison.predictions.assign(probability=comparison.predictions["probability"].round(digits))
    analysis = Analysis(replace(comparison, predictions=rounded))
    calibrated, before = analysis.scores.shipped(1).probabilities, analysis.scores.thresholds.copy()
    for value in np.quantile(calibrated, [0, 0.4, 1], method="lower") * (1 - 1e-9):
        changed = analysis.with_threshold(1, value)
        assert (changed.scores.pooled(1).decisions == (calibrated >= value)).all()
    assert (analysis.scores.thresholds == before).all()
    assert (changed.scores.thresholds[0] == before[0]).all()
