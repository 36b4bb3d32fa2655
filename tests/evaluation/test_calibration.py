import numpy as np
import pytest
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss

from bus_core.errors import BusError
from bus_core.evaluation.calibration import brier, calibrate, choose_threshold, fit_platt, reliability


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


def test_youden_parts_the_classes_midway():
    assert choose_threshold([0, 1, 0, 0, 1, 1], [0.1, 0.15, 0.2, 0.3, 0.5, 0.9]) == pytest.approx(0.4)
    assert choose_threshold([1, 1], [0.1, 0.2]) == 0.5


@pytest.mark.parametrize(("sensitivity", "threshold"), [(1, 0.1), (0.9, 0.2), (0.81, 0.2), (0.8, 0.3)])
def test_the_highest_threshold_that_reaches_a_sensitivity(sensitivity, threshold):
    probabilities = [*np.arange(1, 11) / 10, 0.05, 0.25]
    assert choose_threshold([1] * 10 + [0, 0], probabilities, sensitivity) == threshold


@pytest.mark.parametrize(("labels", "sensitivity", "cure"), [([0, 1], 90, "0.9"), ([0, 0], 0.9, "more scans")])
def test_an_impossible_sensitivity_is_refused(labels, sensitivity, cure):
    with pytest.raises(BusError, match=cure):
        choose_threshold(labels, [0.2, 0.8], sensitivity)


def test_reliability_and_brier_match_scikit_learn(overconfident):
    bins = reliability(*overconfident)
    np.testing.assert_allclose((bins.observed, bins.predicted), calibration_curve(*overconfident, n_bins=10))
    assert brier(*overconfident) == pytest.approx(brier_score_loss(*overconfident))


def test_calibration_error_weighs_bins_by_their_scans():
    assert reliability([0, 0, 0, 0], [0.25, 0.25, 0.25, 1.0]).error == (3 * 0.25 + 1) / 4
