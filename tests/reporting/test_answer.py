import re
from dataclasses import replace

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.labels import suspects
from bus_core.reporting.findings import answer as findings
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.sections import contrasts
from tests.evaluation.synthetic import build, head


def context(*arguments, **options):
    return ReportContext(Analysis(build(*arguments, **options)))


def answer(study):
    return {question: " ".join(reply) for question, reply in findings.answer(study).items()}


@pytest.mark.parametrize(("loss", "verdict"), [(-1, "Yes."), (0, "Not shown."), (1, "No.")])
def test_whether_the_graph_helps(loss, verdict):
    heads = [head("gcn", loss=loss, graph=True), head("linear")]
    assert answer(context({"a": 1.5}, heads, seed=1))["Does the graph help?"].startswith(verdict)


@pytest.mark.parametrize(
    ("other", "verdict", "word"), [(0.5, "The model's.", "ahead of all"), (2, "Undecided", "as good")]
)
def test_whether_a_lead_is_significant(other, verdict, word):
    study = context({"a": 2, "b": other}, [head("linear"), head("knn", loss=1)])
    assert answer(study)["Which encoder is best?"].startswith(verdict)
    assert word in answer(study)["Is another method better?"]


def test_a_target_sensitivity_stands_beside_the_one_reached():
    study = context(heads=[head("linear")], protocol="given", folds=1, sensitivity=0.975)
    rows = study.comparison.predictions.merge(study.comparison.scans).query("label == 1")
    threshold = rows.query("split == 'validation'")["probability"].min()
    reached = (rows.query("split == 'test'")["probability"] >= threshold).mean()
    reply = answer(study)["How many does it find?"]
    assert f"Sensitivity {reached:.3f}" in reply
    assert "for 97.5% validation sensitivity" in reply


def test_a_method_that_is_given_masks_has_no_pooled_headline():
    study = context({"outlined": 3, "plain": 1}, [head("linear")], needs_mask=["outlined", "plain"])
    text = " ".join(answer(study).values())
    for source, rows in (
        study.comparison.predictions.query("split == 'test'")
        .merge(study.comparison.scans)
        .query("encoder == 'outlined'")
        .groupby("source")
    ):
        assert re.search(rf"{roc_auc_score(rows['label'], rows['probability']):.3f} \([^)]*\) on {source}", text)
    assert f"{study.chosen['auc']:.3f} (" not in text


def test_a_leader_that_needs_other_test_scans_is_pointed_out():
    replies = answer(context(heads=[head("gcn", ("split",), loss=-1, graph=True), head("linear")]))
    assert "cannot score one new scan" in replies["Is another method better?"]
    assert "it is mae with linear." in replies["Which model?"]


def test_only_a_left_out_source_speaks_for_another_hospital():
    assert answer(context())["Will it hold elsewhere?"].startswith("Not tested")
    assert "left out of training" in answer(context(protocol="leave-source-out"))["Will it hold elsewhere?"]
    given = build(protocol="leave-source-out")
    given.facts.protocol = "given"
    assert "left out of training" in answer(ReportContext(Analysis(given)))["Will it hold elsewhere?"]


def test_the_model_is_named_once_and_each_answer_has_at_most_one_interval():
    study = context({"dinov2@found": 2, "hog": 1})
    study.facts.encoders["dinov2@found"] = "ViT-S/14 pretrained with DINOv2, frozen (224 pixels)"
    replies = answer(study)
    assert ", on top of ViT-S/14 pretrained with DINOv2. " in replies["Which model?"]
    assert " ".join(replies.values()).count("dinov2@found") == 1
    assert max(len(re.findall(r"\d to .?\d", reply)) for reply in replies.values()) == 1


def test_an_evaluation_of_one_model_leaves_out_what_does_not_apply():
    study = context(heads=[head("linear")], protocol="external", folds=1)
    study.comparison.scans["birads"] = ""
    assert list(answer(study))[4:] == ["Is there a shortcut?"]


def test_a_graph_head_with_the_scores_of_the_probe_is_identical_and_is_not_the_model():
    comparison = build(heads=[head("linear")])
    rows, heads = comparison.predictions, comparison.heads
    twin = replace(
        comparison,
        predictions=pd.concat([rows.assign(head="gated-gnn"), rows], ignore_index=True),
        heads=pd.concat([heads.assign(head="gated-gnn", uses_graph=True), heads], ignore_index=True),
    )
    study = ReportContext(Analysis(twin))
    replies = answer(study)
    assert "it is mae with linear." in replies["Which model?"]
    assert "identical to those of the head gated-gnn/single" in replies["Which model?"]
    assert replies["Does the graph help?"] == "No. The scores with and without the graph are identical."
    assert "Is another method better?" not in replies
    [gains] = contrasts.graphs(study)
    assert [column.cell(gains.records[0]).text for column in gains.columns[-3:]] == ["identical", "", ""]
    assert set(suspects(study.scores)["methods"]) == {1}
