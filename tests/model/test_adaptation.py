import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from bus_core import BusError, evaluate, load_model, promote
from bus_core.data.demo import write_cohort
from bus_core.model.adaptation import adapt
from bus_core.model.adaptation.local_fit import INTERCEPT_VARIANCE, cross_validate, fit_local, ridge_step
from bus_core.tracking.registry import Registry
from ml_project import commands
from tests.model.conftest import new_name


def hospital(seed, count=50, unused_signal=0.0, width=40):
    """Scores that are shifted downward, and embeddings that may hold more of the label than the scores do."""
    random = np.random.default_rng(seed)
    labels = (np.arange(count) % 5 < 2).astype(int)
    x = random.normal(size=(count, width))
    x[:, 0] += unused_signal * labels
    x[:, 0] -= 0.4 * unused_signal
    probability = expit(random.normal(1.4 * labels) - 3)
    scores = pd.DataFrame({"probability": probability, "label": labels, "group": range(count)})
    return scores, x / np.linalg.norm(x, axis=1, keepdims=True)


def outcomes(unused_signal, draws=40):
    new, points = hospital(1000, 3000, unused_signal)
    for seed in range(draws):
        fit = fit_local(*hospital(seed, unused_signal=unused_signal), 0.9)
        adapted = fit.apply(new["probability"], points)
        gain = roc_auc_score(new["label"], adapted) - roc_auc_score(new["label"], new["probability"])
        yield (adapted[new["label"] == 1] >= fit.threshold.value).mean(), gain, fit.weight.any()


def test_where_embeddings_add_nothing_the_threshold_alone_reaches_the_target():
    sensitivity, gain, probed = np.mean(list(outcomes(0)), axis=0)
    assert sensitivity == pytest.approx(0.905, abs=0.025)
    assert gain > -0.005
    assert probed < 0.25


def test_where_embeddings_add_much_the_probe_is_used_and_the_target_holds():
    sensitivity, gain, probed = np.mean(list(outcomes(3)), axis=0)
    assert sensitivity > 0.88
    assert gain > 0.05
    assert probed > 0.9


def test_the_closed_form_equals_fitting_without_each_group():
    scores, points = hospital(0, 12)
    labels, groups, offset = scores["label"].to_numpy(), np.arange(12) // 3, np.linspace(-1, 1, 12)
    kernel = 3 * points @ points.T
    held_out = ridge_step(kernel, offset, labels, groups)[1]
    dual = ridge_step(kernel[3:, 3:], offset[3:], labels[3:], groups[3:] - 1)[0]
    np.testing.assert_allclose(held_out[:3], offset[:3] + (kernel[:3, 3:] + INTERCEPT_VARIANCE) @ dual)


def test_views_of_one_patient_do_not_pass_for_a_gain():
    aucs = []
    for seed in range(20):
        scores, points = hospital(seed, 30, width=200)
        rows = np.repeat(np.arange(30), 4)
        scores, points = scores.iloc[rows].reset_index(drop=True), points[rows]
        after = cross_validate(scores, points, fit_local(scores, points, 0.9))
        aucs.append(
            roc_auc_score(after["label"], after["rank"]) - roc_auc_score(scores["label"], scores["probability"])
        )
    assert np.median(aucs) == 0
    assert np.mean(aucs) < 0.03


def test_adapt_registers_a_model_that_knows_its_parent_and_its_patients(models, tracker, tmp_path, capsys):
    local, name = write_cohort(tmp_path / "local", count=72, seed=5), new_name()
    table = pd.read_csv(local).assign(source="our hospital", split=["train"] * 60 + ["test"] * 12)
    table.to_csv(local, index=False)
    commands.adapt(models.masks, data=[str(local)], name=name)
    printed = capsys.readouterr().out
    uri = printed.splitlines()[-1]
    assert uri == f"models:/{name}/1"
    assert all(words in printed for words in ("before", "after", "60 local scans", "It is the champion"))

    parent, model = load_model(models.masks), load_model(uri)
    assert tracker.client.get_model_version(name, "1").tags["bus.parent"] == f"models:/{parent.name}/1"
    scored = model.predict_files(local).query("label == 'malignant'")
    assert (scored["decision"] == "malignant").mean() >= 0.85
    assert not scored["unfamiliar"].any()
    assert adapt(models.masks, local, name=name).uri == uri

    table.drop(columns="split").to_csv(local, index=False)
    assert len(evaluate(uri, local).predictions) == 12
    again = adapt(uri, local, name=name)
    assert "72 local scans" in again.summary
    inherited = [str(each) for each in load_model(again.uri).measured.cautions if "masks of the test" in str(each)]
    assert [caution.count("From the study") for caution in inherited] == [1]
    assert "has a champion" in again.objection
    with pytest.raises(BusError, match="needs at least 49"):
        adapt(models.masks, local, name=name, sensitivity=0.98)
    with pytest.raises(BusError, match="trained on all"):
        adapt(models.masks, models.sheet, name=name)


def test_a_model_learns_a_hospital_whose_labels_follow_another_rule(models, tmp_path):
    local = write_cohort(tmp_path / "local", count=100, seed=6)
    table, parent = pd.read_csv(local), load_model(models.masks)
    predictions = [parent.predict(local.parent / row.file, local.parent / row.mask) for row in table.itertuples()]
    features = pd.DataFrame([prediction.embeddings[0][0].tolist() for prediction in predictions])
    unused = features.corrwith(pd.Series([p.probability for p in predictions])).abs().idxmin()
    table["label"] = np.where(features[unused] > features[unused].median(), "malignant", "benign")
    table[:68].to_csv(local, index=False)
    table[68:].to_csv(rest := local.with_name("rest.csv"), index=False)
    adapted = adapt(models.masks, local, name=new_name())
    assert "probe improved" in adapted.summary
    tables = [load_model(uri).predict_files(rest) for uri in (models.masks, adapted.uri)]
    before, after = (roc_auc_score(each["label"] == "malignant", each["probability"]) for each in tables)
    assert before < 0.7 < 0.8 < after


def test_swapped_labels_stop_adapt_and_are_named_by_evaluate(models, tracker, tmp_path):
    local, name = write_cohort(tmp_path / "local", count=40, seed=6), new_name()
    table = pd.read_csv(local)
    table.assign(label=(table["label"] == "benign").astype(int)).to_csv(local, index=False)
    with pytest.raises(BusError, match=r"far below chance.*--label 0=malignant --label 1=benign"):
        adapt(models.masks, local, name=name, force=True)
    assert not Registry(tracker, name).versions()
    assert "far below chance" in evaluate(models.masks, local).page.read_text()
    assert not adapt(models.masks, local, name=name, labels={"0": "malignant", "1": "benign"}).objection


def test_adapt_keeps_the_parents_target_and_says_what_a_threshold_costs(models, tmp_path):
    parent = promote(name=(name := new_name()), run=models.run, encoder="clinical", sensitivity=0.7, force=True)
    local = write_cohort(tmp_path / "local", count=60, seed=5)
    adapted = adapt(parent.uri, local, name=new_name())
    assert "aims at a sensitivity of 70%" in adapted.summary
    assert "one patient each" not in adapted.summary

    table = pd.read_csv(local).drop(columns="patient")
    table.loc[table.index[table["label"] == "benign"][:6], "label"] = "malignant"  # Cancers that look benign.
    table.to_csv(local, index=False)
    costly = adapt(parent.uri, local, name=new_name(), sensitivity=0.95).summary
    assert f"Keeping the old threshold is a choice: go on using models:/{name}/1." in costly
    assert "one patient each" in costly


def test_adapt_never_learns_from_a_patient_of_a_locked_test_set(models, tmp_path):
    local = write_cohort(tmp_path / "local", count=48, seed=5)
    table = pd.read_csv(local).assign(source=["Oslo"] * 40 + ["Bergen"] * 8, patient=[*range(40), *range(8)])
    table["split"] = ["train"] * 40 + ["test"] * 8
    table.to_csv(local, index=False)
    with pytest.raises(BusError, match="--patient-ids shared"):
        adapt(models.masks, local, name=new_name())
    for answer, scans in (("shared", 32), ("per-source", 40)):
        assert f"{scans} local scans" in adapt(models.masks, local, name=new_name(), patient_ids=answer).summary
    table.assign(split=table["split"].replace("test", "tset")).to_csv(local, index=False)
    with pytest.raises(BusError, match="tset"):
        adapt(models.masks, local, name=new_name(), patient_ids="shared")
