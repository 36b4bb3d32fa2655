"""Scans without a label, graphs from outside, sweeps, seeds and the export."""

import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.nn import LabelPropagation
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import homophily

from bus_core import load_cohort, load_model, promote, run_study
from bus_core.config import Repeat, StudyConfig
from bus_core.data.demo import write_cohort
from bus_core.errors import BusError
from bus_core.evaluation.analysis import Analysis
from bus_core.graphs import GraphBuilder
from bus_core.heads import check_head
from bus_core.reporting.findings.answer import answer
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.findings.methods import paragraphs
from bus_core.results.rows import PredictionRow
from bus_core.study.export import export, load_graph
from bus_core.study.job import compute
from bus_core.study.plan import make_plan
from bus_core.study.repeats import swept_labels
from bus_core.study.study import open_study
from bus_core.targets import UNLABELLED
from bus_core.thresholds.candidate import choose
from bus_core.tracking.reading import read_comparison
from bus_core.tracking.tracker import connect
from tests.study.test_job import first_job
from tests.support import ROOT, config

EXAMPLE = "other_patients:OtherPatients"


@pytest.fixture(scope="module")
def partly_labelled(sheet):
    """One scan in four has lost its label. Some of those have a patient with labelled scans."""
    table = pd.read_csv(sheet).assign(room=np.arange(48) % 5)
    table["outcome"] = table["label"]
    table.loc[::4, "label"] = ""
    table.to_csv(file := Path(sheet).with_name("partly.csv"), index=False)
    yield str(file)
    file.unlink()


@pytest.fixture
def project(tmp_path, monkeypatch, tracking_uri):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    shutil.copy(ROOT / "examples/other_patients.py", tmp_path)
    yield tmp_path.name
    sys.modules.pop("other_patients", None)


def head(name, graph, kind="label-propagation", **settings):
    return {"kind": kind, "name": name, "settings": {"graph": graph, **settings}}


class SameRoom(GraphBuilder):
    def link(self, scans, known):
        pairs = (known.code("room")[:, None] == scans.code("room")).nonzero().T
        return pairs, torch.ones(pairs.shape[1])


class Crowded(GraphBuilder):
    def link(self, scans, known):
        pairs = torch.cartesian_prod(torch.arange(len(scans)), torch.arange(len(scans))).T
        return pairs, torch.ones(pairs.shape[1])


def test_no_test_label_alters_a_prediction_of_any_graph_or_point_of_a_sweep(partly_labelled, project):
    heads = [head(f"own-{n}", graph) for n, graph in enumerate(["mutual", "random", "lesion", "patient", EXAMPLE])]
    heads += [head("room", SameRoom, "correct-and-smooth", columns=["room"]), head("gcn", EXAMPLE, "gcn", epochs=3)]
    job = first_job(config(partly_labelled, heads=heads, sweep={"labels": [0.5], "noise": [0.3]}))
    flipped = job.scans.copy()
    flipped.loc[job.fold.test, "label"] = 1 - flipped["label"]
    before, after = compute(job), compute(replace(job, scans=flipped))
    assert before.failures == {}
    assert len({row.head for row in before.of(PredictionRow)}) == 3 * len(heads)
    assert before.of(PredictionRow) == after.of(PredictionRow)


def test_a_scan_without_a_label_is_a_neighbour_unless_its_patient_is_held_out(partly_labelled):
    job = first_job(config(partly_labelled, heads=["label-propagation"]))
    outcome, scans = compute(job), job.scans
    graph = outcome.arrays["graphs/label-propagation-single"]
    unlabelled = set(np.flatnonzero(scans["label"] == UNLABELLED))
    held_out = scans["patient"].isin(scans["patient"][np.r_[job.fold.validation, job.fold.test]])
    barred = unlabelled & set(np.flatnonzero(held_out))
    assert barred
    assert set(graph["train"].ravel()) == set(job.fold.train) | (unlabelled - barred)
    assert set(graph["test"][0]) & unlabelled
    assert not set(graph["test"][0]) & barred
    assert set(outcome.arrays["graphs/label-propagation-joint"]["train"].ravel()) == set(range(len(scans)))


def test_a_head_without_a_graph_is_not_trained_again_for_scans_without_a_label(partly_labelled):
    alone, beside = (make_plan(config(partly_labelled, heads=h)).jobs[0] for h in (["linear"], ["linear", "gcn"]))
    assert (len(alone.scans), len(beside.scans)) == (36, 48)
    assert alone.result_keys["linear"] == beside.result_keys["linear"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"heads": [head("x", "nearest")]}, "no graph 'nearest'"),
        ({"heads": [head("x", "sklearn.svm:SVC")]}, "is no graph"),
        ({"heads": [head("x", SameRoom, columns="outcome")]}, "gives the label away"),
        ({"heads": [{"kind": "label-propagation", "contexts": ["split"]}]}, "needs training labels"),
        ({"encoders": ["cnn"], "sweep": {"labels": [0.5]}}, "fine-tuned on all the true labels"),
        ({"sweep": {"labels": "10,30"}}, "between 0 and 1"),
        ({"sweep": {"k": [0.5]}}, "as in labels="),
        ({"sweep": {"noise": list(np.linspace(0, 0.5, 101))}}, "202 heads"),
        ({"seed": [1, 1]}, "different"),
    ],
)
def test_mistakes_are_found_before_any_training(partly_labelled, changes, message):
    with pytest.raises(BusError, match=message):
        make_plan(config(partly_labelled, **changes))


def test_check_head_takes_a_graph(project):
    check_head("gcn", graph=EXAMPLE, epochs=20)
    assert (ROOT / "examples/other_patients.py").read_text().partition("\n\n")[2] in (
        ROOT / "docs/how-to/your-own-method.md"
    ).read_text()
    with pytest.raises(BusError, match="another score alone"):
        check_head("gcn", graph=Crowded, epochs=2)


def test_one_seed_stays_a_number():
    assert [StudyConfig(seed=given).seed for given in (3, ["3"], ["0", "2"])] == [3, 3, [0, 2]]


@pytest.mark.parametrize("sweep", ["labels", "noise"])
def test_a_sweep_changes_whole_groups_in_nested_shares_and_keeps_every_class(sweep):
    groups, labels = np.arange(120) // 3, np.r_[[2] * 3, np.arange(117) // 3 % 2]
    swept = [swept_labels(labels, groups, Repeat(head="", seed=0, sweep=sweep, value=v), 3, 1) for v in (0.1, 0.5)]
    affected = [own != (UNLABELLED if sweep == "labels" else labels) for own in swept]
    assert [(own.sum(), len(set(groups[own]))) for own in affected] == [(12, 4), (60, 20)]
    assert (affected[1] >= affected[0]).all()
    assert all(set(labels[own == labels]) == {0, 1, 2} for own in swept)


def test_seeds_and_sweeps_are_pooled_in_one_report_and_a_further_point_trains_only_its_heads(sheet, project):
    heads = ["linear", {"kind": "label-propagation", "contexts": ["joint"]}]
    heads.append(heads[1] | {"name": "random", "settings": {"graph": "random"}})
    run_study(config(sheet, heads=heads, seed=[0, 1], sweep={"labels": [0.5, 1]}))
    report = run_study(config(sheet, heads=heads, seed=[0, 1], sweep={"labels": [0.5, 1], "noise": [0.3]}))
    tracker = connect()
    for run in tracker.search(kind="job")[:4]:
        assert all(
            name.endswith("noise-0.3") for name in tracker.document(run, "results.json")["tables"]["heads"]["head"]
        )
    assert set(report.results["head"]) == {"linear", "label-propagation", "random"}

    sweep, seeds, gains = (
        pd.read_csv(report.page.parent / f"tables/{n}.csv") for n in ("sweep", "seeds", "sweep_gains")
    )
    assert set(gains["control"]) == {"linear", "random"}
    assert (report.page.parent / "figures/sweep.png").exists()
    rows = report.comparison.repeats.query("head == 'linear' and split == 'test' and sweep == 'noise'")
    folds = rows.merge(report.comparison.scans).groupby(["seed", "fold"])
    noisy = np.mean([roc_auc_score(own["label"], own["probability"]) for _, own in folds])
    linear = sweep.query("head == 'linear'").set_index(["sweep", "value"])["auc"]
    assert list(linear.index) == [("labels", 0.5), ("labels", 1), ("noise", 0), ("noise", 0.3)]
    assert linear["noise", 0.3] == pytest.approx(noisy)

    changed = run_study(config(sheet, heads=[{"kind": "linear", "settings": {"inverse_penalty": 1}}]))
    assert set(changed.comparison.repeats["head"]) == {"label-propagation", "random"}

    alone = [report.results, run_study(config(sheet, heads=["linear"], seed=1)).results]
    by_seed = [results.query("head == 'linear'")["auc"].mean() for results in alone]
    row = seeds.set_index("head").loc["linear"]
    assert [row["auc"], row["seed_min"], row["seed_max"]] == pytest.approx([np.mean(by_seed), *sorted(by_seed)])
    assert linear["labels", 1] == pytest.approx(row["auc"])


def test_the_export_repeats_the_study_and_a_model_keeps_its_graph_or_is_refused(partly_labelled, project):
    report = run_study(
        config(partly_labelled, heads=["linear", head("own", EXAMPLE, alpha=0.5), head("mutual", "mutual")])
    )
    folder = export("graphs")
    data = load_graph(folder, "clinical", "own", fold=2, context="joint")
    assert data.validate()
    assert (data.num_nodes, int((data.y == UNLABELLED).sum()), data.is_undirected()) == (48, 12, True)

    edges, weights = gcn_norm(data.edge_index, data.edge_weight, 48, add_self_loops=False)
    scores = LabelPropagation(20, 0.5)(data.y.clamp(min=0), edges, data.train_mask, weights)[data.test_mask]
    rows = report.comparison.predictions.query("head == 'own' and context == 'joint' and fold == 2 and split == 'test'")
    assert rows["scan"].tolist() == np.array(data.scan)[data.test_mask].tolist()
    np.testing.assert_allclose(rows["probability"], scores[:, 1] / scores.sum(1), atol=1e-5)

    single = load_graph(folder, "clinical", "own", 2, "single")
    assert not single.test_mask[single.edge_index[0]].any()
    counted = single.edge_index[:, single.test_mask[single.edge_index[1]] & (single.y[single.edge_index[0]] >= 0)]
    reported = report.results.query("head == 'own' and context == 'single' and fold == 2")["homophily"].item()
    assert reported == pytest.approx(homophily(counted, single.y))
    assert load_graph(folder, "clinical", "linear", 1).num_edges == 0
    assert [file.name for file in folder.iterdir() if b"scan-0" in file.read_bytes()] == ["scans.csv"]
    assert pd.read_csv(folder / "scans.csv")["file"].notna().sum() == 48
    with pytest.raises(BusError, match="Choose from: linear, own, mutual"):
        load_graph(folder, "clinical", "gcn", 1)

    with pytest.raises(BusError, match="cannot be promoted"):
        promote(name=project, head="own")
    model = load_model(promote(name=project, head="mutual").uri)
    assert len(model.classifiers[0].unlabelled) > 0
    scan = Path(partly_labelled).parent / pd.read_csv(partly_labelled).loc[1, ["file", "mask"]].to_numpy()
    assert 0 < model.predict(scan[0], mask=scan[1]).probability < 1


def test_a_sweep_of_one_seed_without_a_graph_head_takes_three_classes(project):
    classes = ("femur", "brain", "thorax")
    sheet = write_cohort(Path("scans"), count=72, classes=classes)
    report = run_study(config(str(sheet), encoders="hog", heads="knn", classes=classes, sweep={"labels": "0.5"}))
    sweep = pd.read_csv(report.page.parent / "tables/sweep.csv")
    assert sweep["value"].tolist() == [0.5, 1]
    assert sweep["auc"][1] == pytest.approx(report.results["auc"].mean())


def test_results_that_are_reused_follow_a_changed_positive_class(project):
    classes = ("femur", "brain", "thorax")
    study = config(str(write_cohort(Path("scans"), count=48, classes=classes)), heads="knn", classes=classes)
    for positive in ("femur", "thorax"):
        with open_study(make_plan(study.overridden(positive=positive, sweep={"labels": 0.5}))) as opened:
            for job in opened.pending:
                opened.prepare().run_job(job)
    assert opened.pending == []
    comparison = read_comparison(opened.tracker, opened.run_id).comparison
    for rows in (comparison.predictions, comparison.repeats):
        assert rows["probability"].tolist() == [own[2] for own in rows["probabilities"]] != []


def test_a_column_that_scans_without_a_label_turn_into_categories_changes_every_heads_key(partly_labelled):
    table = pd.read_csv(partly_labelled).astype({"room": str})
    table.loc[::4, "room"] = "3b"
    table.to_csv(file := Path(partly_labelled).with_name("rooms.csv"), index=False)
    plans = [make_plan(config(str(file), encoders="column:room", heads=h)) for h in (["linear"], ["linear", "gcn"])]
    file.unlink()
    assert len({plan.jobs[0].result_keys["linear"] for plan in plans}) == 2


def test_only_a_graph_model_knows_its_unlabelled_nodes_and_a_shut_gate_is_not_said_to_use_neighbours(
    project, monkeypatch
):
    table = pd.read_csv(sheet := write_cohort(Path("scans"), count=60))
    pool = table["patient"].isin(table["patient"].unique()[::4])
    table.assign(label=table["label"].mask(pool)).to_csv(partly := sheet.with_name("partly.csv"), index=False)
    table[pool].to_csv(labelled_later := sheet.with_name("later.csv"), index=False)
    monkeypatch.setattr("bus_core.heads.builtin.gated_gnn.GATES", torch.zeros(1))
    monkeypatch.setattr("bus_core.reporting.report.write_report", lambda _, out, *__: out.mkdir(parents=True))
    report = run_study(config(str(partly), heads=["gated-gnn", head("mutual", "mutual")]))

    def unseen(head):
        model = load_model(promote(name=project, head=head).uri)
        return len(model.fingerprints.leave_out_seen(load_cohort(labelled_later), ["demo-a", "demo-b"]).scans)

    assert (unseen("gated-gnn"), unseen("mutual")) == (pool.sum(), 0)
    context = ReportContext(Analysis(choose(report.comparison, head="gated-gnn").comparison))
    text = paragraphs(context)["Heads"]
    assert "The neighbours had no weight in any score" in text
    assert not re.search(r"\d neighbours|is linked to", text)
    assert "use no neighbours" in answer(context)["Which model?"][1]
    assert len(ReportContext(Analysis(report.comparison)).without_neighbours) == 1
