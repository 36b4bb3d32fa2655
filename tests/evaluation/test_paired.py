import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from bus_core.evaluation.bootstrap import GroupBootstrap, differences, holm
from bus_core.evaluation.metrics import weighted_auc


def all_pairs(groups, labels, scores, **options):
    draws = GroupBootstrap(groups, **options)
    estimate = draws.estimate(lambda weights: [weighted_auc(labels, row, weights) for row in scores])
    return differences(estimate, *np.triu_indices(len(scores), 1), draws.groups)


def rivals(rng, separations, count=120, views=3):
    groups = np.repeat(np.arange(count), views)
    labels = (rng.random(count) < 0.4).astype(int)[groups]
    own = rng.normal(size=(len(separations), count))[:, groups] + 0.3 * rng.normal(size=len(groups))
    return groups, labels, np.outer(separations, labels) + rng.normal(size=count)[groups] + 0.5 * own


def test_holm_matches_statsmodels():
    p = np.random.default_rng(0).random(40).round(2) ** 3
    np.testing.assert_allclose(holm(p), multipletests(p, method="holm")[1])


def test_the_paired_test_agrees_with_delong_on_independent_scans():
    groups, labels, scores = rivals(np.random.default_rng(1), [1.5, 1.3], count=500, views=1)
    wins = scores[:, labels == 1, None] > scores[:, None, labels == 0]
    lead = wins[0].astype(float) - wins[1]
    error = np.hypot(stats.sem(lead.mean(axis=0)), stats.sem(lead.mean(axis=1)))
    pair = all_pairs(groups, labels, scores).iloc[0]
    assert pair["difference"] == pytest.approx(lead.mean())
    assert pair["difference_high"] - pair["difference"] == pytest.approx(1.96 * error, rel=0.05)
    assert stats.norm.isf(pair["p"] / 2) == pytest.approx(abs(lead.mean()) / error, rel=0.05)


def test_equal_methods_are_called_different_one_time_in_twenty():
    rng = np.random.default_rng(2)
    studies = [all_pairs(*rivals(rng, [1.2] * 4), seed=seed, draws=300) for seed in range(400)]
    assert np.mean([pairs["p"] < 0.05 for pairs in studies]) == pytest.approx(0.05, abs=0.02)
    assert np.mean([(pairs["p"] < 0.05).any() for pairs in studies]) > 0.12
    assert np.mean([pairs["significant"].any() for pairs in studies]) <= 0.06


def test_a_real_difference_is_found_and_identical_methods_do_not_differ():
    groups, labels, scores = rivals(np.random.default_rng(3), [2, 0.8])
    same, better, _ = all_pairs(groups, labels, scores[[0, 0, 1]]).to_dict("records")
    assert (same["p"], same["significant"]) == (1, False)
    assert better["significant"]
    assert better["difference_low"] > 0
