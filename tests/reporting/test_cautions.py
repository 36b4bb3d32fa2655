from dataclasses import replace

import pytest

from bus_core.cautions import Caution, results
from bus_core.cautions.caution import sentence
from bus_core.cautions.model import model_trained_on
from bus_core.evaluation.scores import Scores
from bus_core.reporting.findings import cautions as checks
from tests.evaluation.synthetic import build, head, rescored


def cautions(comparison):
    return [str(caution) for caution in checks.cautions(comparison)]


def test_a_sound_study_needs_no_caution():
    assert cautions(build({"a": 1.5, "b": 2})) == []


@pytest.mark.parametrize(("base", "called"), [(0.1, "cyst"), (0.7, "solid")])
def test_a_method_that_predicts_one_class_comes_first(base, called):
    comparison = build(scans=60, classes=("cyst", "solid"), notes=[sentence("A note.")], name="encoder-homophily")
    first = cautions(rescored(comparison, "head == 'mlp'", lambda label: base + 0.1 * label))[0]
    assert f"every test scan is called {called} by mae with mlp at a threshold of 0.5." in first


def test_a_validation_threshold_that_calls_every_scan_positive_is_pointed_out():
    [caution] = cautions(rescored(build(), "head == 'knn' and split == 'validation'", lambda label: 0))
    assert "every test scan is called malignant by mae with knn at its threshold." in caution


def test_a_method_below_chance_comes_first():
    comparison = build({"good": 2, "reversed": -1}, [head("linear")], notes=[sentence("A note.")])
    assert cautions(comparison)[0].startswith("Below chance: the test AUC is under 0.5 for reversed with linear.")


def test_the_cautions_of_one_method_name_no_other():
    comparison = build({"a": 2, "outlined": -1}, [head("linear")], needs_mask=["outlined"])
    assert "masks of the test scans are given to outlined" in cautions(comparison)[1]
    assert cautions(replace(comparison, predictions=comparison.predictions.query("encoder == 'a'"))) == []


def test_methods_of_other_code_or_another_recipe_are_pointed_out():
    comparison = build({"a": 2, "b": 2, "frozen": 2}, [head("linear")])
    comparison.origins["recipe"] = ["50 epochs", "50 epochs", ""]
    assert cautions(comparison) == []
    comparison.origins.loc[1, ["code", "recipe"]] = ["0.2.0", "5 epochs"]
    versions, recipes = cautions(comparison)
    assert versions.endswith("and 0.2.0 for b with linear.")
    assert recipes.endswith("(50 epochs) for a and (5 epochs) for b.")


def test_a_shortcut_is_pointed_out():
    comparison = build()
    comparison.scans["device"] = comparison.scans["label"].map({0: "old", 1: "new"})
    assert cautions(comparison)[0].startswith("The label can be predicted from what is not tissue: device (AUC 1.000)")


def test_notes_on_the_data_are_passed_on():
    comparison = build()
    note = Caution(code="sentence", severity="limit", values={"text": "3 training scans were left out."})
    comparison.facts.cohort.notes = comparison.facts.notes = [note]
    assert checks.alerts(Scores(comparison)) == []
    assert cautions(comparison) == ["3 training scans were left out."]


def test_a_given_split_without_patient_ids_is_pointed_out():
    comparison = build(scans=600, protocol="given", folds=1)
    comparison.facts.cohort.sources[0].has_patients = False
    assert cautions(comparison)[0].startswith("Scans of north have no patient ids.")


def test_a_head_that_differs_between_encoders_is_pointed_out():
    comparison = build({"a": 1.5, "b": 2})
    comparison.heads.at[0, "settings"] = {"k": 15}
    assert cautions(comparison) == ["The head gcn is not the same for all encoders: k is 15 for a and 7 for b."]


def test_a_graph_with_hardly_an_edge_is_pointed_out():
    comparison = build()
    comparison.graphs.loc[comparison.graphs["context"] == "split", "edges"] = 2
    [caution] = cautions(comparison)
    assert caution.startswith("Under mae with gcn/split, fewer than 30 edges")


def test_a_small_test_set_is_pointed_out():
    assert "overstate certainty" in cautions(build(scans=60))[-1]


def test_a_threshold_from_too_few_cases_is_pointed_out_in_the_report_and_not_on_the_card():
    def is_warned(cautions):
        return any(caution.is_a(results.few_validation_cases) for caution in cautions)

    strict = build(scans=600, sensitivity=0.99)
    assert is_warned(checks.limits(Scores(strict)))
    assert not is_warned(checks.cautions(strict))
    assert not is_warned(checks.limits(Scores(build(scans=600))))


def test_a_source_without_a_name_is_not_called_the_readers_own_data():
    assert str(model_trained_on(["busi", "own data"], [], None)).endswith("on busi and an unnamed collection.")
