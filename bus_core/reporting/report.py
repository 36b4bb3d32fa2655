"""The report of a comparison: one page, and its tables and figures as files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bus_core.data.locations import LocalScan
from bus_core.evaluation.analysis import Analysis
from bus_core.reporting import records
from bus_core.reporting.answer import answer
from bus_core.reporting.cautions import alerts, limits
from bus_core.reporting.charts import FORMATS, Chart, house_style
from bus_core.reporting.checklist import checklist
from bus_core.reporting.clinical import parts as clinical
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.latex import to_latex
from bus_core.reporting.markdown import markdown_text, to_markdown
from bus_core.reporting.marks import marked, warning
from bus_core.reporting.mistakes import write_mistakes
from bus_core.reporting.sections import (
    contrasts,
    experiments,
    homophily,
    methods,
    reference,
    results,
    study,
    training,
    tuning,
    weaknesses,
)
from bus_core.reporting.tables import CLASS_COLUMNS, CONTEXT, Table
from bus_core.results.comparison import Comparison
from bus_core.utils.outputs import replacing
from bus_core.utils.pages import data_uri, render
from bus_core.utils.safe_csv import write_csv

SECTIONS = {
    "Results": results.blocks,
    **clinical.SECTIONS,
    "Encoders": contrasts.encoder_blocks,
    "Graph or no graph": contrasts.graph_blocks,
    "Homophily": homophily.blocks,
    "Where it fails": weaknesses.blocks,
    "Training": training.blocks,
    "Tuning": tuning.blocks,
    "Side experiments": experiments.blocks,
    "Data": study.data_blocks,
    "Methods": study.method_blocks,
    "Published figures": reference.blocks,
}
"""A section that yields nothing is left out."""


def write_report(comparison: Comparison, out: Path, local: Mapping[str, LocalScan]) -> None:
    """Write `index.html` and its files into `out`. `local` holds the scans that are on this machine, by id."""
    context = ReportContext(Analysis(records.without_file_names(comparison, local)))
    scores = context.analysis.scores
    with replacing(out, "report") as draft, house_style():
        write_csv(records.results(scores), draft / "results.csv")
        write_csv(records.predictions(scores, local), draft / "predictions.csv")
        if not comparison.folds.empty:
            write_csv(records.folds(scores, local), draft / "folds.csv")
        write_mistakes(scores, local, draft / "errors.html")
        sections: dict[str, list[dict[str, object]]] = {}
        only_files: list[dict[str, object]] = []
        for title, section in SECTIONS.items():
            for block in section(context):
                item = _publish(block, context, draft)
                on_page = not isinstance(block, Table) or block.on_page
                (sections.setdefault(title, []) if on_page else only_files).append(item)
        answers, paragraphs = answer(context), methods.paragraphs(context)
        text = "".join(f"\n## {topic}\n\n{markdown_text(text)}\n" for topic, text in paragraphs.items())
        _write_markdown(draft / "methods.md", f"# Methods\n{text}", context)
        tables = sorted(file.stem for file in draft.glob("tables/*.csv"))
        _write_markdown(draft / "checklist.md", checklist(context, answers, tables), context)
        render(
            "report.html",
            draft / "index.html",
            facts=context.facts,
            outline=methods.outline(context),
            alerts=alerts(scores),
            answer=answers,
            limits=limits(scores),
            sections=sections,
            only_files=only_files,
            formats=FORMATS,
        )
        records.keep_file_names(draft, out, set(comparison.scans["scan"]) - set(local))


def _write_markdown(file: Path, text: str, context: ReportContext) -> None:
    mark = warning(context.facts)
    file.write_text(f"**{mark}**\n\n{text}" if mark else text, encoding="utf-8")


def _publish(block: Block, context: ReportContext, folder: Path) -> dict[str, object]:
    """Write a block's files, and return what the page needs of it."""
    if isinstance(block, Table):
        return {"table": _publish_table(block, context, folder / "tables")}
    if isinstance(block, Chart):
        if mark := warning(context.facts):
            block.stamp(mark)
        block.save(folder / "figures")
        block.figure.clear()
        picture = data_uri((folder / "figures" / f"{block.name}.png").read_bytes())
        return {"chart": block, "picture": picture, "inches": block.figure.get_figwidth()}
    return {"paragraph": block}


def _publish_table(table: Table, context: ReportContext, folder: Path) -> Table:
    frame = table.frame.drop(columns="entry", errors="ignore").assign(simulated=False)
    if not table.published:
        frame = marked(frame, context.facts)
        table = replace(table, caption=f"{warning(context.facts)} {table.caption}".strip())
    entries = context.analysis.scores.entries
    if (entries["context"] == "single").all():
        table = replace(table, columns=[column for column in table.columns if column is not CONTEXT])
    if not set(context.classes) & (set(frame.columns) - set(CLASS_COLUMNS)):
        frame = frame.rename(columns=dict(zip(CLASS_COLUMNS, context.classes, strict=True)))
    write_csv(frame, folder / f"{table.name}.csv")
    (folder / f"{table.name}.md").write_text(to_markdown(table), encoding="utf-8")
    (folder / f"{table.name}.tex").write_text(to_latex(table), encoding="utf-8")
    return table
