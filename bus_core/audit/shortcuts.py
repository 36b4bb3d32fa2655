"""Whether something that is not tissue predicts the label, found before any model is trained."""

import pandas as pd

from bus_core.audit.findings import Finding
from bus_core.data.cohort import Cohort
from bus_core.evaluation.clinical.shortcuts import MARKS, Shortcuts, grouped_folds
from bus_core.utils.text import count, series


def shortcut_findings(cohort: Cohort) -> list[Finding]:
    """One for each significant shortcut, one for the others together, and one that lists the marked scans."""
    usable, classes = cohort.scans, cohort.facts.classes
    if not usable:
        return []
    rows = [(scan.label, scan.group, scan.listed.device, scan.source) for scan in usable]
    scans = pd.DataFrame(rows, columns=["label", "group", "device", "source"])
    appearance = pd.DataFrame([scan.facts.appearance for scan in usable], dtype=float)
    table = Shortcuts(scans, appearance, grouped_folds(scans)).table()

    findings = []
    for row in table[table["significant"]].to_dict("records"):
        detail = f" ({classes[0]}: {row['negative']}; {classes[1]}: {row['positive']})" if row["negative"] else ""
        findings.append(
            Finding(
                f"Shortcut: {row['name']} alone can predict the label, with AUC {row['auc']:.2f}{detail}. "
                "A model may learn this in place of the lesion."
            )
        )
    if others := [f"{row['name']} ({row['auc']:.2f})" for row in table[~table["significant"]].to_dict("records")]:
        findings.append(Finding(f"Not significant as predictors of the label (AUC; 0.50 is chance): {series(others)}."))
    if marked := sorted(str(scan.file) for scan, area in zip(usable, appearance["marks"], strict=True) if area):
        findings.append(Finding(f"{count(len(marked), 'scan')} may have burnt-in {MARKS}.", marked))
    return findings
