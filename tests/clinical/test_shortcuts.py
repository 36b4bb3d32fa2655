from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from bus_core.data.images.frame import Frame
from bus_core.data.quality.appearance import measure
from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.clinical.analysis import ClinicalAnalysis
from bus_core.evaluation.clinical.shortcuts import ASPECT, MARKS, SIZE, Shortcuts, grouped_folds
from tests.clinical import planted
from tests.evaluation.synthetic import build, head


def table_of(labels, groups=None, **columns):
    groups = np.arange(len(labels)) if groups is None else groups
    return pd.DataFrame({"label": labels, "group": groups, "device": "", "source": "one"} | columns)


def appearance(count, **columns):
    plain = {"width": 500, "height": 400, "colour": 0, "marks": 0, "lower marks": 0, "central marks": 0}
    return pd.DataFrame(plain | columns, index=range(count), dtype=float)


def significant(scans, measures):
    table = Shortcuts(scans, measures, grouped_folds(scans)).table()
    return set(table["name"][table["significant"]])


@pytest.mark.parametrize(
    ("plant", "expected"),
    [
        (lambda scan, _: scan, set()),
        (lambda scan, rng: planted.as_jpeg(planted.with_text(scan, rng, grey=190)), {MARKS}),
        (planted.with_calipers, {MARKS}),
        (lambda scan, _: scan.crop((0, 0, 180, 150)), {SIZE}),
        (lambda scan, _: scan.crop((0, 0, 160, 160)), {SIZE, ASPECT}),
    ],
    ids=["clean", "text", "calipers", "size", "aspect"],
)
def test_what_is_planted_on_the_positive_scans_is_reported(plant, expected):
    rng, labels = np.random.default_rng(0), np.arange(80) % 3 // 2
    pictures = [plant(scan, rng) if label else scan for scan, label in zip(planted.scans(80), labels, strict=True)]
    assert significant(table_of(labels), pd.DataFrame(measure(Frame(picture)) for picture in pictures)) == expected


def test_one_size_in_the_middle_of_the_others_is_found():
    labels = np.arange(150) % 2
    width = np.where(labels, 500, np.random.default_rng(0).integers(400, 600, 150))
    assert SIZE in significant(table_of(labels), appearance(150, width=width))


def test_false_alarms_are_rare_although_a_patients_scans_are_alike():
    rng, alarms = np.random.default_rng(0), 0
    groups = np.repeat(np.arange(50), 4)
    for _ in range(40):
        scans = table_of((rng.random(50) < 0.4)[groups], groups, device=rng.integers(0, 4, 50)[groups])
        sizes = {name: rng.integers(400, 600, 50)[groups] for name in ("width", "height")}
        alarms += bool(significant(scans, appearance(200, **sizes)))
    assert alarms <= 2


def test_a_shortcut_is_fitted_without_the_test_labels():
    rng = np.random.default_rng(0)
    labels, folds = rng.integers(0, 2, 200), [(np.arange(120), np.arange(120, 200))]
    measures = appearance(200, width=500 + 20 * labels + rng.normal(0, 20, 200))
    one, other = (Shortcuts(table_of(own), measures, folds) for own in (labels, labels ^ (np.arange(200) >= 120)))
    [scores], [again] = ([fold["score"] for fold in own.held_out[SIZE]] for own in (one, other))
    assert scores.tolist() == again.tolist()
    assert one.table().set_index("name").loc[SIZE, "auc"] == pytest.approx(roc_auc_score(labels[120:], scores))


def test_the_auc_within_levels_counts_only_pairs_of_one_level():
    rng = np.random.default_rng(0)
    device = rng.integers(0, 2, 400)
    labels, scores = (rng.random(400) < 0.2 + 0.6 * device).astype(int), device + rng.normal(0, 0.3, 400)
    test = np.arange(200, 400)
    shortcuts = Shortcuts(table_of(labels, device=device), pd.DataFrame(), [(np.arange(200), test)])
    pairs = [(a, b) for a in test for b in test if labels[a] > labels[b] and device[a] == device[b]]
    within = shortcuts.auc_within("device", scores[None])
    assert within["auc"] == pytest.approx(np.mean([scores[a] > scores[b] for a, b in pairs]))
    assert within["auc_low"] < 0.5 < within["auc_high"] < roc_auc_score(labels[test], scores[test])


@pytest.mark.parametrize(("protocol", "folds"), [("cv", 3), ("given", 1), ("holdout", 3), ("external", 1)])
def test_a_model_that_only_reads_the_width_is_near_chance_among_scans_of_like_width(protocol, folds):
    comparison = build({"mae": 1}, [head("linear")], 900, folds, protocol)
    scans, rng = comparison.scans, np.random.default_rng(0)
    width = pd.Series(500 + 40 * scans["label"].to_numpy() + rng.normal(0, 30, 900), scans["scan"])
    odds = (comparison.predictions["scan"].map(width) - 520) / 30 + rng.normal(0, 0.5, len(comparison.predictions))
    comparison = replace(
        comparison,
        predictions=comparison.predictions.assign(probability=expit(odds)),
        appearance=appearance(900, width=width.to_numpy()).assign(scan=scans["scan"]).melt("scan", var_name="name"),
    )
    row = ClinicalAnalysis(Analysis(comparison), 0).shortcuts.set_index("name").loc[SIZE]
    assert row["significant"]
    assert row["auc"] > 0.75
    assert 0.4 < row["model_auc"] < 0.65
