from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import beta

from bus_core.config import DataOptions
from bus_core.data.demo import write_cohort
from bus_core.evaluation.analysis import Analysis
from bus_core.reporting.findings.answer import answer
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.findings.methods import paragraphs
from bus_core.reporting.pages.audit.page import inspect
from bus_core.reporting.report import write_report
from bus_core.reporting.sections import clinical
from bus_core.results.rows import COLUMNS
from tests.clinical.planted import with_text
from tests.evaluation.synthetic import build, head, rescored


def study(protocol="given", folds=1, marked=0.0, scans=450, **more):
    """With a perfect reader, a useless model, and marks on the share `marked` of the positive scans."""
    comparison, rng = build({"mae": 1.5}, [head("linear")], scans, folds, protocol, **more), np.random.default_rng(0)
    table = comparison.scans[["scan"]]
    marks = 50 * comparison.scans["label"] * (rng.random(scans) < marked)
    measures = {"width": 500, "height": 400, "colour": 0, "marks": marks, "lower marks": 0, "central marks": 0}
    scores = {"senior": comparison.scans["label"], "<old>": rng.random(scans)}
    rows = table.assign(**scores).melt("scan", var_name="name", value_name="score")
    return replace(
        comparison,
        appearance=table.assign(**measures).melt("scan", var_name="name"),
        comparators=rows.assign(kind=rows["name"].map({"senior": "reader", "<old>": "model"}), unaided=""),
    )


def answers(comparison):
    return {question: " ".join(reply) for question, reply in answer(ReportContext(Analysis(comparison))).items()}


def test_a_report_has_the_clinical_tables_and_answers(tmp_path):
    write_report(study(marked=0.6), tmp_path / "report", {})
    promised = {
        "units": {"unit", "encoder", "head", "context", "auc"},
        "comparators": {"name", "auc", "sensitivity", "specificity"},
        "shortcuts": {"name", "auc"},
        "utility": {"sensitivity", "ppv", "ppv_low", "npv", "npv_high", "biopsies_avoided", "cancers_missed"},
    }
    tables = {name: pd.read_csv(tmp_path / "report" / "tables" / f"{name}.csv") for name in promised}
    assert all(columns <= set(tables[name].columns) for name, columns in promised.items())
    assert tables["comparators"]["name"].tolist() == ["birads", "senior", "<old>"]
    views = study().scans.query("label == 1").merge(study().folds.query("split == 'test'"))["group"].value_counts()
    lowest = beta.ppf(0.025, views.sum() ** 2 / (views**2).sum() + 0.5, 0.5)
    assert tables["comparators"].loc[1, ["sensitivity_low", "sensitivity"]].tolist() == pytest.approx([lowest, 1])
    page = (tmp_path / "report" / "index.html").read_text(encoding="utf-8")
    assert "Worse than senior." in page
    assert "Better than &lt;old&gt;." in page
    assert "Among scans alike in text or calipers, the model&#39;s AUC is 0." in page
    assert (tmp_path / "report/tables/comparators_by_patient.csv").exists()
    assert (tmp_path / "report" / "figures" / "decision_curve.png").exists()


@pytest.mark.parametrize(("marked", "words"), [(0, "None was found"), (1, "alone gives an AUC of 1.000")])
def test_the_answer_on_shortcuts(marked, words):
    assert words in answers(study("external", marked=marked))["Is there a shortcut?"]


def test_a_model_that_spoils_birads_does_not_add_to_it():
    comparison = rescored(study("external"), "fold == 1", lambda label: np.where(label, 0.05, 0.95))
    assert answers(comparison)["Does it add to BI-RADS?"].startswith("No. ")


@pytest.mark.parametrize(
    "comparison",
    [
        replace(build(), folds=pd.DataFrame(columns=COLUMNS["folds"])),
        study("leave-source-out", 2),
        study("external", scans=20, prevalence=1),
        study("cv", 3, scans=9),
        study("cv", 3, failed=[("mae", 2)]),
    ],
    ids=["older run", "sources left out", "one class", "nine scans", "failed fold"],
)
def test_unusual_studies_give_whole_sentences_and_tables(comparison):
    context = ReportContext(Analysis(comparison))
    sections = (clinical.shortcuts, clinical.units, clinical.comparators, clinical.use)
    blocks = [block for section in sections for block in section(context)]
    cells = [cell.text for block in blocks for row in getattr(block, "rows", []) for cell in row]
    sentences = " ".join([*answers(comparison).values(), *paragraphs(context).values()])
    assert cells
    assert "nan" not in cells
    assert not {"nan", "n/a", "()"} & set(sentences.replace(",", " ").replace(".", " ").split())


def test_the_audit_reports_planted_text_and_not_clean_scans(tmp_path):
    sheet, rng = write_cohort(tmp_path / "data", 60), np.random.default_rng(0)
    assert "Shortcut:" not in inspect([str(sheet)], tmp_path / "audit", DataOptions())
    for file in pd.read_csv(sheet).query("label == 'malignant'")["file"]:
        with Image.open(path := Path(sheet).parent / file) as scan:
            with_text(scan, rng).save(path)
    assert "Shortcut: text or calipers alone" in inspect([str(sheet)], tmp_path / "audit", DataOptions())
