import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from bus_core.evaluation.calibration import (
    calibrate,
    calibration_line,
    fit_platt,
    fit_temperature,
    pool_views,
    reliability,
    temper,
)


@pytest.fixture
def overconfident():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 4, 20_000)
    return (rng.random(len(logits)) < expit(0.4 * logits - 1)).astype(int), expit(logits)


def test_platt_recovers_the_distortion(overconfident):
    labels, probabilities = overconfident
    line = fit_platt(labels, probabilities)
    assert line == pytest.approx((0.4, -1), abs=0.04)
    assert reliability(labels, calibrate(probabilities, *line)).error < 0.015 < reliability(*overconfident).error


@pytest.mark.parametrize(
    ("labels", "probabilities"),
    [
        ([0, 0, 1, 1], [0.0, 0.0, 1.0, 1.0]),
        ([0, 1], [0.4999, 0.5001]),
        ([1, 1, 0, 0], [0.1, 0.2, 0.8, 0.9]),
        ([0, 1, 0, 1], [0.3] * 4),
        ([1, 1], [0.2, 0.9]),
        ([], []),
    ],
    ids=["saturated", "barely separable", "reversed", "constant", "one class", "empty"],
)
def test_platt_keeps_the_order_on_poor_validation_sets(labels, probabilities):
    calibrated = calibrate([0, 0.2, 0.8, 1], *fit_platt(labels, probabilities))
    assert (np.diff(calibrated) > 0).all()


def test_views_are_pooled_by_their_mean_logit_and_a_single_view_stays_exact():
    pooled = pool_views([expit([1, 0.3, 4]), [0.5, 0, 0.5]], [0, 1, 0], weights=[2, 1, 1])
    assert pooled[:, 0] == pytest.approx([expit(2), 0.5])
    assert pooled[:, 1].tolist() == [expit(0.3), 0]


def test_reliability_by_hand():
    labels, probabilities = [0, 1, 1, 0], [0.25, 0.25, 0.95, 0.0]
    np.testing.assert_allclose(reliability(labels, probabilities), [[0, 0.25, 0.95], [0, 0.5, 1], [1, 2, 1]])


def test_calibration_error_weighs_bins_by_their_scans():
    assert reliability([0, 0, 0, 0], [0.25, 0.25, 0.25, 1.0]).error == (3 * 0.25 + 1) / 4


def test_one_temperature_undoes_overconfidence_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 4, (6000, 4))
    labels = np.argmax(0.4 * logits + rng.gumbel(size=logits.shape), axis=1)
    probabilities, slopes = softmax(logits, axis=1), np.linspace(0.3, 0.5, 41)
    slope = fit_temperature(labels, probabilities)
    best = slopes[np.argmin([log_loss(labels, softmax(one * logits, axis=1)) for one in slopes])]
    assert slope == pytest.approx(best, abs=0.01)
    assert reliability(labels, temper(probabilities, slope)).error < 0.03 < reliability(labels, probabilities).error


def test_the_temperature_stays_moderate_when_every_scan_is_right():
    probabilities = 0.2 + 0.4 * np.eye(3)[[0, 1, 2, 0]]
    assert 0.6 < temper(probabilities, fit_temperature([0, 1, 2, 0], probabilities))[0, 0] < 0.9


def test_the_calibration_line_matches_statsmodels_and_scikit_learn(overconfident):
    labels, probabilities = (np.repeat(part[:200], 3) for part in overconfident)
    groups, x = np.arange(600) // 3, logit(probabilities)
    robust = {"cov_type": "cluster", "cov_kwds": {"groups": groups, "use_correction": False}}
    slope = GLM(labels, np.c_[x, np.ones(600)], Binomial()).fit(**robust)
    intercept = GLM(labels, np.ones((600, 1)), Binomial(), offset=x).fit(**robust)
    expected = [value for fit in (slope, intercept) for value in (fit.params[0], *fit.conf_int()[0])]
    line = calibration_line(labels, probabilities, groups)
    assert list(line.values()) == pytest.approx(expected, abs=1e-4)
    assert line["slope"] == pytest.approx(LogisticRegression(C=1e9).fit(x[:, None], labels).coef_.item(), abs=1e-3)


def test_classes_that_do_not_overlap_have_no_calibration_slope():
    line = calibration_line(np.array([0, 0, 1, 1]), np.array([0.1, 0.2, 0.8, 0.9]), np.arange(4))
    assert np.isnan(line["slope"])
    assert line["intercept"] == pytest.approx(0, abs=1e-4)
