"""From a study to a registered model."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from safetensors.torch import load
from torch import nn

from bus_core import BusError, load_cohort, load_model, promote
from bus_core.cache.files import cache_dir
from bus_core.data.demo import write_cohort
from bus_core.evaluation.calibration import calibrate
from bus_core.evaluation.scores import Scores
from bus_core.heads.spec import stored_head
from bus_core.model.promotion.gates import weak_evidence
from bus_core.thresholds.candidate import choose
from bus_core.thresholds.figures import Threshold
from bus_core.thresholds.left_out import Refit
from bus_core.tracking.reading import read_comparison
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
    gates = [float(getattr(fold.network, "gate", 1)) for fold in predictor.classifiers]
    assert predictor.uses_neighbours == (head != "mlp" and any(gates))
    recorded = report.comparison.predictions.query("split == 'test' and context == 'single'")
    for row in recorded[::4].itertuples():
        prediction = predictor.predict(scans[row.scan].pixels(), scans[row.scan].mask())
        assert prediction.by_fold[row.fold] == pytest.approx(row.probability, abs=1e-3)


class Pooled(nn.Module):
    def forward(self, scans):
        return nn.functional.adaptive_avg_pool2d(scans, 4).flatten(1)


class Standardised(Pooled):
    def forward(self, scans):
        x = super().forward(scans)
        return (x - x.mean(0)) / (x.std(0, correction=0) + 1e-6)


def test_an_encoder_that_depends_on_its_batch_is_refused(tracker, sheet, monkeypatch):
    # Earlier releases had no such check in the study.
    monkeypatch.setattr("bus_core.encoders.networks.plugin.Plugin.check_independent", lambda *_: None)
    study(sheet, encoders=[f"{__name__}:Standardised"], heads=["linear"])
    with pytest.raises(BusError, match="does not give the scores that its study recorded"):
        promote(name=(name := new_name()), force=True)
    assert not Registry(tracker, name).versions()


def test_without_the_scans_only_a_plug_in_encoder_is_kept_back(tracker, tmp_path):
    sheet = write_cohort(tmp_path / "scans", count=32, seed=1)
    table = pd.read_csv(sheet)
    table.assign(age=40 + table.index % 7).to_csv(sheet, index=False)
    report = study(sheet, encoders=[f"{__name__}:Pooled", "hog+column:age"], heads=["linear"])
    plug_in, own = report.comparison.facts.encoders
    for encoder in (plug_in, own):
        assert "repeats the study's scores of 8 scans" in promote(name=new_name(), encoder=encoder).summary
    shutil.rmtree(sheet.parent)
    assert "is a plug-in" in promote(name=new_name(), encoder=plug_in).objection
    promoted = promote(name=new_name(), encoder=own)
    assert "only the head's scores" in promoted.summary
    assert "too little evidence" in promoted.objection


@pytest.mark.parametrize("leak", ["text", "number", "gap"])
def test_a_stored_run_with_a_column_that_gives_the_label_away_is_refused(tracker, tmp_path, monkeypatch, leak):
    sheet = write_cohort(tmp_path / "scans", count=32, seed=1)
    table = pd.read_csv(sheet)
    positive, size = table["label"] == "malignant", table.index + 10
    leaks = {"text": np.where(positive, "x", "y"), "number": size + 50 * positive, "gap": size.where(positive)}
    table.assign(result=leaks[leak]).to_csv(sheet, index=False)
    # Earlier releases had no such check.
    monkeypatch.setattr("bus_core.encoders.inputs.leaks.check_column", lambda *_: None)
    study(sheet, encoders=["hog+column:result"], heads=["linear"])
    with pytest.raises(BusError, match="`result` gives the label away"):
        promote(name=new_name(), force=True)


def test_a_head_that_is_refitted_on_all_sources_is_the_studys_head(tracker, sheet, tiny_vit):
    gcn = {"kind": "gcn", "settings": {"epochs": 30, "learning_rate": 0.05}}
    study(sheet, encoders=[f"{tiny_vit}@frozen@variants=2"], heads=["linear", gcn])
    recorded = read_comparison(tracker)
    target = recorded.comparison.facts.cohort.target
    for head in ("linear", "gcn"):
        candidate = choose(recorded.comparison, head=head)
        trained, scans = recorded.trained(candidate.encoder, head), recorded.comparison.scans
        stored = load(tracker.download(trained.runs[0], "embeddings.safetensors"))
        spec = stored_head(head, trained.rows[0].fitted_settings)
        classifier = Refit(scans, target, stored, spec, candidate.trained_in, 0).train(np.ones(len(scans), bool))
        own = candidate.scores("test").query("fold == 1")
        scores = classifier.predict(stored["embeddings"][pd.Index(scans["scan"]).get_indexer(own["scan"])])
        assert scores == pytest.approx(own["probability"].to_numpy(), abs=1e-5)


def test_an_entry_that_needs_masks_is_chosen_only_by_name(models):
    assert choose(models.comparison, "clinical").validation_auc > choose(models.comparison).validation_auc
    promoted = promote(name=new_name(), run=models.run)
    assert not load_model(promoted.uri).encoder.needs_mask


def test_promote_says_when_scans_are_counted_as_patients(tracker, tmp_path):
    sheet = write_cohort(tmp_path / "scans", count=24, seed=1)
    pd.read_csv(sheet).drop(columns="patient").to_csv(sheet, index=False)
    study(sheet, heads=["linear"])
    assert "24 scans of demo-a and demo-b without a patient id are counted" in promote(name=new_name()).summary


@pytest.mark.parametrize("machines", [1, 2])
def test_two_promotions_at_once_register_one_version(models, tracker, monkeypatch, machines):
    name = new_name()
    if machines == 2:  # They share no lock.
        monkeypatch.setattr(Registry, "locked", lambda _: nullcontext())
        monkeypatch.setattr("mlflow.pyfunc.save_model", lambda path, **_: path.mkdir())  # It is not thread-safe.
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda _: promote(name=name, run=models.run, encoder="clinical", force=True), range(2)))
    assert [promoted.version for promoted in both] == ["1", "1"]
    assert list(Registry(tracker, name).versions()) == ["1"]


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
    assert any("threshold is unreliable" in str(caution) for caution in load_model(promoted.uri).measured.cautions)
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
    (objection,) = weak_evidence(candidate, Threshold.choose(candidate.scores("validation"), 0.5), 0.7)
    assert "lower bound" in objection


def test_the_choice_reads_no_test_score(models):
    rows = models.comparison.predictions
    blind = replace(
        models.comparison, predictions=rows.assign(probability=rows["probability"].mask(rows["split"] == "test", 0.5))
    )
    assert choose(blind).validation_auc == choose(models.comparison).validation_auc


def test_the_card_has_the_reports_cautions_and_rates_at_the_models_threshold(models, tracker):
    predictor = load_model(models.masks)
    test = choose(models.comparison, "clinical", "linear").scores("test")
    for member in predictor.manifest.folds:
        own = test["fold"] == member.number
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
