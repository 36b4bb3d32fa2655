import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from bus_core.cautions.caution import sentence
from bus_core.data.locations import LocalScan
from bus_core.reporting.render.charts import COLOURS
from bus_core.reporting.report import write_report
from bus_core.results.comparison import ENTRY
from tests.evaluation.synthetic import EXPERIMENT_HEADS, build, head, rescored, with_everything
from tests.reporting.reading import page_of, words_in_figure, words_of

pytestmark = pytest.mark.filterwarnings("error")

AWKWARD = ["<b>x</b>", "=1+1", "a_b&c", r"_$\frac$", "超声"]
SCAN = Path("/clinic/Jane Doe (1).png")


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Simulated scans, shuffled labels, awkward names, and a head that failed on a file."""
    names = {name: 2 - place / 4 for place, name in enumerate([*AWKWARD, "broken"])}
    heads = [head("gcn", ("split",), loss=0.5, graph=True), head("linear")]
    comparison = build(
        names, heads, failed=[("broken", 2)], simulated=True, name="<i>y</i>", notes=[sentence("<u>z</u>")]
    )
    comparison.facts.shuffled = True
    comparison = replace(comparison, failures=comparison.failures.assign(head="gcn", reason=f"cannot read {SCAN}"))
    out = tmp_path_factory.mktemp("awkward")
    write_report(comparison, out, {"s000000": LocalScan(SCAN, patient="Jane Doe", lesion="left")})
    return out


@pytest.fixture
def report(tmp_path, undrawn):
    def write(*arguments, **options):
        write_report(build(*arguments, **options), tmp_path, {})
        return words_of(tmp_path)

    return write


def test_results_can_be_recomputed_from_predictions(awkward):
    results, predictions = (pd.read_csv(awkward / name) for name in ("results.csv", "predictions.csv"))
    assert list(results)[:10] == [*ENTRY, "fold", "accuracy", "auc", "sensitivity", "specificity", "f1", "homophily"]
    assert list(predictions)[:9] == ["file", "source", "group", "label", *ENTRY, "fold", "probability"]
    assert not predictions.duplicated(["file", *ENTRY]).any()
    recomputed = predictions.groupby([*ENTRY, "fold"]).apply(
        lambda rows: roc_auc_score(rows["label"] == "malignant", rows["probability"])
    )
    assert results.set_index([*ENTRY, "fold"])["auc"].to_dict() == pytest.approx(recomputed.to_dict())


def test_the_page_needs_no_other_file_and_its_links_lead_somewhere(awkward):
    page = page_of(awkward)
    assert set(re.findall(r'src="([^,]*)', page)) == {"data:image/png;base64"}
    links = [link for link in re.findall(r'<a href="([^"]*)', page) if not link.startswith("#")]
    assert {Path(link).suffix for link in links} == {".csv", ".html", ".md", ".tex", ".png", ".svg", ".pdf"}
    assert all((awkward / link).stat().st_size for link in links)
    assert "not a medical device" in page


def test_names_stay_text_in_every_format(awkward):
    assert not re.search("<b>x|<i>|<u>", page_of(awkward))
    for name in AWKWARD:
        assert name in words_of(awkward)
        assert name in words_in_figure(awkward / "figures/ranking.svg")
    assert "'=1+1" in set(pd.read_csv(awkward / "tables/summary.csv")["encoder"])
    assert r"a\_b\&c" in (awkward / "tables/summary.tex").read_text(encoding="utf-8")
    assert "&lt;b&gt;x" in (awkward / "methods.md").read_text(encoding="utf-8")


def test_only_the_local_files_name_a_file(awkward):
    naming = [path.name for path in awkward.rglob("*.*") if b"Jane Doe" in path.read_bytes()]
    assert set(naming) - {"errors.html", "suspects.csv"} == {"folds.csv", "predictions.csv"}
    rows = pd.read_csv(awkward / "predictions.csv", keep_default_na=False).set_index("file")[["patient", "lesion"]]
    assert rows.loc[str(SCAN)].iloc[0].tolist() == ["Jane Doe", "left"]
    assert rows.drop(str(SCAN))["patient"].str.fullmatch("p[0-9a-f]{6}").all()
    assert "Failed: broken with gcn, fold 2: cannot read scan s000000" in words_of(awkward)
    assert pd.read_csv(awkward / "tables/failures.csv")["head"].tolist() == ["gcn"]


@pytest.mark.parametrize("mark", ["simulated", "shuffled"])
def test_a_demo_and_a_control_are_marked_in_every_file(awkward, mark):
    own = [path for path in awkward.rglob("*.*") if not path.name.startswith("published")]
    for path in own:
        if path.suffix == ".csv":
            assert pd.read_csv(path)[mark].all(), path
        elif path.suffix in (".html", ".md", ".tex", ".svg"):
            assert mark in path.read_text(encoding="utf-8").lower(), path


def test_an_encoder_keeps_its_colour(awkward):
    for name in ("ranking", "roc_methods", "homophily"):
        drawing = (awkward / f"figures/{name}.svg").read_text(encoding="utf-8")
        broken = COLOURS[sorted([*AWKWARD, "broken"]).index("broken")]
        assert {colour for colour in COLOURS[:6] if colour in drawing} == set(COLOURS[:6]) - {broken}


def test_the_fit_stands_beside_that_of_the_probe(awkward):
    fits = pd.read_csv(awkward / "tables/homophily_fits.csv").set_index("accuracy_of")
    assert (fits["points"] == 15).all()
    for outcome in ("graph head", "linear probe"):
        assert f"R² = {fits.loc[outcome, 'r_squared']:.3f}" in words_in_figure(awkward / "figures/homophily.svg")


def test_the_experiments_of_the_clinical_study(report, tmp_path):
    text = report(
        {"clinical": 2, "hog": 1},
        [one | {"experiment": one["experiment"].replace("edge", "my")} for one in EXPERIMENT_HEADS],
    )
    for title in ("Threshold sweep", "Ablation", "Bayesian optimisation", "Edge filter", "Spearman graph"):
        assert title in text
    sweep = pd.read_csv(tmp_path / "tables/threshold_sweep.csv").query("encoder == 'hog'")
    assert sweep["value"].tolist() == ["none", "0.7", "0.8", "0.9", "0.95"]
    assert (sweep["edges"].iloc[0], sweep["folds_won"].sum()) == (20_000, 3)
    assert set(pd.read_csv(tmp_path / "tables/ablation.csv").groupby(["encoder", "factor"])["folds_won"].sum()) == {3}

    widths = pd.read_csv(tmp_path / "tables/ablation.csv").query("encoder == 'hog' and factor == 'width'")
    assert widths["value"].tolist() == ["32", "64"]

    assert len(re.findall(r"leak-\S+ LEAKS", text)) == text.count("leak-") == 6
    for path in tmp_path.rglob("*.csv"):
        table = pd.read_csv(path)
        if "head" in table and (leaking := table["head"].str.startswith("leak-")).any():
            assert table["leaks"].equals(leaking), path


def test_a_smaller_report_leaves_nothing_of_a_larger_one(report, tmp_path):
    report({"a": 1, "b": 2}, protocol="leave-source-out")
    assert {"auc on north", "auc on south"} < set(pd.read_csv(tmp_path / "tables/leave_source_out.csv"))
    assert "Accuracy against homophily" not in report()
    assert not [*tmp_path.glob("tables/leave_source_out.*"), *tmp_path.glob("tables/homophily_fits.*")]


def test_many_encoders_are_cut_on_the_page_and_whole_in_the_files(report, tmp_path):
    text = report({f"net{number}": 1 + number / 10 for number in range(14)})
    assert "Drawn are 50 of 70 methods: 10 encoders" in text
    assert len(pd.read_csv(tmp_path / "tables/summary.csv")) == 70
    assert len(pd.read_csv(tmp_path / "tables/encoder_differences.csv")) == 14 * 13 / 2


def test_external_validation_uses_the_frozen_threshold(report, tmp_path):
    note = "3 scans were seen in training."
    text = report(heads=[head("linear")], protocol="external", folds=1, threshold=0.2, notes=[sentence(note)])
    rows = pd.read_csv(tmp_path / "predictions.csv").query("label == 'malignant'")
    assert f"Sensitivity {(rows['probability'] >= 0.2).mean():.3f}" in text
    assert text.index(note) < text.index("How good is it?")


def test_rates_at_the_validation_threshold_can_be_recomputed(awkward):
    results, predictions = (pd.read_csv(awkward / name) for name in ("results.csv", "predictions.csv"))
    rows = predictions.merge(results[[*ENTRY, "fold", "threshold"]])
    called = (rows["probability"] >= rows["threshold"]).groupby([rows[key] for key in ["label", *ENTRY, "fold"]]).mean()
    results = results.set_index([*ENTRY, "fold"])
    assert results["sensitivity_at_threshold"].to_dict() == pytest.approx(called["malignant"].to_dict())
    assert results["specificity_at_threshold"].to_dict() == pytest.approx((1 - called["benign"]).to_dict())


def test_a_named_task_has_its_own_words_in_every_file(tmp_path, monkeypatch):
    monkeypatch.setattr("bus_core.reporting.render.charts.FORMATS", ["png", "svg"])
    heads = [head("gcn", graph=True), head("ffn-gnn", graph=True), head("linear")]
    write_report(with_everything(build(heads=heads, classes=("cystic", "solid"), organ="thyroid")), tmp_path, {})
    for path in tmp_path.rglob("*.*"):
        if path.suffix != ".png" and path.name != "results.csv":
            text = re.sub('base64,[^"]*', "", path.read_text(encoding="utf-8"))
            assert not re.search("benign|malignan|breast|cancer", text, re.IGNORECASE), path
    assert "thyroid ultrasound, with 240 scans" in (tmp_path / "methods.md").read_text(encoding="utf-8")
    assert {"cystic", "solid"} < set(pd.read_csv(tmp_path / "tables/by_source.csv"))
    assert set(pd.read_csv(tmp_path / "predictions.csv")["label"]) == {"cystic", "solid"}


def test_a_locked_test_set_is_no_mean_over_folds(report, tmp_path):
    text = report({"a": 1, "b": 2}, protocol="given", folds=1, run_id="abc123", date="2026-03-01")
    assert "a locked test set" in text
    assert "2026-03-01 · run abc123" in text
    assert not re.search(r"\bfolds?\b|±", text.partition("Other data")[0])
    folds, predictions = (pd.read_csv(tmp_path / name) for name in ("folds.csv", "predictions.csv"))
    assert set(folds.query("split == 'test'")["file"]) == set(predictions["file"])
    assert "scans from 2024-05-01 on were tested" in report(protocol="given", folds=1, test_from="2024-05-01")


def test_without_a_graph_head_nothing_speaks_of_graphs(report):
    heads = [head("linear"), head("my_heads:Forest", trees=[1, 2])]
    text = report({"table:mine.csv": 1, "dinov2+column:age": 2}, heads)
    assert "The head “my_heads:Forest” was The my_heads:Forest head. It used trees [1, 2]." in text
    assert not re.search(r"(?<!bus-)graph|homophily|context", text, re.IGNORECASE)


def test_a_run_without_the_newer_tables_has_a_report(tmp_path, report):
    comparison = build()
    write_report(replace(comparison, folds=comparison.folds[:0], origins=comparison.origins[:0]), tmp_path, {})
    assert list(pd.read_csv(tmp_path / "tables/table1.csv"))[2:4] == ["all, benign", "all, malignant"]
    assert not (tmp_path / "folds.csv").exists()


def test_subgroups_dice_and_table_1_agree_with_pandas(tmp_path, report):
    comparison = with_everything(build(heads=[head("linear")], scans=600, protocol="given", folds=1))
    write_report(comparison, tmp_path, {})
    scans = comparison.scans.merge(comparison.folds).merge(comparison.subgroups, how="left")
    tested = scans.merge(comparison.predictions.query("split == 'test'"))

    by_age = pd.read_csv(tmp_path / "tables/by_age_years.csv").set_index("level")
    assert list(by_age.index) == ["under 9", "9 to 50", "≥ 50", "not recorded"]
    for level, rows in tested.groupby("level"):
        assert by_age.loc[level, "auc"] == pytest.approx(roc_auc_score(rows["label"], rows["probability"]))

    dice = pd.read_csv(tmp_path / "tables/dice.csv").set_index("source")
    assert dice["dice"].to_dict() == pytest.approx(
        tested.merge(comparison.dice).groupby("source")["dice"].mean().to_dict()
    )
    assert dice.eval("dice_low < dice < dice_high").all()

    table1 = pd.read_csv(tmp_path / "tables/table1.csv", keep_default_na=False).set_index(["characteristic", "level"])
    own = scans.query("split == 'train' and label == 1")
    assert table1.loc[("Patients", ""), "training, malignant"] == own["patient"].nunique()
    assert table1.loc[("Age (years)", "9 to 50"), "training, malignant"] == (own["level"] == "9 to 50").sum()
    assert table1.loc[("Scans", "")].drop("simulated").sum() == 600


def test_the_checklist_marks_what_only_the_authors_know(awkward):
    text = (awkward / "checklist.md").read_text(encoding="utf-8")
    assert re.search(r"### Reference standard\n\n- \[ \] \*\*Authors", text)
    assert re.search(r"### Partitions\n\n- \[x\] \*\*See\*\* “Partitions” in methods.md", text)
    named = re.findall(r"(?:tables|figures)/\S+\.(?:csv|pdf)", text.replace("\\", ""))
    assert named
    assert all((awkward / name).exists() for name in named)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"prevalence": 0}, "there is no AUC"),
        ({"prevalence": 1}, "there is no AUC"),
        ({"scans": 30, "folds": 8}, "are of one class"),
        ({"protocol": "holdout"}, "not every scan was tested"),
        ({"failed": [("mae", 2)]}, "Only 2 of 3 folds finished"),
        ({"failed": [("mae", 1), ("mae", 2), ("mae", 3)]}, "None. No method"),
        ({"encoders": {"a": 1, "b": 1}, "failed": [("a", 1), ("b", 2)]}, "None. No method"),
        ({"encoders": {"perfect": 40, "flawless": 40}}, "in 100% of pairs"),
    ],
)
def test_it_holds_at_the_edges(report, options, words):
    text = report(**options)
    assert words in text
    assert not re.search(r"\bnan\b", text)


def test_the_page_of_mistakes_follows_the_choice_on_validation_and_not_the_test_leader(report, tmp_path):
    comparison = build(heads=[head("linear"), head("knn")])
    comparison = rescored(comparison, "head == 'knn' and split == 'test'", lambda label: 0.1 + 0.8 * label)
    comparison = rescored(comparison, "head == 'knn' and split == 'validation'", lambda label: 0.5)
    write_report(comparison, tmp_path, {})
    assert "The AUC of the head knn is higher by" in words_of(tmp_path)
    assert "The model (mae with linear)" in (tmp_path / "errors.html").read_text(encoding="utf-8")
