"""Whole studies, through a real Prefect server and a real MLflow store."""

import ast
import io
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image, ImageFilter
from prefect.client.orchestration import get_client
from sklearn.metrics import roc_auc_score

from bus_core.cache.files import cache_dir
from bus_core.cache.keys import code_version
from bus_core.data.demo import write_cohort
from bus_core.errors import BusError, Halt
from bus_core.model.promotion import promote
from bus_core.reporting.build import build_report
from bus_core.study import worker
from bus_core.study.plan import make_plan
from bus_core.study.study import JobsFailed, open_study
from bus_core.tracking.reading import read_comparison
from bus_core.utils.folders import local_folder
from flows.deployed import study_flow
from flows.run import run_study
from tests.support import QUICK_HEADS, config


def flow_state(tracker):
    with get_client(sync_client=True) as client:
        return client.read_flow_run(tracker.search(kind="study")[0].data.tags["bus.flow"]).state_name


def test_a_study_is_tracked_and_its_report_comes_from_the_server_alone(tracker, sheet, tiny_vit, tmp_path):
    report = run_study(config(sheet, encoders=[tiny_vit]), tmp_path / "out")
    (parent,), jobs = tracker.search(kind="study"), tracker.search(kind="job")
    assert {run.info.status for run in (parent, *jobs)} == {"FINISHED"}
    assert flow_state(tracker) == "Completed"
    assert [run.data.tags["mlflow.parentRunId"] for run in jobs] == [parent.info.run_id] * 2
    job = next(run for run in jobs if run.data.params["fold"] == "1")
    assert {"bus.data", "bus.code", "bus.format"} <= set(job.data.tags)
    assert len(tracker.client.get_metric_history(job.info.run_id, "training/encoder/validation_loss")) == 2
    artifacts = {item.path for item in tracker.client.list_artifacts(job.info.run_id)}
    assert artifacts == {"embeddings.safetensors", "graphs", "predictions.csv", "results.json", "weights"}

    predictions = pd.read_csv(report.page.with_name("predictions.csv"))
    assert predictions.groupby(["head", "context"])["file"].nunique().tolist() == [48] * 3
    assert predictions.groupby("group")["fold"].nunique().max() == 1
    rows = predictions.query("head == 'gcn' and context == 'split' and fold == 1")
    assert job.data.metrics["gcn_split_auc"] == pytest.approx(roc_auc_score(rows["label"], rows["probability"]))

    shutil.rmtree(cache_dir())
    again = build_report(tracker, tmp_path / "again").page
    assert again.with_name("results.csv").read_text() == report.page.with_name("results.csv").read_text()
    assert again.with_name("predictions.csv").read_text() == report.page.with_name("predictions.csv").read_text()

    shutil.rmtree(local_folder())
    elsewhere = build_report(tracker, tmp_path / "elsewhere").page
    assert elsewhere.with_name("results.csv").read_text() == report.page.with_name("results.csv").read_text()
    assert not Path(pd.read_csv(elsewhere.with_name("predictions.csv"))["file"][0]).exists()


def test_studies_add_up_but_never_mix_or_count_twice(tracker, sheet):
    def entries():
        heads = read_comparison(tracker).comparison.heads.query("head == 'gcn'")
        return {row.encoder: row.settings["k"] for row in heads.itertuples()}

    run_study(config(sheet))
    run_study(config(sheet, encoders=["hog", "clinical"]))
    assert len(tracker.search(kind="job")) == 4
    report = run_study(config(sheet, k=3))
    assert entries() == {"clinical": 3, "hog": 7}
    assert len(pd.read_csv(report.page.with_name("results.csv"))) == 2 * 3 * 2
    run_study(config(sheet))
    assert entries() == {"clinical": 7, "hog": 7}
    assert len(tracker.search(kind="job")) == 6

    other = run_study(config(sheet, seed=1))
    assert entries() == {"clinical": 7}
    assert "other scans or folds" in other.page.read_text()
    assert set(read_comparison(tracker, report.run_id).comparison.heads["encoder"]) == {"clinical", "hog"}


def test_a_repeated_study_keeps_its_report_until_the_run_that_it_names_is_deleted(tracker, sheet):
    first = run_study(config(sheet, heads=["linear"]))
    written = first.page.stat().st_mtime_ns
    second = run_study(config(sheet, heads=["linear"]))
    assert second.page.stat().st_mtime_ns == written
    assert "report/index.html" in {item.path for item in tracker.client.list_artifacts(second.run_id, "report")}
    tracker.client.delete_run(first.run_id)
    assert second.run_id in build_report(tracker).page.read_text()


def test_a_failed_job_lets_the_others_finish_and_is_named(tracker, sheet):
    diverging = {"kind": "mlp", "encoders": ["clinical"], "settings": {"learning_rate": 1e37, "epochs": 2}}
    with pytest.raises(JobsFailed, match="clinical fold 1") as failure:
        run_study(config(sheet, encoders=["clinical", "hog"], heads=[*QUICK_HEADS, diverging]))
    failed = {run.info.run_name for run in tracker.search(kind="job") if run.info.status == "FAILED"}
    assert failed == {"clinical fold 1, mlp", "clinical fold 2, mlp"}
    comparison = failure.value.report.comparison
    assert set(comparison.predictions.query("encoder == 'clinical'")["head"]) == {"gcn", "linear"}
    assert comparison.failures["head"].tolist() == ["mlp", "mlp"]
    assert tracker.search(kind="study")[0].info.status == "FAILED"
    assert flow_state(tracker) == "Failed"
    assert "Training diverged" in failure.value.report.page.read_text()


def test_a_study_that_fails_hides_no_earlier_result(tracker, sheet):
    run_study(config(sheet, heads=["linear"]))
    with pytest.raises(JobsFailed) as failure:
        run_study(config(sheet, heads=["linear", {"kind": "mlp", "settings": {"learning_rate": 1e37, "epochs": 2}}]))
    comparison = failure.value.report.comparison
    assert (set(comparison.predictions["head"]), len(comparison.failures)) == ({"linear"}, 2)
    assert "clinical with linear" in promote(name=tracker.experiment).summary


def test_an_added_head_is_trained_alone_and_its_failure_hides_nothing(tracker, sheet, monkeypatch):
    run_study(config(sheet))
    compute = worker.compute
    monkeypatch.setattr(worker, "compute", lambda job, *rest: compute(job, *rest) if job.fold.number == 1 else 1 / 0)
    with pytest.raises(JobsFailed) as failure:
        run_study(config(sheet, heads=[*QUICK_HEADS, "knn"], k=3))
    report = failure.value.report
    assert report.results.groupby("head")["fold"].nunique().to_dict() == {"gcn": 2, "linear": 2, "knn": 1}
    assert report.comparison.heads.set_index("head")["settings"]["gcn"]["k"] == 7
    assert "did not finish clinical with gcn" in " ".join(map(str, report.comparison.facts.notes))

    monkeypatch.setattr(worker, "compute", compute)
    report = run_study(config(sheet, heads=[*QUICK_HEADS, "mlp"]))
    assert set(report.results["head"]) == {"gcn", "linear", "knn", "mlp"}
    for run in tracker.search(kind="job")[:2]:
        assert tracker.document(run, "results.json")["tables"]["heads"]["head"] == ["mlp"]


def test_results_of_masks_that_were_drawn_again_are_withdrawn(tracker, sheet, tmp_path):
    own = shutil.copytree(Path(sheet).parent, tmp_path / "clinic") / "labels.csv"
    first = run_study(config(str(own), heads=["linear"]))
    assert set(run_study(config(str(own), encoders=["hog"], heads=["linear"])).results["encoder"]) == {
        "clinical",
        "hog",
    }
    mask = next(own.parent.glob("masks/*"))
    Image.open(mask).convert("L").filter(ImageFilter.MaxFilter(5)).save(mask)
    report = run_study(config(str(own), encoders=["hog"], heads=["linear"]))
    assert set(report.results["encoder"]) == {"hog"}
    assert "Earlier results of clinical are left out" in report.page.read_text()
    assert "hog with linear" in promote(name=tracker.experiment).summary
    assert "clinical" in set(read_comparison(tracker, first.run_id).comparison.heads["encoder"])


def test_clinical_options_hold_for_later_studies_and_the_model_and_a_control_displaces_nothing(tracker, sheet):
    run_study(config(sheet, heads=["linear"], sensitivity=0.8, prevalence=0.05))
    real = run_study(config(sheet, heads=["knn"]))
    assert (real.comparison.facts.sensitivity, real.comparison.facts.prevalence) == (0.8, 0.05)
    run_study(config(sheet, heads=["knn"], shuffle_labels=True))
    assert read_comparison(tracker).anchor.info.run_id == real.run_id
    assert "sensitivity of 80%" in promote(name=tracker.experiment).summary


def test_heads_of_an_encoder_that_was_trained_again_are_named(tracker, sheet, tiny_vit):
    run_study(config(sheet, encoders=[tiny_vit], heads=["linear"]))
    report = run_study(config(sheet, encoders=[tiny_vit], heads=["knn"], fine_tuning={"epochs": 1}))
    assert set(report.results["head"]) == {"knn"}
    assert "with linear are left out" in " ".join(map(str, report.comparison.facts.notes))


def test_each_entry_has_its_own_code_and_recipe(tracker, sheet, tiny_vit):
    first = run_study(config(sheet, encoders=[tiny_vit], heads=["linear"]))
    for run_id in first.job_runs:
        tracker.client.set_tag(run_id, "bus.code", "0.0.1")
    origins = run_study(config(sheet, heads=["linear"], fine_tuning={"epochs": 3})).comparison.origins
    clinical, tuned = origins.sort_values("needs_mask", ascending=False).itertuples()
    assert (clinical.code, clinical.recipe, tuned.code) == (code_version(), "", "0.0.1")
    assert "epochs = 2" in tuned.recipe


def test_a_later_study_keeps_the_subgroups_and_each_entry_its_study(tracker, sheet):
    first = run_study(config(sheet, heads=["linear"], subgroups=["birads"]))
    second = run_study(config(sheet, heads=["knn"]))
    pd.testing.assert_frame_equal(second.comparison.subgroups, first.comparison.subgroups)
    assert len(second.comparison.subgroups) == 48
    assert read_comparison(tracker).trained("clinical", "linear").study.run_id == first.run_id


def test_a_demo_replaces_no_real_report(tracker, sheet, tmp_path):
    real = run_study(config(sheet, heads=["linear"]), tmp_path / "out")
    page = real.page.read_bytes()
    demo = run_study(config("demo", heads=["linear"]), tmp_path / "out")
    assert (real.page.read_bytes(), demo.page) == (page, tmp_path / "out/demo/index.html")
    assert read_comparison(tracker).anchor.info.run_id == real.run_id


def test_a_worker_with_other_code_refuses_its_job(tracker, sheet):
    with open_study(make_plan(config(sheet))) as study:
        elsewhere = replace(study.prepare(), process="another", software="older")
        with pytest.raises(Halt, match="other code"):
            elsewhere.run_job(study.pending[0])


def test_missing_patient_ids_and_masks_are_said_first(tracker, sheet, tiny_vit, tmp_path, capsys):
    table = pd.read_csv(sheet).drop(columns="patient")
    table.loc[:9, "mask"] = "gone.png"
    shutil.copytree(Path(sheet).parent, tmp_path / "clinic")
    table.to_csv(tmp_path / "clinic/labels.csv", index=False)
    report = run_study(config(str(tmp_path / "clinic"), encoders=[f"{tiny_vit}@lesion"], heads=["linear"]))
    assert "No patient id for 48 scans" in capsys.readouterr().err
    cautions = report.page.read_text().partition("<h2")[0]
    assert "have no patient ids" in cautions
    assert "38 of the 48 scans have a usable one" in cautions


def test_a_study_that_cannot_fit_is_refused_before_it_starts(tracker, sheet, tiny_vit, monkeypatch):
    run_study(config(sheet))
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=2_000_000))
    with pytest.raises(Halt, match="needs about"):
        run_study(config(sheet, encoders=[tiny_vit, "clinical"], k=3))
    assert len(tracker.search(kind="job")) == 2
    comparison = read_comparison(tracker).comparison  # The finished study is neither hidden nor blemished.
    assert (set(comparison.predictions["encoder"]), len(comparison.failures)) == ({"clinical"}, 0)


def test_runs_of_a_newer_format_are_refused(tracker, sheet):
    report = run_study(config(sheet))
    document = json.loads(tracker.download(tracker.client.get_run(report.run_id), "study.json"))
    tracker.client.log_dict(report.run_id, document | {"format": 99}, "study.json")
    with pytest.raises(BusError, match="format 99"):
        read_comparison(tracker)


def test_no_name_patient_or_pixel_leaves_the_machine(tracker, tmp_path):
    from safetensors.numpy import load_file

    from bus_core.data.images.reading import read_image
    from bus_core.encoders.inputs.pictures import whole

    sheet = write_cohort(tmp_path / "export", count=30)
    for file in list(sheet.parent.glob("*/scan-*.png")):
        file.rename(file.with_name(file.name.replace("scan-", "Zyxwold-")))
    sheet.write_text(sheet.read_text().replace("scan-", "Zyxwold-").replace("S0-P", "Qwertzen"))
    study = config(str(sheet), encoders=["hog", "clinical"])
    report = run_study(study)
    promote(name=tracker.experiment)
    assert "Zyxwold" in report.page.with_name("predictions.csv").read_text()

    scan = next(sheet.parent.glob("images/*"))
    rows = [pixels[80].tobytes() for pixels in (read_image(scan), whole(read_image(scan)))]
    scan.unlink()  # The error names the file.
    assert study_flow(study, return_state=True).is_failed()

    artifacts = Path(tracker.client.get_experiment(tracker.experiment_id).artifact_location.removeprefix("file://"))
    stores = [artifacts, Path(tracker.uri.removeprefix("sqlite:///")).parent, Path(os.environ["PREFECT_HOME"])]
    files = [
        file for store in stores for file in store.rglob("*") if file.is_file() and local_folder() not in file.parents
    ]
    assert {"mlflow.db", "prefect.db", "memory.safetensors", "model.json"} <= {file.name for file in files}
    for file in files:
        content = file.read_bytes()
        assert not any(secret in content for secret in (b"Zyxwold", b"Qwertzen", b"qwertzen", *rows)), file
        if file.suffix == ".safetensors":
            assert all(array.shape[-2:] != (224, 224) for array in load_file(file).values())


def test_a_search_is_visible_without_adding_runs(tracker, sheet):
    tuned = {"kind": "gcn", "name": "gcn-tuned", "settings": {"epochs": 5}, "search": {"trials": 6}}
    report = run_study(config(sheet, heads=[*QUICK_HEADS, tuned]))
    jobs = tracker.search(kind="job")
    assert len(tracker.select("")) == 3
    trials = pd.read_csv(io.BytesIO(tracker.download(jobs[0], "trials.csv")))
    (winner,) = trials[trials["chosen"]].itertuples()
    assert jobs[0].data.params["gcn-tuned.k"] == str(ast.literal_eval(winner.params)["k"])
    shown = {name: value for name, value in jobs[0].data.metrics.items() if name.startswith("trials/")}
    assert shown == {"trials/gcn-tuned/best_validation_auc": pytest.approx(winner.score)}
    assert set(pd.read_csv(report.page.with_name("results.csv"))["head"]) == {"gcn", "gcn-tuned", "linear"}


@pytest.mark.real_scans
def test_real_scans_carry_a_signal_and_shuffled_labels_none(tracker, real_data):
    data = [str(real_data / name) for name in ("busi", "breast-lesions-usg")]
    for shuffled, low, high in ((False, 0.9, 0.99), (True, 0.42, 0.58)):
        report = run_study(config("", data=data, heads=["gcn", "linear"], folds=3, shuffle_labels=shuffled))
        results = pd.read_csv(report.page.with_name("results.csv"))
        assert results.groupby(["head", "context"])["auc"].mean().between(low, high).all()
    with pytest.raises(BusError, match="shuffled"):
        promote(run=report.run_id, name="never")
