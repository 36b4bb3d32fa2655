import re
import subprocess
import sys

import pandas as pd
from rich.console import Console

from bus_core.evaluation.metrics import auc
from bus_core.evaluation.scores import Scores
from bus_core.reporting.report import write_report
from bus_core.reporting.terminal import results_table
from tests.evaluation.synthetic import EXPERIMENT_HEADS, build, head, rescored, with_classes


def printed(comparison, folder=None):
    console = Console(width=100, color_system=None)
    with console.capture() as capture:
        console.print(results_table(comparison, folder))
    return capture.get()


def test_it_fits_100_columns_without_cutting_a_number():
    comparison = build({"dinov2+mae@frozen+clinical" * 2: 2, "[bold]:smile:": 1}, name="encoder-homophily")
    text = printed(comparison)
    assert "…" not in text
    assert "[bold]:smile:" in text
    for row in Scores(comparison).summary.itertuples():
        assert re.search(f"{row.auc:.3f}±{row.auc_sd:.3f} .* {row.accuracy:.3f}±{row.accuracy_sd:.3f}", text)


def test_it_owns_up_to_simulation_and_failure_and_shows_no_leak():
    text = printed(build({"a": 1, "b": 2}, EXPERIMENT_HEADS, failed=[("b", 2)], simulated=True))
    assert "Simulated data" in text
    assert "Failed: b, fold 2: out of memory" in text
    assert text.index("\na ") < text.index("\nb ")
    assert re.search(r"\nb +linear \(only 2", text)
    assert "leak-" not in text


def test_a_rare_class_has_its_rates_at_the_validation_threshold_and_not_at_one_half():
    comparison = rescored(build(heads=[head("linear")], scans=900, prevalence=0.05), "fold > 0", lambda y: 0.2 * y)
    [row] = [line.split() for line in printed(comparison).splitlines() if re.match("mae +linear", line)]
    assert row[3:] == ["1.000", "1.000"]
    comparison.facts.name = "clinical-features"
    assert printed(comparison).startswith("Only one class is predicted")


def test_a_method_that_is_given_masks_has_a_row_for_each_source_and_no_pooled_one():
    comparison = build({"outlined": 2}, [head("linear")], needs_mask=["outlined"])
    text = printed(comparison)
    assert text.startswith("The masks of the test scans")
    for source, rows in comparison.predictions.query("split == 'test'").merge(comparison.scans).groupby("source"):
        assert re.search(rf"outlined \(on {source}\) +linear +{auc(rows['label'], rows['probability']):.3f}", text)
    assert len(re.findall("\noutlined .* linear", text)) == 2


def test_it_repeats_the_shortcuts_that_the_report_found(tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables/shortcuts.csv").write_text("name,auc,significant\nimage size,0.69,True\ncolour,0.51,False\n")
    assert "not tissue: image size (AUC 0.690). A model" in printed(build(), tmp_path).splitlines()[0]


def test_it_repeats_the_rates_of_the_reports_model(tmp_path, undrawn):
    write_report(comparison := build(), tmp_path, {}, threshold=0.123)
    [row] = [line.split() for line in printed(comparison, tmp_path).splitlines() if "(the model)" in line]
    rates = pd.read_csv(tmp_path / "tables/utility.csv").loc[0, ["sensitivity", "specificity"]]
    assert row[5:7] == [f"{rate:.3f}" for rate in rates]
    assert "threshold of 0.123" in " ".join(printed(comparison, tmp_path).split())
    assert "threshold of" not in " ".join(printed(build(seed=1), tmp_path).split())


def test_more_classes_have_macro_figures():
    comparison = with_classes(build(heads=[head("linear")]))
    row = Scores(comparison).summary.iloc[0]
    assert re.search(f"{row.auc:.3f}.* {row.f1:.3f}.* {row.balanced_accuracy:.3f}", printed(comparison))


def test_it_imports_nothing_heavy():
    code = "import sys, bus_core.reporting.terminal; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"matplotlib", "torch", "mlflow", "prefect", "sklearn"} & set(modules.split())
