"""The one threshold rule, choice of winner and interval of a rate."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import beta, norm
from statsmodels.stats.proportion import proportion_confint

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.breakdown import Breakdown
from bus_core.evaluation.clinical.analysis import ClinicalAnalysis
from bus_core.evaluation.decision import cases_needed, miss_rate, rate, threshold_for
from bus_core.evaluation.design import Design
from bus_core.evaluation.scores import Scores
from tests.evaluation.synthetic import build, head, rescored


@pytest.mark.parametrize(
    ("count", "target", "rank"), [(9, 0.9, 1), (18, 0.9, 1), (19, 0.9, 2), (19, 0.8, 4), (3, 0.9, 1), (30, 1, 1)]
)
def test_the_threshold_is_the_order_statistic_that_keeps_the_target(count, target, rank):
    scores = np.arange(count, 0, -1) / 100
    assert threshold_for(np.ones(count), scores, range(count), target) == pytest.approx(rank / 100)


@pytest.mark.parametrize(("patients", "views"), [(10, 1), (10, 4), (25, 1), (40, 3)])
def test_the_reports_threshold_reaches_its_sensitivity_on_new_cancers(patients, views):
    """The threshold that finds 90% of ten validation cancers would find 82% of new ones."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(patients), views)
    logits = 0.9**0.5 * rng.normal(size=(3000, patients))[:, groups] + 0.1**0.5 * rng.normal(size=(3000, len(groups)))
    design = Design.of(build(scans=20).facts)
    thresholds = np.array([design.threshold(np.ones(len(groups)), own, groups) for own in expit(logits)])
    reached = norm.sf(np.log(thresholds / (1 - thresholds))).mean()
    assert 0.895 < reached < 0.95


def test_few_or_no_cases():
    assert [cases_needed(miss_rate(target)) for target in (0.9, 0.98, 1)] == [9, 49, np.inf]
    assert cases_needed(miss_rate(0.9, sources=2)) == 19
    assert np.isnan([threshold_for([0], [0.2], [0], 0.9), rate([], []).value, rate([], []).low]).all()


def test_an_external_validation_keeps_the_models_threshold():
    scores = Scores(build(protocol="external", folds=1, threshold=0.3, test_from="2024-01-01"))
    assert set(scores.thresholds.flat) == {0.3}
    assert not scores.design.trains
    assert not scores.has_validation_thresholds
    assert scores.design.threshold_name == "the frozen threshold of 0.3"


def test_the_winner_can_score_one_new_scan_and_no_test_score_picks_it():
    heads = [
        head("linear"),
        head("knn", loss=1.5),
        head("gcn", ("joint",), loss=-3),
        head("sweep", loss=-3, experiment="a sweep"),
        head("oracle", loss=-5, leaks=True),
    ]
    encoders = {"table:t.csv": 5, "clinical": 4, "failed": 5, "weak": 0.5, "mae": 2}
    comparison = build(encoders, heads, needs_mask=["clinical"], failed=[("failed", 2)])
    analysis = Analysis(rescored(comparison, "split == 'test' and encoder == 'weak'", lambda label: label))
    preferred = analysis.scores.preferred
    assert analysis.scores.winner[["encoder", "head"]].tolist() == ["mae", "linear"]
    assert analysis.scores.winner.name == analysis.favourites.index[0] != analysis.ranked.index[0]
    assert preferred["encoder"].unique().tolist() == ["mae", "weak", "clinical", "table:t.csv", "failed"]
    assert "oracle" not in set(preferred["head"])


def test_a_tie_goes_to_the_method_that_was_listed_first():
    tied = rescored(build({"z": 1, "a": 3}, [head("linear")]), "split == 'validation'", lambda label: label)
    assert Scores(tied).winner["encoder"] == "z"
    assert Scores(build(heads=[head("oracle", leaks=True)])).winner is None


@pytest.mark.parametrize("views", [1, 2, 4, 8])
@pytest.mark.parametrize("found", [30, 29, 15, 1])
def test_alike_views_give_jeffreys_interval_for_the_number_of_patients(found, views):
    patients = np.repeat(np.arange(30), views)
    own, (low, high) = rate(patients < found, patients), proportion_confint(found, 30, method="jeffreys")
    assert (own.value, own.low, own.high) == pytest.approx((found / 30, low, 1 if found == 30 else high))


@pytest.mark.parametrize("truth", [0.7, 0.9, 0.95])
@pytest.mark.parametrize("likeness", [0, 0.5, 0.9, 1])
def test_the_interval_of_a_rate_covers_the_truth_however_alike_the_views_are(truth, likeness):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        groups = np.repeat(np.arange(30), rng.integers(1, 8, 30))
        scores = likeness**0.5 * rng.normal(size=30)[groups] + (1 - likeness) ** 0.5 * rng.normal(size=len(groups))
        own = rate(scores < norm.ppf(truth), groups)
        covered.append(own.low <= truth <= own.high)
    assert np.mean(covered) > 0.925


def test_independent_views_add_evidence():
    hits = np.random.default_rng(0).random(400) < 0.7
    assert 300 < rate(hits, np.arange(400) // 4).cases <= 400


def test_every_table_gives_a_sensitivity_the_same_interval_by_patient():
    once = rescored(build(heads=[head("linear")], protocol="external", folds=1), "fold == 1", lambda label: label)
    scans = once.scans.assign(group=once.scans["scan"], patient="", source="one")
    views = [f"-{view}" for view in range(4)]
    analysis = Analysis(
        replace(
            once,
            scans=pd.concat([scans.assign(scan=scans["scan"] + view) for view in views], ignore_index=True),
            predictions=pd.concat([once.predictions.assign(scan=once.predictions["scan"] + view) for view in views]),
        )
    )
    breakdown, clinical = Breakdown(analysis, [0]), ClinicalAnalysis(analysis, 0)
    tables = [analysis.summary, breakdown.subgroups(), breakdown.calibration(), clinical.units, clinical.utility]
    expected = beta.ppf(0.025, scans["label"].sum() + 0.5, 0.5)
    assert [table["sensitivity_low"].iloc[0] for table in tables] == pytest.approx([expected] * 5)
