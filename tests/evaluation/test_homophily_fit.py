import numpy as np
import pytest
from statsmodels.regression.linear_model import OLS

from bus_core.evaluation.homophily_fit import fit, fold_points
from bus_core.evaluation.scores import Scores
from tests.evaluation.synthetic import build


def split_points(*arguments, **options):
    return fold_points(Scores(build(*arguments, **options)))["gcn", "split"]


def test_line_and_band_match_statsmodels():
    points = split_points({"a": 1, "b": 1.5, "c": 2})
    theirs = OLS(points["accuracy"].to_numpy(), np.c_[np.ones(9), points["homophily"]]).fit()
    line = fit(points, "accuracy")
    assert (line.intercept, line.slope, line.r_squared) == pytest.approx((*theirs.params, theirs.rsquared))
    assert line.slope_interval == pytest.approx(theirs.conf_int()[1])
    band = theirs.get_prediction([[1, 0.5], [1, 0.9]]).conf_int().T
    np.testing.assert_allclose(line.band([0.5, 0.9])[1:], band)


def test_the_probe_is_that_of_the_same_encoder_and_fold():
    scores = Scores(build({"a": 1, "b": 2}))
    sets = fold_points(scores)
    assert list(sets) == [("gcn", "split"), ("gcn", "single")]
    assert sets["gcn", "split"]["probe"].tolist() == scores.results.query("head == 'linear'")["accuracy"].tolist()


def test_too_few_points_give_no_line():
    assert fit(split_points({"a": 1}, folds=10), "accuracy") is None
    assert fit(split_points({"a": 1, "b": 2}, folds=2), "accuracy") is None
    assert fit(split_points({"a": 1, "b": 2}).assign(homophily=0.7), "accuracy") is None


def test_a_graph_with_hardly_an_edge_is_no_point():
    comparison = build({"a": 1, "b": 2})
    comparison.graphs.loc[comparison.graphs["encoder"] == "b", "edges"] = 2
    assert set(fold_points(Scores(comparison))["gcn", "split"]["encoder"]) == {"a"}
