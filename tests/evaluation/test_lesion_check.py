from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from scipy.stats import norm
from sklearn.metrics import recall_score, roc_auc_score

from bus_core.evaluation.cases import pool_clips
from bus_core.evaluation.lesion_check import cut_for, measure, of_study
from bus_core.results.rows import COLUMNS
from tests.evaluation.synthetic import as_clips, build, head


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


def cancers(logits):
    return pd.DataFrame({"score": expit(logits), "group": range(len(logits)), "source": "one", "positive": True})


@pytest.mark.parametrize("cases", [49, 200])
def test_the_cut_loses_at_most_one_in_fifty_cancers_at_hospitals_whose_scores_are_shifted(cases):
    rng = np.random.default_rng(0)
    cuts = logit([cut_for(cancers(rng.normal(5, 3, cases))) for _ in range(300)])
    assert 0.008 < norm.cdf(cuts + rng.normal(size=300), 5, 3).mean() < 0.02


def test_one_odd_cancer_among_hundreds_does_not_set_the_cut():
    usual = np.random.default_rng(0).normal(4, 2, 300)
    assert logit(cut_for(cancers([*usual, -20]))) == pytest.approx(logit(cut_for(cancers(usual))), abs=0.4)


def test_a_likely_lesion_is_never_cleared_and_a_score_of_zero_clears_none():
    assert cut_for(cancers([9, 12, np.inf])) == 0.5
    assert 0 < cut_for(cancers([-np.inf, 9])) < 1e-9


def test_without_a_cancer_the_cut_keeps_the_lesions():
    table = scans(np.random.default_rng(0), 30).assign(positive=False)
    assert cut_for(table) == cut_for(table.assign(positive=~table["normal"])) < table.query("not normal")["score"].min()


def test_a_study_cuts_on_validation_cancers_and_counts_a_clip_once():
    comparison = as_clips(build(heads=[head("linear")]))
    lesions = comparison.predictions.merge(comparison.scans).assign(normal=False)
    lesions["score"] = np.where(
        lesions["split"] == "validation", 0.1 + 0.8 * lesions["label"], 0.7 - 0.3 * lesions["label"]
    )
    normal = {"scan": list("abcd"), "clip": ["", "", "x", "x"], "group": list("abxx"), "score": [0.1, 0.9, 0.8, 0.1]}
    normal = pd.DataFrame(normal).assign(encoder="mae", fold=1, split="test", source="north", normal=True)
    rows = pd.concat([lesions, normal], ignore_index=True).assign(left_out_score=np.nan)[COLUMNS["lesion_scores"]]
    comparison, clips = replace(comparison, lesion_scores=rows), comparison.scans.groupby("clip")["label"].max()
    for one in (comparison, pool_clips(comparison)):
        found = of_study(one, "mae")
        assert (found["normal"], found["lesions"], found["positive"]) == (3, len(clips), clips.sum())
        assert (found["cleared"], found["lost"], found["lesions_lost"]) == pytest.approx((1 / 3, 1, clips.mean()))
    assert of_study(comparison, "hog") == {}
