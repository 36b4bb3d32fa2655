"""What a reader of the page sees: the first screen, every comparator, and one value for each quantity."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fontTools.ttLib import TTFont
from matplotlib import font_manager

from bus_core import cautions
from bus_core.reporting.render.charts import find_fonts, house_style, panels
from bus_core.reporting.report import write_report
from bus_core.results.rows import COLUMNS, ComparatorRow
from tests.evaluation.synthetic import build, head, with_classes
from tests.reporting.reading import words_of

READERS = [f"Dr Reader {number}" for number in range(11)]


def reader_study():
    """Eleven readers, an outside model that scored half of the scans, BI-RADS, a shortcut, and two encoders."""
    comparison = build({"dinov2@found": 2, "hog": 1}, [head("gated-gnn", graph=True), head("linear")], scans=300)
    scans, rng = comparison.scans, np.random.default_rng(0)
    scans["device"] = np.where(rng.random(300) < 0.2 + 0.6 * scans["label"], "old", "new")
    rows = [
        ComparatorRow(name, scan.scan, float(scan.label != (rng.random() < 0.1)), "reader")
        for name in READERS
        for scan in scans.itertuples()
    ]
    rows += [ComparatorRow("vendor", scan, rng.random(), "model") for scan in scans["scan"][:150]]
    return replace(comparison, comparators=pd.DataFrame(rows))


def evaluation():
    notes = [cautions.model.model_trained_on(["A", "own data"], [], 0), cautions.model.unfamiliar_scans(3, 240)]
    return build(heads=[head("linear")], protocol="external", folds=1, threshold=0.2, notes=notes)


@pytest.mark.stack
@pytest.mark.parametrize("study", [reader_study, lambda: with_classes(reader_study()), evaluation])
def test_the_answer_fits_a_laptops_first_screen(study, tmp_path, undrawn, browser):
    write_report(study(), tmp_path, {})
    page = browser.new_page(viewport={"width": 1366, "height": 768})
    page.goto((tmp_path / "index.html").as_uri())
    box = page.locator("dl.answer").bounding_box()
    # A browser's own bars take about 130 of the 768 pixels.
    assert box["y"] + box["height"] < 768 - 130
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.get_by_role("link", name="Mistakes and likely wrong labels").click()
    assert page.locator("article").count()


def test_every_comparator_is_drawn_and_the_model_has_one_value_for_each_figure(tmp_path, undrawn):
    write_report(reader_study(), tmp_path, {}, threshold=0.15)
    text, model = words_of(tmp_path), pd.read_csv(tmp_path / "tables/model.csv").iloc[0]
    assert {*READERS, "≥4a", f"{model['auc']:.3f}  the model"} <= set(undrawn["roc"])
    assert any(label.endswith("vendor (150 of 300 scans)") for label in undrawn["roc"])
    assert "Not all curves are on the same scans" in text
    assert len(re.findall(r"Dr Reader \d+ reader, 300 scans", text)) == len(READERS)

    rates = model[["sensitivity_at_threshold", "specificity_at_threshold"]].tolist()
    for name in ("utility", "units", "calibration"):
        row = pd.read_csv(tmp_path / f"tables/{name}.csv").iloc[0]
        assert row[["sensitivity", "specificity"]].tolist() == pytest.approx(rates), name
    assert re.search(rf"Sensitivity {rates[0]:.3f} \(.*?\) at the model's threshold of 0.15", text)
    assert re.search(rf"the model {model['auc']:.3f} ± \S+ \S+ to \S+ {rates[0]:.3f} \S+ to \S+ {rates[1]:.3f}", text)
    assert pd.read_csv(tmp_path / "tables/comparators.csv").loc[1, "model_auc"] == pytest.approx(model["auc"])


def test_chinese_is_drawn_with_an_installed_font_or_the_reason_is_given(tmp_path, monkeypatch):
    def figure():
        figure, [[axes]] = panels(1, 1, 1)
        axes.set_title("超声")
        return figure

    font = TTFont(font_manager.findfont("DejaVu Sans Mono"))
    for table in font["cmap"].tables:
        if table.isUnicode():
            table.cmap |= {ord("超"): "A", ord("声"): "B"}
    for name in (1, 16):
        font["name"].setName("Test Han", name, 3, 1, 0x409)
        font["name"].setName("Test Han", name, 1, 0, 0)
    font.save(tmp_path / "han.ttf")
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    with house_style():
        monkeypatch.setattr(font_manager, "findSystemFonts", list)
        assert find_fonts(figure()).startswith("No installed font has the letters 声超")
        monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(tmp_path / "han.ttf")])
        drawn = figure()
        assert not find_fonts(drawn)
        drawn.savefig(tmp_path / "figure.pdf")
    assert b"DejaVuSansMono" in (tmp_path / "figure.pdf").read_bytes()


def test_the_methods_are_sentences_and_name_the_training_data(tmp_path, undrawn):
    comparison = evaluation()
    comparison.heads.at[0, "settings"] = {"inverse_penalty": None, "balance": "none", "k": 7, "learning_rate": 0.01}
    comparison.origins["recipe"] = "epochs = 5, mixed_precision = True, stop_on = auc"
    write_report(comparison, tmp_path, {})
    text = (tmp_path / "methods.md").read_text(encoding="utf-8")
    assert "The model had been trained on the collection “A” and our own collection." in text
    assert "It used 7 neighbours and learning rate 0.01." in text
    assert "with at most 5 epochs, mixed precision and the epoch chosen by validation AUC." in text
    assert not re.search(r" = |\bnone\b|\\_", text)
    assert {"slope_low", "intercept_high"} < set(pd.read_csv(tmp_path / "tables/calibration.csv"))
    topics = " ".join(re.findall("### .*", (tmp_path / "checklist.md").read_text(encoding="utf-8"))).lower()
    for topic in ("ensembling", "robustness", "explanation", "registration", "imbalance", "updating", "poor input"):
        assert topic in topics


def test_table_1_gives_patients_and_medians(tmp_path, undrawn):
    comparison = build(heads=[head("linear")])
    scans = comparison.scans
    ages = [("age", scan.scan, "from 40", (41, 50 + 9 * scan.label, 70)) for scan in scans.itertuples()]
    write_report(replace(comparison, subgroups=pd.DataFrame(ages, columns=COLUMNS["subgroups"])), tmp_path, {})
    table = pd.read_csv(tmp_path / "tables/table1.csv").set_index(["characteristic", "level"])["all, malignant"]
    assert table["Source, patients", "north"] == scans.query("source == 'north' and label == 1")["patient"].nunique()
    assert table["Age", "median"] == 59
    assert "Age: median and quartiles 50 41 to 70 59 41 to 70" in words_of(tmp_path)
