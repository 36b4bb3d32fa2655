import numpy as np
import pytest
from scipy.special import expit

from bus_core.evaluation.calibration import calibrate, fit_platt, pool_views, reliability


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
