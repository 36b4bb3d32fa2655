import shutil
from dataclasses import make_dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from bus_core import clear_cache, load_cohort
from bus_core.encoders.inputs.prepared import prepare_inputs
from bus_core.results.rows import PredictionRow
from bus_core.study.job import compute
from bus_core.study.plan import _shuffled, make_plan
from bus_core.targets import Target
from tests.support import config

FEW = {"epochs": 4}
SPEARMAN = {"epochs": 4, "threshold": None}
HEADS = [
    *({"kind": kind, "settings": FEW} for kind in ("gcn", "mlp")),
    *("linear", "knn", "gated-gnn", "label-propagation", "correct-and-smooth"),
    {"kind": "ffn-gnn", "settings": SPEARMAN | {"edge_filter": "train"}},
    {"kind": "gcn", "name": "tuned", "settings": FEW, "search": {"trials": 3}},
    {"kind": "ffn-gnn", "name": "leak", "settings": SPEARMAN | {"edge_filter": "leak"}, "experiment": "x"},
]


def first_job(study):
    plan = make_plan(study)
    prepare_inputs(plan.nodes, plan.jobs[0].encoder.inputs)
    return plan.jobs[0]


def predictions(job):
    clear_cache("embeddings", "searches")
    return pd.DataFrame(compute(job).of(PredictionRow))


def test_test_labels_alter_no_prediction_but_the_leaking_heads(sheet, tiny_vit):
    job = first_job(config(sheet, encoders=[f"{tiny_vit}+clinical"], heads=HEADS))
    flipped = job.scans.copy()
    flipped.loc[job.fold.test, "label"] = 1 - flipped["label"]
    before, after = predictions(job), predictions(replace(job, scans=flipped))
    assert set(before["head"][before["probability"] != after["probability"]]) == {"leak"}


def test_the_order_of_a_sheets_rows_alters_no_prediction(sheet, tmp_path):
    reordered = shutil.copytree(Path(sheet).parent, tmp_path / "copy") / "sorted-by-class.csv"
    pd.read_csv(sheet).sort_values("label", ascending=False).to_csv(reordered, index=False)
    one, other = (first_job(config(str(data), heads=HEADS[:-1])) for data in (sheet, reordered))
    assert one.result_keys == other.result_keys
    pd.testing.assert_frame_equal(predictions(one), predictions(other))


def test_fine_tuning_moves_the_last_block_and_differs_between_folds(sheet, tiny_vit):
    from safetensors.numpy import load_file

    plan = make_plan(config(sheet, encoders=[tiny_vit]))
    prepare_inputs(plan.cohort, plan.jobs[0].encoder.inputs)
    first, second = (compute(job).arrays for job in plan.jobs)
    pretrained = load_file(tiny_vit.split("=")[1])["blocks.5.attn.qkv.weight"]
    assert 0 < np.abs(first["weights/encoder-0"]["body.block.attn.qkv.weight"] - pretrained).max() < 1e-3
    assert first["embeddings"]["embeddings"].shape == (48, 512)
    assert not np.allclose(first["embeddings"]["embeddings"], second["embeddings"]["embeddings"])


@pytest.mark.parametrize(
    ("change", "same_embeddings"),
    [
        ({"k": 3}, True),
        ({"seed": 1}, False),
        ({"fine_tuning": {"epochs": 3}}, False),
        ({"shuffle_labels": True}, False),
    ],
)
def test_a_job_depends_on_its_settings(sheet, tiny_vit, change, same_embeddings):
    one, other = (make_plan(config(sheet, encoders=[tiny_vit], **extra)).jobs[0] for extra in ({}, change))
    assert one.result_keys != other.result_keys
    assert (one.embedding_keys == other.embedding_keys) == same_embeddings


def test_a_job_does_not_depend_on_the_other_encoders(sheet):
    alone, accompanied = (make_plan(config(sheet, encoders=names)) for names in (["hog"], ["hog", "clinical"]))
    assert alone.jobs[0].key == accompanied.jobs[0].key


def test_a_job_with_three_classes_counts_each_clip_once(sheet):
    job = first_job(config(sheet, heads=HEADS[:-1]))
    scans = job.scans.assign(label=np.arange(48) % 3)
    frames = job.fold.test[:4]
    scans.loc[frames, ["clip", "label"]] = "clip", 0
    outcome = compute(replace(job, scans=scans, target=Target(("a", "malignant", "c"))))
    assert outcome.failures == {}

    rows = pd.DataFrame(outcome.of(PredictionRow)).query("head == 'linear' and split == 'test'")
    each = np.array(list(rows["probabilities"]))
    np.testing.assert_array_equal(rows["probability"], each[:, 1])
    pooled = np.vstack([softmax(np.log(each[:4]).mean(0)), each[4:]])
    expected = roc_auc_score(scans["label"][job.fold.test[3:]], pooled, multi_class="ovr")
    assert outcome.metrics["linear_single_auc"] == pytest.approx(expected)


def test_shuffled_labels_are_drawn_once_for_each_clip():
    frame = make_dataclass("Frame", ["id", "clip", "label"])
    scans = [frame(f"s{n}", f"c{n // 4}", n // 4 % 2) for n in range(40)]
    labels = np.array([scan.label for scan in _shuffled(replace(load_cohort("demo"), scans=scans), 0).scans])
    clips = labels.reshape(10, 4)
    assert (clips == clips[:, :1]).all()
    assert labels.sum() == 20
    assert labels.tolist() != [scan.label for scan in scans]
