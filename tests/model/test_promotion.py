"""From a study to a registered model."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bus_core import BusError, load_cohort, load_model, promote
from bus_core.cache.files import cache_dir
from bus_core.data.demo import write_cohort
from bus_core.evaluation.calibration import calibrate
from bus_core.evaluation.scores import Scores
from bus_core.model.candidate import choose
from bus_core.model.promotion import weak_evidence
from bus_core.model.threshold import choose_threshold
from bus_core.tracking.registry import Registry
from tests.model.conftest import new_name, study
from tests.support import write_checkpoint


@pytest.mark.parametrize(
    ("encoder", "head"),
    [
        ("{vit}", "gcn"),
        ("{resnet}", "mlp"),
        ("{vit}@frozen+{namesake}@frozen", "knn"),
        ("{vit}@lesion+{vit}@frozen@crop+{vit}@shape+clinical", "gated-gnn"),
        ("hog", "ffn-gnn"),
    ],
)
def test_each_fold_repeats_the_scores_that_its_study_recorded(tracker, sheet, tiny_vit, tmp_path, encoder, head):
    resnet = write_checkpoint("test_resnet", tmp_path / "resnet.safetensors")
    namesake = write_checkpoint("test_vit", tmp_path / "vit.safetensors", seed=1)
    settings = {} if head in ("gated-gnn", "knn") else {"epochs": 5}
    encoder = encoder.format(vit=tiny_vit, namesake=f"timm:test_vit={namesake}", resnet=f"timm:test_resnet={resnet}")
    report = study(sheet, encoders=[encoder], heads=[{"kind": head, "settings": settings}])
    uri = promote(name=new_name()).uri
    scans = {scan.id: scan for scan in load_cohort([sheet]).scans}
    shutil.rmtree(cache_dir())
    resnet.unlink()

    predictor = load_model(uri)
    assert predictor.uses_neighbours == (head != "mlp")
    recorded = report.comparison.predictions.query("split == 'test' and context == 'single'")
    for row in recorded[::4].itertuples():
        prediction = predictor.predict(scans[row.scan].pixels(), scans[row.scan].mask())
        assert prediction.by_fold[row.fold] == pytest.approx(row.probability, abs=1e-3)


def test_gates_aliases_and_rollback(models, tracker):
    name = new_name()
    registry = Registry(tracker, name)
    worse, better = sorted(
        ("knn", "linear"), key=lambda head: choose(models.comparison, "clinical", head).validation_auc
    )

    def promoted(head, **options):
        return promote(name=name, run=models.run, **{"encoder": "clinical", "head": head, "minimum_auc": 0.5} | options)

    assert "below the minimum" in promoted(worse, minimum_auc=1).objection
    assert registry.champion() == ""
    again = promoted(worse)
    assert (again.version, again.objection, list(registry.versions())) == ("1", "", ["1"])
    assert "already version 1" in again.summary
    assert "challenger" not in tracker.client.get_registered_model(name).aliases
    assert promoted(better).uri == f"models:/{name}@champion"

    assert registry.roll_back() == "1"
    assert "rolled back" in promoted(better).objection
    assert "rolled back" in promoted(better, sensitivity=0.8).objection
    assert registry.champion() == "1"
    with pytest.raises(BusError, match="no earlier champion"):
        registry.roll_back()

    assert promoted(better, force=True).version == registry.champion() == "2"

    tracker.client.set_registered_model_alias(name, "champion", "1")
    assert "champion before" in promoted(better).objection


def test_a_champion_is_not_replaced_by_a_worse_or_more_demanding_model(models, tracker):
    def objection(champion, **challenger):
        name = new_name()
        promote(name=name, run=models.run, force=True, **champion)
        return promote(name=name, run=models.run, minimum_auc=0, **challenger).objection

    assert "higher validation AUC" in objection({"encoder": "clinical"}, encoder="hog")
    assert "needs masks" in objection({"encoder": "hog"}, encoder="clinical")


def test_a_model_names_the_study_that_trained_it(tracker, sheet):
    first = study(sheet, name="first", encoders=["hog"], heads=["knn"])
    study(sheet, name="second", encoders=["hog"], heads=["linear"])
    assert f"'first' (run {first.run_id})" in promote(name=new_name(), head="knn").summary


def test_a_small_study_gives_a_challenger_and_says_why(models, tmp_path):
    study(write_cohort(tmp_path / "few", count=14, seed=3), heads=["linear"], experiment=(experiment := new_name()))
    promoted = promote(name=new_name(), experiment=experiment, minimum_auc=0)
    assert promoted.summary.splitlines()[-1].endswith("@challenger")
    assert "too little evidence" in promoted.objection
    assert any("threshold is unreliable" in caution for caution in load_model(promoted.uri).measured.cautions)
    with pytest.raises(BusError, match=r"90% needs at least 9 malignant cases"):
        promote(name=new_name(), experiment=experiment, sensitivity=0.9)

    name = new_name()
    promote(name=name, experiment=experiment, force=True)
    assert "other scans or folds" in promote(name=name, run=models.run, minimum_auc=0).objection


def test_the_best_of_many_on_noise_does_not_pass_the_gate(models):
    """Twenty-five heads that score at random: one of them looks good on validation scans."""
    comparison, random = models.comparison, np.random.default_rng(0)
    rows, heads = (
        table.query("encoder == 'hog' and head == 'knn'") for table in (comparison.predictions, comparison.heads)
    )
    noise = replace(
        comparison,
        predictions=pd.concat(rows.assign(head=f"h{n}", probability=random.random(len(rows))) for n in range(25)),
        heads=pd.concat(heads.assign(head=f"h{n}") for n in range(25)),
    )
    candidate = choose(noise)
    assert candidate.validation_auc > 0.7
    assert "lower bound" in weak_evidence(candidate, choose_threshold(candidate.scores("validation"), 0.5), 0.7)


def test_the_choice_reads_no_test_score(models):
    rows = models.comparison.predictions
    blind = replace(
        models.comparison, predictions=rows.assign(probability=rows["probability"].mask(rows["split"] == "test", 0.5))
    )
    assert choose(blind).validation_auc == choose(models.comparison).validation_auc


def test_the_card_has_the_reports_cautions_and_rates_at_the_models_threshold(models, tracker):
    predictor = load_model(models.masks)
    test = choose(models.comparison, "clinical", "linear").scores("test")
    for member in predictor.manifest.members:
        own = test["fold"] == member.fold
        test.loc[own, "probability"] = calibrate(test.loc[own, "probability"], member.slope, member.intercept)
    called = (test["probability"] >= predictor.threshold).groupby(test["label"]).mean()
    figures = {figure.name: figure.value for figure in predictor.measured.figures}
    assert (figures["sensitivity"], figures["specificity"]) == pytest.approx((called[1], 1 - called[0]))
    assert "not an independent check" in predictor.measured.method
    in_report = Scores(choose(models.comparison, "clinical", "linear").comparison).by_source(0)["auc"]
    assert figures["AUC on demo-a"] == pytest.approx(in_report["demo-a"])
    assert list(figures)[:2] == ["AUC on demo-a", "AUC on demo-b"]

    version = tracker.client.get_model_version(predictor.name, predictor.version)
    assert version.tags["bus.study"] == models.run
    assert version.tags["bus.data"] == models.comparison.facts.cohort.fingerprint
    assert all(
        words in version.description for words in ("Not a medical device", "masks", "trained without it", models.run)
    )


def test_demo_and_leaking_models_are_kept_back(tracker):
    leak = {"kind": "gcn", "name": "leak", "settings": {"edge_filter": "leak", "epochs": 2}, "experiment": "x"}
    study("demo", name="clinical-features", heads=["linear", leak])
    name = new_name()
    with pytest.raises(BusError, match="read test labels"):
        promote(name=name, head="leak", force=True)
    assert "simulated" in promote(name=name).objection
    assert load_model(promote(name=name, allow_demo=True).uri).manifest.head == "linear"
    assert Registry(tracker, name).champion() == "1"


def test_locked_test_labels_change_neither_threshold_nor_scores(tracker, shared, tmp_path):
    table = pd.read_csv(shared.sheet)
    table[["file", "mask"]] = table[["file", "mask"]].map(lambda file: str(shared.sheet.parent / file))
    table["split"] = np.where(table["patient"] < "S1-P0020", "test", "train")
    flipped = table["label"].mask(
        table["split"] == "test", table["label"].map({"benign": "malignant", "malignant": "benign"})
    )
    results = []
    for labels in (table["label"], flipped):
        table.assign(label=labels).to_csv(tmp_path / "labels.csv", index=False)
        run = study(tmp_path / "labels.csv", heads=["linear"]).run_id
        predictor = load_model(promote(name=new_name(), run=run).uri)
        assert "trained without it" in predictor.measured.threshold
        assert "not an independent check" not in predictor.measured.method
        results.append((predictor.threshold, predictor.predict(table["file"][0], table["mask"][0]).probability))
    assert results[0] == results[1]


@pytest.mark.parametrize(
    "options", [{}, {"name": "a/b"}, {"name": "m", "sensitivity": 90}, {"name": "m", "heads": "x"}]
)
def test_a_mistake_in_the_options_is_a_bus_error(options):
    with pytest.raises(BusError, match="The options"):
        promote(**options)
