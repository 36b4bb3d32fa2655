"""A reporting checklist, on the topics of CLAIM and TRIPOD+AI in our own words."""

from pathlib import Path

from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.findings.methods import paragraphs
from bus_core.utils.text import markdown_text, series

INTRODUCTION = (
    "The topics follow two guidelines for reports of imaging and prediction models, CLAIM and TRIPOD+AI. "
    "This is a draft for your manuscript and not the official form of either. "
    "**See** points to what the study recorded. **Authors** marks what only you can state."
)
TOPICS = {
    "Title and introduction": [
        ("Title and abstract", "", "Say that this is a study of an AI model, and of which kind."),
        ("Aim and intended use", "", "The clinical problem, earlier work, who would use the model, and at which step."),
    ],
    "Data": [
        ("Design and setting", "", "Prospective or retrospective; the centres; the first and last dates."),
        ("Sources and exclusions", "Data,sources", "Who was eligible, and whether patients were consecutive."),
        ("Imaging", "by_device", "Scanners, probes and settings; who scanned; how images were chosen."),
        ("Reference standard", "", "How each label was found (such as biopsy), by whom, and what they knew."),
        ("Masks and readers", "", "If used: who drew or read, their experience, what they knew, and their agreement."),
        ("Privacy and missing data", "", "How the scans were de-identified, and why any data are missing."),
        ("Poor input", "Data", "Which scans were too poor to use, and what happens to such a scan in practice."),
        ("Sample size", "table1", "Why this size is enough."),
        ("Partitions", "Partitions", "Whether test results were seen before the final analysis."),
    ],
    "Model": [
        ("Preprocessing and encoders", "Encoders", "Any processing before the scans were given to bus-graph."),
        ("Heads and their training", "Heads,models", "Any models that were tried and are not in this report."),
        ("Class imbalance", "table1,Heads", "Whether the classes' shares are those of practice, and what was done."),
        ("Choice of model and ensembling", "The model", "Whether the ensemble itself was tested, as by bus evaluate."),
        ("Output and threshold", "Thresholds", "Why this threshold suits the intended use."),
        ("Model updating", "", "Any recalibration or retraining after the test, as by bus adapt, and on which data."),
        ("Software", "Software", "The hardware."),
    ],
    "Evaluation": [
        ("Statistics", "Statistics,Clinical analyses", "Which comparison was primary, and whether it was planned."),
        ("Patients and their flow", "table1,flow", "Clinical details that the table lacks."),
        ("Performance and calibration", "summary,classes,units,calibration", "Which figure is the primary result."),
        ("Comparison with current practice", "comparators,reader", "What the model should be compared with."),
        ("Clinical use", "utility", "The harm of a missed case against that of a needless procedure."),
        ("Subgroups and fairness", "by_", "Which groups of patients are missing or rare."),
        (
            "Failures and shortcuts",
            "confusion,shortcuts,dice",
            "What the mistakes in errors.html have in common.",
        ),
        ("Robustness", "by_source,by_device,seeds,sweep", "Any test with other scanners, seeds, or altered scans."),
        (
            "Explanation",
            "",
            "Any maps of where the model looks, as from bus predict --page, and how they were checked.",
        ),
        ("External validation", "leave_source_out", "How the test centres differ from the training centres."),
    ],
    "Discussion and declarations": [
        ("Limitations", "", "The cautions in index.html, other sources of bias, and what follows for practice."),
        ("Ethics", "", "Approval, consent, and any involvement of patients."),
        ("Registration", "", "The register and number of the study, and where its protocol is; or that there is none."),
        ("Funding and interests", "", "The funders, their role, and conflicts of interest."),
        ("Data and code", "sources", "Where others can get the data and the model."),
    ],
}
"""Each topic, the headings of `methods.md` and the first letters of the files that bear on it, and what authors add."""


def checklist(context: ReportContext, folder: Path) -> str:
    """The text of `checklist.md`, for the report whose tables and figures are in `folder`."""
    places = {heading: f"“{heading}” in methods.md" for heading in paragraphs(context)}
    for file in [*sorted(folder.glob("tables/*.csv")), *folder.glob("figures/flow.pdf")]:
        places[file.stem] = f"`{file.relative_to(folder).as_posix()}`"
    lines = [f"# Checklist: {markdown_text(context.facts.name)}", "", INTRODUCTION]
    for part, topics in TOPICS.items():
        lines += ["", f"## {part}"]
        for topic, starts, missing in topics:
            lines += ["", f"### {topic}", ""]
            found = [place for name, place in places.items() if starts and name.startswith(tuple(starts.split(",")))]
            if found:
                lines.append(f"- [x] **See** {series(found, most=12)}.")
            lines.append(f"- [ ] **Authors:** {missing}")
    return "\n".join(lines) + "\n"
