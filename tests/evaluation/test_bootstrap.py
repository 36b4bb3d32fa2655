import numpy as np
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.metrics import f1_score, roc_auc_score

from bus_core.evaluation import bootstrap, metrics
from bus_core.evaluation.bootstrap import GroupBootstrap
from bus_core.evaluation.cases import Cases
from bus_core.evaluation.metrics import METRICS, auc, weighted_auc


def patients(rng, count=150, views=4):
    """A patient's views are nearly alike. The true AUC is Phi(1 / sqrt 2), the accuracy Phi(1 / 2)."""
    groups = np.repeat(np.arange(count), views)
    labels = (rng.random(count) < 0.4).astype(int)[groups]
    noise = 0.9**0.5 * rng.normal(size=count)[groups] + 0.1**0.5 * rng.normal(size=len(groups))
    return groups, labels, expit(labels - 0.5 + noise)


def weighted_scores(labels, probabilities, weights, threshold, names=METRICS):
    rows = np.arange(len(labels))
    return [Cases(rows, labels, probabilities, threshold, 0, rows).metric(name, weights) for name in names]


def interval(groups, labels, probabilities, **options):
    estimate = GroupBootstrap(groups, **options).estimate(
        lambda weights: weighted_scores(labels, probabilities, weights, 0.5, ["accuracy", "auc"])
    )
    columns = estimate.columns("m")
    return columns["m_low"], columns["m_high"]


@pytest.mark.parametrize("draws", [3, metrics.WIDE])
def test_weighted_metrics_match_scikit_learn(draws):
    rng = np.random.default_rng(0)
    _, labels, probabilities = patients(rng, 20)
    probabilities = probabilities.round(1)
    weights = rng.poisson(1, (len(labels), draws)).astype(np.float32)
    scores = dict(zip(METRICS, weighted_scores(labels, probabilities, weights, 0.5), strict=True))
    for draw in (0, -1):
        weight = {"sample_weight": weights[:, draw]}
        assert scores["auc"][draw] == pytest.approx(roc_auc_score(labels, probabilities, **weight))
        assert scores["f1"][draw] == pytest.approx(f1_score(labels, probabilities >= 0.5, **weight))


def test_the_interval_matches_scipy():
    groups, labels, probabilities = patients(np.random.default_rng(1))
    by_patient = labels.reshape(-1, 4), probabilities.reshape(-1, 4)
    theirs = stats.bootstrap(
        (np.arange(150),),
        lambda drawn: auc(*(part[drawn].ravel() for part in by_patient)),
        n_resamples=2000,
        method="percentile",
        rng=0,
    )
    low, high = interval(groups, labels, probabilities)
    assert (low[1], high[1]) == pytest.approx(theirs.confidence_interval, abs=0.008)


def test_intervals_over_groups_cover_the_truth_and_those_over_scans_do_not():
    rng, truth = np.random.default_rng(2), stats.norm.cdf([0.5, 0.5**0.5])
    covered = {"groups": [], "scans": []}
    for seed in range(300):
        groups, *scans = patients(rng)
        for unit, members in {"groups": groups, "scans": np.arange(len(groups))}.items():
            low, high = interval(members, *scans, seed=seed, draws=300)
            covered[unit].append((low <= truth) & (truth <= high))
    assert np.mean(covered["groups"], axis=0) == pytest.approx(0.95, abs=0.035)
    assert np.mean(covered["scans"], axis=0).max() < 0.82


def test_a_perfect_score_gets_no_interval():
    labels = np.array([0, 1] * 4)
    assert np.isnan(interval(np.arange(8), labels, labels.astype(float))).all()


def test_blocks_bound_the_memory_and_do_not_change_the_draws(monkeypatch):
    groups, labels, probabilities = patients(np.random.default_rng(3))
    sizes = []

    def statistic(weights):
        sizes.append(weights.size)
        return weighted_auc(labels, probabilities, weights)

    whole = GroupBootstrap(groups).estimate(statistic)
    sizes.clear()
    monkeypatch.setattr(bootstrap, "BLOCK", 50_000)
    np.testing.assert_allclose(GroupBootstrap(groups).estimate(statistic).replicates, whole.replicates, 1e-6)
    assert max(sizes) <= 50_000


def test_only_tested_groups_are_drawn_and_each_as_a_whole():
    draws = GroupBootstrap(list("aabcd"), tested=[0, 1, 2]).estimate(lambda weights: weights).replicates
    assert (draws[0] == draws[1]).all()
    assert (draws[0] + draws[2] == 2).all()
