import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from bus_core.evaluation.lesion_check import cut_for, measure


def scans(rng, count):
    kind = rng.integers(0, 3, count)
    columns = {"normal": kind == 0, "positive": kind == 2, "group": range(count), "source": "one"}
    return pd.DataFrame({"score": 1 / (1 + np.exp(-kind - rng.normal(size=count))), **columns})


def test_the_figures_match_scikit_learn():
    table = scans(np.random.default_rng(0), 300)
    found, below = measure(table, 0.6), table["score"] < 0.6
    assert found["auc_low"] < found["auc"] == pytest.approx(roc_auc_score(~table["normal"], table["score"]))
    for name, own in {"cleared": table["normal"], "lost": table["positive"], "lesions_lost": ~table["normal"]}.items():
        assert found[f"{name}_low"] < found[name] == pytest.approx(recall_score(own, below))


def test_the_cut_loses_one_in_fifty_new_cancers():
    rng = np.random.default_rng(0)
    cancers = scans(rng, 30_000).query("positive")["score"]
    assert 0.012 < np.mean([(cancers < cut_for(scans(rng, 600))).mean() for _ in range(100)]) < 0.021


def test_without_a_cancer_the_cut_keeps_the_lesions():
    table = scans(np.random.default_rng(0), 30).assign(positive=False)
    assert cut_for(table) == pytest.approx(table.query("not normal")["score"].min())
