from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import confusion_matrix, precision_score, roc_auc_score, roc_curve
from statsmodels.stats.proportion import proportion_confint

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.cases import pool
from bus_core.evaluation.clinical import birads
from bus_core.evaluation.clinical.analysis import ClinicalAnalysis
from bus_core.evaluation.clinical.comparators import sensitivity_at
from bus_core.evaluation.clinical.utility import net_benefit
from bus_core.evaluation.decision import threshold_for
from tests.evaluation.synthetic import build, head, rescored


def study(protocol="given", folds=1, scans=600, separation=1.5, **more):
    return build({"mae": separation}, [head("linear")], scans, folds, protocol, **more)


def clinical(comparison):
    return ClinicalAnalysis(Analysis(comparison), 0)


def scored(comparison, split="test"):
    return comparison.predictions.query("split == @split").merge(comparison.scans, on="scan")


def with_scans(comparison, **columns):
    return replace(comparison, scans=comparison.scans.assign(**columns))


def with_comparators(comparison, **scores):
    table = pd.DataFrame({"scan": comparison.scans["scan"], **scores})
    return replace(
        comparison, comparators=table.melt("scan", var_name="name", value_name="score").dropna().assign(kind="reader")
    )


def rated(comparison, separation=2.0, seed=1):
    suspicion = separation * comparison.scans["label"] + np.random.default_rng(seed).normal(size=len(comparison.scans))
    categories = pd.cut(suspicion, [-9, -0.5, 0.5, 1, 1.7, 2.5, 9], labels=["2", "3", "4a", "4b", "4c", "5"])
    return with_scans(comparison, birads=categories.astype(str))


def test_a_lesion_pools_its_logits_and_a_patient_has_the_worst_lesion():
    comparison = study("cv", 3)
    patient = pd.factorize(comparison.scans["patient"])[0]
    label = comparison.scans["label"].mask((patient % 7 == 0) & comparison.scans["patient"].duplicated(), 1)
    comparison = with_scans(comparison, label=label, lesion=comparison.scans["patient"] + label.astype(str))
    table, rows = clinical(comparison).units.set_index("unit"), scored(comparison)

    for unit in ("scan", "lesion", "patient"):
        odds = logit(rows["probability"]).groupby(rows["scan" if unit == "scan" else "lesion"]).transform("mean")
        cases = rows.assign(odds=odds).groupby(["fold", unit])
        cases = cases.agg(odds=("odds", "max"), label=("label", "max"), least=("label", "min"))
        aucs = [roc_auc_score(fold["label"], fold["odds"]) for _, fold in cases.groupby("fold")]
        row = table.loc[unit]
        assert row["auc_low"] < row["auc"] == pytest.approx(np.mean(aucs))
        assert row["auc"] < row["auc_high"]
        assert (row["positive"], row["mixed"]) == (cases["label"].sum(), (cases["label"] > cases["least"]).sum())
    assert table.loc["patient", "mixed"] > 0
    by_patient = scored(pool(comparison, "patient")).set_index(["fold", "patient"])["probability"]
    assert logit(by_patient[cases.index]).tolist() == pytest.approx(cases["odds"].tolist())


def test_scans_without_a_patient_are_not_one_patient():
    comparison = study()
    comparison = with_scans(comparison, patient=["p"] + [""] * 599)
    table = clinical(comparison).units
    assert table["unit"].tolist() == ["scan", "patient"]
    assert table["auc"].nunique() == 1


def test_every_ranked_entry_has_an_auc_by_patient():
    table = clinical(build({f"e{number}": 1.0 for number in range(6)}, scans=90)).units.query("unit == 'patient'")
    assert (table["auc"].count(), table["auc_low"].count()) == (30, 20)


def test_comparators_are_measured_on_the_scans_that_they_scored():
    comparison, rng = rated(study("cv", 3)), np.random.default_rng(0)
    label = comparison.scans["label"]
    comparison.scans.loc[:40, "birads"] = np.where(label[:41], "6", "0")
    reader = (label + rng.normal(0, 0.6, 600) > 0.5).astype(float).mask(rng.random(600) < 0.3)
    other = expit(label + rng.normal(size=600) - 0.5)
    table = clinical(with_comparators(comparison, reader=reader, other=other)).comparators.set_index("name")
    rows = scored(with_scans(comparison, reader=reader, other=other))
    rows["birads"] = rows["birads"].map({"2": 2, "3": 3, "4a": 4, "4b": 5, "4c": 6, "5": 7})

    for name, threshold in {"birads": 4, "reader": 1, "other": 0.5}.items():
        own, row = rows.dropna(subset=name), table.loc[name]
        tn, fp, fn, tp = confusion_matrix(own["label"], own[name] >= threshold).ravel()
        false, true, _ = roc_curve(own["label"], own["probability"], drop_intermediate=False)
        assert row["scans"] == len(own)
        for column, scores in {"auc": name, "model_auc": "probability"}.items():
            aucs = [roc_auc_score(fold["label"], fold[scores]) for _, fold in own.groupby("fold")]
            assert row[column] == pytest.approx(np.mean(aucs))
        assert (row["sensitivity"], row["specificity"]) == pytest.approx((tp / (tp + fn), tn / (tn + fp)))
        assert row["model_sensitivity"] == pytest.approx(true[false <= fp / (tn + fp) + 1e-9].max())
        assert row["difference"] == pytest.approx(row[f"model_{row['measure']}"] - row[row["measure"]])
    assert table["measure"].tolist() == ["auc", "sensitivity", "auc"]
    assert table.loc["birads", "scans"] == 600 - 41


def test_sensitivity_at_a_specificity_follows_the_weighted_roc_curve_through_ties():
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(0, 2, 200), rng.integers(1, 4, (200, 5)).astype(float)
    scores, allowed = rng.integers(0, 6, 200) + labels, rng.uniform(5, 150, 5)
    for drawn, limit, found in zip(weights.T, allowed, sensitivity_at(labels, scores, weights, allowed), strict=True):
        false, true, _ = roc_curve(labels, scores, sample_weight=drawn)
        assert found == pytest.approx(np.interp(limit / drawn[labels == 0].sum(), false, true))


def test_a_reader_on_the_models_own_curve_is_seldom_called_different():
    comparison, rng = study("external", scans=300), np.random.default_rng(0)
    label, significant = comparison.scans["label"].to_numpy(), []
    comparison = with_scans(comparison, group=comparison.scans["scan"])
    for _ in range(40):
        model = rescored(comparison, "split == 'test'", lambda y: expit(1.5 * y + rng.normal(size=len(y))))
        reader = (1.5 * label + rng.normal(size=300) > 0.6).astype(float)
        significant += (
            clinical(with_comparators(with_scans(model, birads=""), r=reader)).comparators["significant"].tolist()
        )
    assert len(significant) == 40
    assert sum(significant) <= 5


def test_an_informative_model_adds_to_birads_and_noise_does_not():
    useful = rated(study("cv", 3, 900))
    rng = np.random.default_rng(0)
    noise = rescored(useful, "fold > 0", lambda label: rng.random(len(label)))
    [gain], [none] = (clinical(one).added_value.to_dict("records") for one in (useful, noise))
    assert gain["fitted"]
    assert gain["significant"]
    assert gain["difference"] > 0.02
    assert none["fitted"]
    assert none["difference_low"] < 0.001
    assert none["difference"] < 0.01


def test_the_combination_reads_no_test_label():
    comparison = rated(study(scans=900))
    tested = comparison.scans["scan"].isin(scored(comparison)["scan"])
    flipped = with_scans(comparison, label=comparison.scans["label"] ^ tested)
    before, after = (clinical(one).added_value.iloc[0] for one in (comparison, flipped))
    assert before["fitted"]
    assert before["first_score"] == pytest.approx(1 - after["first_score"])


def test_an_evaluation_adds_the_log_odds():
    comparison = rated(study("external", scans=200))
    rows, [row] = scored(comparison), clinical(comparison).added_value.to_dict("records")
    risk = rows["birads"].map({"2": 0.001, "3": 0.01, "4a": 0.06, "4b": 0.3, "4c": 0.725, "5": 0.975})
    assert not row["fitted"]
    assert row["first_score"] == pytest.approx(roc_auc_score(rows["label"], logit(risk) + logit(rows["probability"])))
    assert row["second_score"] == pytest.approx(roc_auc_score(rows["label"], risk))


def test_clinical_use_is_at_the_threshold_of_the_validation_scans():
    comparison = rated(study(sensitivity=0.95))
    comparison = replace(comparison, facts=comparison.facts.model_copy(update={"prevalence": 0.03}))
    known, rows = scored(comparison, "validation"), scored(comparison)
    threshold = threshold_for(known["label"], known["probability"], known["group"], 0.95)
    table = clinical(comparison).utility.set_index("population")

    for population, own in {"all": rows, "biopsied": rows[rows["birads"] >= "4"]}.items():
        row, called = table.loc[population], own["probability"] >= threshold
        tn, _, fn, _ = confusion_matrix(own["label"], called).ravel()
        assert (row["scans"], row["biopsies_avoided"], row["cancers_missed"]) == (len(own), tn, fn)
        assert row["ppv"] == pytest.approx(precision_score(own["label"], called))
        assert row["npv"] == pytest.approx(precision_score(own["label"], called, pos_label=0))

    weights = np.where(rows["label"], 0.03 / rows["label"].mean(), 0.97 / (1 - rows["label"].mean()))
    ppv = precision_score(rows["label"], rows["probability"] >= threshold, sample_weight=weights)
    assert table.loc["stated", "ppv"] == pytest.approx(ppv)
    assert table.loc["stated", "cancers_missed"] == pytest.approx(30 * (1 - table.loc["all", "sensitivity"]))


@pytest.mark.parametrize("threshold", [0.4, 0.004])
def test_predictive_values_have_jeffreys_intervals_even_without_errors(threshold):
    comparison = study("external", scans=400, separation=2.5, threshold=threshold)
    comparison = with_scans(comparison, group=comparison.scans["scan"])
    rows, row = scored(comparison), clinical(comparison).utility.iloc[0]
    tn, fp, fn, tp = confusion_matrix(rows["label"], rows["probability"] >= threshold).ravel()
    assert (fn == 0) == (threshold < 0.1)
    for name, (right, wrong) in {"ppv": (tp, fp), "npv": (tn, fn), "sensitivity": (tp, fn)}.items():
        expected = proportion_confint(right, right + wrong, method="jeffreys")
        assert (row[f"{name}_low"], row[f"{name}_high"]) == pytest.approx(expected, abs=0.006)


def test_the_interval_at_a_stated_prevalence_follows_from_those_of_the_two_rates():
    comparison = study("external", scans=400)
    comparison = with_scans(comparison, group=comparison.scans["scan"])
    comparison = replace(comparison, facts=comparison.facts.model_copy(update={"prevalence": 0.05}))
    rows, row, rng = scored(comparison), clinical(comparison).utility.iloc[-1], np.random.default_rng(0)
    tn, fp, fn, tp = confusion_matrix(rows["label"], rows["probability"] >= 0.5).ravel() + 0.5
    true, false = 0.05 * rng.beta(tp, fn, 10**5), 0.95 * rng.beta(fp, tn, 10**5)
    assert (row["ppv_low"], row["ppv_high"]) == pytest.approx(np.quantile(true / (true + false), [0.025, 0.975]), 0.01)
    assert row["cancers_missed_low"] < row["cancers_missed"] < row["cancers_missed_high"]


def test_copies_within_a_group_do_not_narrow_an_interval():
    once = study("external", scans=300)
    twice = replace(
        once,
        scans=pd.concat([once.scans, once.scans.assign(scan=once.scans["scan"] + "b")], ignore_index=True),
        predictions=pd.concat([once.predictions, once.predictions.assign(scan=once.predictions["scan"] + "b")]),
    )
    one, other = (clinical(own).utility.loc[0, ["ppv_low", "ppv_high"]].tolist() for own in (once, twice))
    assert one == pytest.approx(other, abs=0.005)


def test_net_benefit_by_hand():
    labels, risks = np.array([1, 1, 1, 0, 0, 0, 0, 0]), [0.9, 0.3, 0.1, 0.6, 0.25, 0.2, 0.1, 0.05]
    assert net_benefit(labels, risks, np.array([0.2, 0.5])) == pytest.approx([(2 - 3 / 4) / 8, (1 - 1) / 8])


def test_the_decision_curve_undoes_a_shift_that_the_validation_scans_show():
    comparison = rated(study())
    shifted = comparison.predictions.assign(probability=expit(logit(comparison.predictions["probability"]) - 4))
    curves, again = (clinical(one).decision_curve for one in (comparison, replace(comparison, predictions=shifted)))
    share = scored(comparison)["label"].mean()
    assert again["model"].to_numpy() == pytest.approx(curves["model"], abs=0.006)
    assert curves["all"].to_numpy() == pytest.approx(share - (1 - share) * curves.eval("threshold / (1 - threshold)"))
    assert birads.NAME in curves


def test_a_reader_of_a_handful_of_scans_is_not_tested():
    comparison = study()
    few = scored(comparison).groupby("label").head(2)
    comparison = replace(
        comparison, comparators=pd.DataFrame({"name": "reader", "scan": few["scan"], "score": 0.0, "kind": ""})
    )
    assert "reader" not in list(clinical(comparison).comparators.get("name", []))
