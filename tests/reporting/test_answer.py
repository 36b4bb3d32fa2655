import re

import pytest
from sklearn.metrics import roc_auc_score

from bus_core.evaluation.analysis import Analysis
from bus_core.reporting.findings import answer as findings
from bus_core.reporting.findings.context import ReportContext
from tests.evaluation.synthetic import build, head


def context(*arguments, **options):
    return ReportContext(Analysis(build(*arguments, **options)))


def answer(study):
    return {question: " ".join(reply) for question, reply in findings.answer(study).items()}


@pytest.mark.parametrize(("loss", "verdict"), [(-1, "Yes."), (0, "There is no evidence"), (1, "No.")])
def test_whether_the_graph_helps(loss, verdict):
    heads = [head("gcn", loss=loss, graph=True), head("linear")]
    assert answer(context({"a": 1.5}, heads, seed=1))["Does the graph help?"].startswith(verdict)


@pytest.mark.parametrize(("other", "verdict", "word"), [(0.5, "a.", "ahead of all"), (2, "Undecided", "as good")])
def test_whether_a_lead_is_significant(other, verdict, word):
    replies = answer(context({"a": 2, "b": other}, [head("linear")]))
    assert replies["Which encoder is best?"].startswith(verdict)
    assert word in replies["Is another method better?"]


def test_a_target_sensitivity_stands_beside_the_one_reached():
    study = context(heads=[head("linear")], protocol="given", folds=1, sensitivity=0.975)
    rows = study.comparison.predictions.merge(study.comparison.scans).query("label == 1")
    threshold = rows.query("split == 'validation'")["probability"].min()
    reached = (rows.query("split == 'test'")["probability"] >= threshold).mean()
    reply = answer(study)["How many does it find?"]
    assert f"Sensitivity {reached:.3f}" in reply
    assert "the target was 97.5%" in reply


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
    assert replies["Which model?"].startswith("mae with linear")


def test_only_a_left_out_source_speaks_for_another_hospital():
    assert answer(context())["Will it hold elsewhere?"].startswith("Not tested")
    assert "left out of training" in answer(context(protocol="leave-source-out"))["Will it hold elsewhere?"]
    given = build(protocol="leave-source-out")
    given.facts.protocol = "given"
    assert "left out of training" in answer(ReportContext(Analysis(given)))["Will it hold elsewhere?"]
