"""A reporting checklist, on the topics of CLAIM and TRIPOD+AI in our own words."""

from bus_core.reporting.cautions import alerts, limits
from bus_core.reporting.context import ReportContext
from bus_core.reporting.markdown import markdown_text
from bus_core.reporting.sections.methods import outline, paragraphs
from bus_core.utils.text import count, series

INTRODUCTION = (
    "The topics follow two guidelines for reports of imaging and prediction models, CLAIM and TRIPOD+AI. "
    "This is a draft for your manuscript and not the official form of either. "
    "**Known** is what the study recorded. **Authors** marks what only you can state."
)


def checklist(context: ReportContext, answers: dict[str, str], tables: list[str]) -> str:
    """The text of `checklist.md`. `answers` are those of the page, and `tables` names the tables that it has."""
    lines = [f"# Checklist: {markdown_text(context.facts.name)}", "", INTRODUCTION]
    for part, topics in _topics(context, answers, tables).items():
        lines += ["", f"## {part}"]
        for topic, known, missing in topics:
            lines += ["", f"### {topic}", ""]
            lines += [f"- [x] **Known:** {markdown_text(line)}" for line in known.splitlines() if line.strip()]
            lines += [f"- [ ] **Authors:** {markdown_text(missing)}"] if missing else []
    return "\n".join(lines) + "\n"


def _topics(
    context: ReportContext, answers: dict[str, str], tables: list[str]
) -> dict[str, list[tuple[str, str, str]]]:
    """For each part of a manuscript: a topic, what is known (a point on each line), and what the authors must add."""
    facts, scores, methods = context.facts, context.analysis.scores, paragraphs(context)
    negative, positive = context.classes
    external = facts.protocol in ("external", "leave-source-out")
    tested = context.comparison.scans.iloc[scores.tested]
    licences = "; ".join(f"{source.name}: {source.licence or 'not recorded'}" for source in facts.cohort.sources)

    def see(*starts: str) -> str:
        found = [f"tables/{name}.csv" for name in tables if name.startswith(starts)]
        return f"See {series(found, most=12)}." if found else ""

    return {
        "Title and introduction": [
            ("Title and abstract", outline(context), "Say that this is a study of an AI model, and of which kind."),
            (
                "Aim and intended use",
                f"The task is to tell {positive} from {negative} in {facts.cohort.organ} ultrasound scans.",
                "The clinical problem, earlier work, who would use the model, and at which step of care.",
            ),
        ],
        "Data": [
            ("Design and setting", "", "Prospective or retrospective; the centres; the first and last dates."),
            ("Sources and exclusions", methods["Data"], "Who was eligible, and whether patients were consecutive."),
            ("Imaging", see("by_device"), "Scanners, probes and settings; who scanned; how images were chosen."),
            (
                "Reference standard",
                "",
                "How each label was found (such as biopsy or follow-up), by whom, and what they knew.",
            ),
            (
                "Masks and readers",
                "",
                "If used: who drew or read, their experience, what they knew, and their agreement.",
            ),
            ("Privacy and missing data", "", "How the scans were de-identified, and why any data are missing."),
            (
                "Sample size",
                f"We tested {count(len(tested), 'scan')}, {tested['label'].sum():,} of them {positive}.",
                "Why this size is enough.",
            ),
            ("Partitions", methods["Partitions"], "Whether test results were seen before the final analysis."),
        ],
        "Model": [
            (
                "Preprocessing and encoders",
                methods.get("Encoders", ""),
                "Any processing before the scans were given to bus-graph.",
            ),
            (
                "Heads and their training",
                methods.get("Heads", ""),
                "Any models that were tried and are not in this report.",
            ),
            ("Output and threshold", methods["Thresholds"], "Why this threshold suits the intended use."),
            ("Software", methods.get("Software", ""), "The hardware."),
        ],
        "Evaluation": [
            (
                "Statistics",
                f"{methods['Statistics']} {methods.get('Clinical analyses', '')}",
                "Which comparison was the primary one, and whether it was planned.",
            ),
            (
                "Patients and their flow",
                f"{see('table1')} The flow is in figures/flow.pdf.",
                "Clinical details that the table lacks.",
            ),
            (
                "Performance",
                "\n".join([*(f"{question} {reply}" for question, reply in answers.items()), see("summary", "units")]),
                "",
            ),
            ("Calibration", see("calibration"), ""),
            ("Comparison with current practice", see("comparators"), "What the model should be compared with."),
            ("Clinical use", see("utility"), "The harm of a missed case against that of a needless procedure."),
            ("Subgroups and fairness", see("by_"), "Which groups of patients are missing or rare."),
            (
                "Failures and shortcuts",
                see("confusion", "shortcuts", "dice"),
                "What the mistakes in errors.html have in common.",
            ),
            (
                "External validation",
                "The test scans come from other sources than the training scans."
                if facts.protocol == "leave-source-out"
                else "",
                "How the test centres differ from the training centres."
                if external
                else "Test at another centre, or say why not.",
            ),
        ],
        "Discussion and declarations": [
            (
                "Limitations",
                "\n".join([*alerts(scores), *limits(scores)]),
                "Other sources of bias, and what the results mean for practice.",
            ),
            ("Ethics and registration", "", "Approval, consent, the protocol, and any involvement of patients."),
            ("Funding and interests", "", "The funders, their role, and conflicts of interest."),
            (
                "Data and code",
                f"Licences: {licences}. The command: {facts.command}",
                "Where others can get the data and the model.",
            ),
        ],
    }
