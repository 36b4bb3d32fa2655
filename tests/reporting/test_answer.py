import pytest

from bus_core.evaluation.analysis import Analysis
from bus_core.reporting.answer import answer
from bus_core.reporting.context import ReportContext
from tests.evaluation.synthetic import build, head


def context(*arguments, **options):
    return ReportContext(Analysis(build(*arguments, **options)))


@pytest.mark.parametrize(("loss", "verdict"), [(-1, "Yes."), (0, "There is no evidence"), (1, "No.")])
def test_whether_the_graph_helps(loss, verdict):
    heads = [head("gcn", loss=loss, graph=True), head("linear")]
    assert answer(context({"a": 1.5}, heads, seed=1))["Does the graph help?"].startswith(verdict)


@pytest.mark.parametrize(("rival", "verdict", "noise"), [(0.5, "a, by more", "more than"), (2, "No clear", "within")])
def test_whether_a_lead_is_more_than_noise(rival, verdict, noise):
    replies = answer(context({"a": 2, "b": rival}, [head("linear")]))
    assert replies["Which encoder is best?"].startswith(verdict)
    assert replies["Which entry leads?"].endswith(f"{noise} noise.")


def test_a_leader_that_needs_other_test_scans_is_pointed_out():
    replies = answer(context(heads=[head("gcn", ("split",), loss=-1, graph=True), head("linear")]))
    assert "cannot score one new scan" in replies["Which entry leads?"]


def test_only_a_left_out_source_speaks_for_another_hospital():
    assert answer(context())["Will it hold elsewhere?"].startswith("Not tested")
    assert "left out of training" in answer(context(protocol="leave-source-out"))["Will it hold elsewhere?"]
