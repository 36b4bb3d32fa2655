import numpy as np
import pytest

from bus_core.model.familiarity import familiar_distance


def test_the_limit_admits_99_percent_of_widely_spread_validation_scans():
    assert familiar_distance(np.arange(101.0)) == pytest.approx(99)


def test_the_limit_leaves_room_when_validation_scans_are_all_equally_far():
    assert familiar_distance(np.linspace(0.99, 1.01, 101)) == pytest.approx(1.6)
