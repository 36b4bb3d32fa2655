"""A reporting checklist, on the topics of CLAIM and TRIPOD+AI in our own words."""

from bus_core.reporting.findings.cautions import alerts, limits
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.findings.methods import outline, paragraphs
from bus_core.utils.text import count, markdown_text, series

INTRODUCTION = (
    "The topics follow two guidelines for reports of imaging and prediction models, CLAIM and TRIPOD+AI. "
    "This is a draft for your manuscript and not the official form of either. "
    "**Known** is what the study recorded. **Authors** marks what only you can state."
)
TOPICS = {
    "Title and introduction": {
        "Title and abstract": "Say that this is a study of an AI model, and of which kind.",
        "Aim and intended use": "The clinical problem, earlier work, who would use the model, and at which step.",
    },
    "Data": {
        "Design and setting": "Prospective or retrospective; the centres; the first and last dates.",
        "Sources and exclusions": "Who was eligible, and whether patients were consecutive.",
        "Imaging": "Scanners, probes and settings; who scanned; how images were chosen.",
        "Reference standard": "How each label was found (such as biopsy or follow-up), by whom, and what they knew.",
        "Masks and readers": "If used: who drew or read, their experience, what they knew, and their agreement.",
        "Privacy and missing data": "How the scans were de-identified, and why any data are missing.",
        "Sample size": "Why this size is enough.",
        "Partitions": "Whether test results were seen before the final analysis.",
    },
    "Model": {
        "Preprocessing and encoders": "Any processing before the scans were given to bus-graph.",
        "Heads and their training": "Any models that were tried and are not in this report.",
        "Output and threshold": "Why this threshold suits the intended use.",
        "Software": "The hardware.",
    },
    "Evaluation": {
        "Statistics": "Which comparison was the primary one, and whether it was planned.",
        "Patients and their flow": "Clinical details that the table lacks.",
        "Performance": "",
        "Calibration": "",
        "Comparison with current practice": "What the model should be compared with.",
        "Clinical use": "The harm of a missed case against that of a needless procedure.",
        "Subgroups and fairness": "Which groups of patients are missing or rare.",
        "Failures and shortcuts": "What the mistakes in errors.html have in common.",
        "External validation": "How the test centres differ from the training centres, or why there is only one.",
    },
    "Discussion and declarations": {
        "Limitations": "Other sources of bias, and what the results mean for practice.",
        "Ethics and registration": "Approval, consent, the protocol, and any involvement of patients.",
        "Funding and interests": "The funders, their role, and conflicts of interest.",
        "Data and code": "Where others can get the data and the model.",
    },
}
"""For each part of a manuscript, its topics and what the authors must add."""


def checklist(context: ReportContext, answers: dict[str, str], tables: list[str]) -> str:
    """The text of `checklist.md`. `answers` are the page's answers, and `tables` names the report's tables."""
    known = _known(context, answers, tables)
    lines = [f"# Checklist: {markdown_text(context.facts.name)}", "", INTRODUCTION]
    for part, topics in TOPICS.items():
        lines += ["", f"## {part}"]
        for topic, missing in topics.items():
            lines += ["", f"### {topic}", ""]
            lines += [f"- [x] **Known:** {markdown_text(line)}" for line in known.get(topic, "").splitlines() if line]
            if missing:
                lines.append(f"- [ ] **Authors:** {missing}")
    return "\n".join(lines) + "\n"


def _known(context: ReportContext, answers: dict[str, str], tables: list[str]) -> dict[str, str]:
    """What the study recorded on each topic, with one point on each line."""
    facts, tested, methods = context.facts, context.tested, paragraphs(context)
    licences = "; ".join(f"{source.name}: {source.licence or 'not recorded'}" for source in facts.cohort.sources)
    task = f"{' from '.join(reversed(context.classes))} in {facts.cohort.organ} ultrasound scans"

    def see(*starts: str) -> str:
        found = [f"tables/{name}.csv" for name in tables if name.startswith(starts)]
        return f"See {series(found, most=12)}." if found else ""

    return {
        "Title and abstract": outline(context),
        "Aim and intended use": f"The task is to tell {task}.",
        "Sources and exclusions": methods["Data"],
        "Imaging": see("by_device"),
        "Sample size": f"We tested {count(len(tested), 'scan')} ({context.tally(tested)}).",
        "Partitions": methods["Partitions"],
        "Preprocessing and encoders": methods["Encoders"],
        "Heads and their training": methods.get("Heads", ""),
        "Output and threshold": methods["Thresholds"],
        "Software": methods.get("Software", ""),
        "Statistics": f"{methods['Statistics']} {methods.get('Clinical analyses', '')}",
        "Patients and their flow": f"{see('table1')} The flow is in figures/flow.pdf.",
        "Performance": "\n".join([*map(" ".join, answers.items()), see("summary", "units")]),
        "Calibration": see("calibration"),
        "Comparison with current practice": see("comparators"),
        "Clinical use": see("utility"),
        "Subgroups and fairness": see("by_"),
        "Failures and shortcuts": see("confusion", "shortcuts", "dice"),
        "External validation": context.design.explanation if context.design.new_sources else "",
        "Limitations": "\n".join(map(str, [*alerts(context.scores), *limits(context.scores)])),
        "Data and code": f"Licences: {licences}. The command: {facts.command}",
    }
