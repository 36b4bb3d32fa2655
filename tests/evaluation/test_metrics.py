import numpy as np
import pytest
from sklearn import metrics as sk

from bus_core.evaluation.metrics import auc, confusion, score


@pytest.fixture
def tied():
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 2, 200)
    return labels, np.round(0.3 * labels + 0.7 * rng.random(200), 1)


def test_a_tie_counts_half():
    assert auc([0, 0, 1, 1], [0.1, 0.4, 0.4, 0.8]) == 3.5 / 4


@pytest.mark.parametrize("threshold", [0.3, 0.5])
def test_every_rate_matches_scikit_learn(tied, threshold):
    labels, probabilities = tied
    called = probabilities >= threshold
    truth = {
        "accuracy": sk.accuracy_score(labels, called),
        "sensitivity": sk.recall_score(labels, called),
        "specificity": sk.recall_score(labels, called, pos_label=0),
        "f1": sk.f1_score(labels, called),
    }
    assert score(*tied, threshold) == pytest.approx(truth | {"auc": sk.roc_auc_score(*tied)})
    truth |= {
        "precision": sk.precision_score(labels, called),
        "npv": sk.precision_score(labels, called, pos_label=0),
        "mcc": sk.matthews_corrcoef(labels, called),
    }
    truth |= {"fpr": 1 - truth["specificity"], "fdr": 1 - truth["precision"], "fnr": 1 - truth["sensitivity"]}
    assert confusion(*tied, threshold).all_rates() == pytest.approx(truth)


def test_several_classes_give_the_macro_mean_of_each_against_the_rest():
    rng = np.random.default_rng(0)
    labels, probabilities = rng.integers(0, 3, 90), rng.dirichlet(np.ones(3), 90)
    assert auc(labels, probabilities) == pytest.approx(sk.roc_auc_score(labels, probabilities, multi_class="ovr"))


def test_equal_aucs_tie_exactly():
    rng, labels = np.random.default_rng(0), np.arange(10) < 3
    found = {auc(labels, rng.permutation(10)) for _ in range(500)}
    assert found <= {pairs / 21 for pairs in range(22)}


@pytest.mark.filterwarnings("error")
def test_what_the_scans_cannot_define_is_nan():
    scores = score([0, 0], [0.2, 0.7])
    assert np.isnan([scores["auc"], scores["sensitivity"], auc([0, 1], [0.2, np.nan])]).all()
    assert scores["specificity"] == 0.5
