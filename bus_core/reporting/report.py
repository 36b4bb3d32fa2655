"""The report of a comparison: one page, and its tables and figures as files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from bus_core.data.locations import LocalScan
from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.labels import suspects
from bus_core.reporting import records
from bus_core.reporting.findings.answer import answer
from bus_core.reporting.findings.cautions import alerts, limits
from bus_core.reporting.findings.checklist import checklist
from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.findings.methods import outline, paragraphs
from bus_core.reporting.pages.mistakes import write_mistakes
from bus_core.reporting.render.charts import FORMATS, Chart, find_fonts, house_style
from bus_core.reporting.render.latex import to_latex
from bus_core.reporting.render.marks import marked, warning
from bus_core.reporting.render.tables import CLASS_COLUMNS, Table
from bus_core.reporting.sections import (
    clinical,
    contrasts,
    experiments,
    homophily,
    lesions,
    readers,
    repeats,
    results,
    study,
    training,
    weaknesses,
)
from bus_core.reporting.sections.reference import published_figures
from bus_core.results.comparison import Comparison
from bus_core.utils.outputs import replacing
from bus_core.utils.pages import data_uri, render
from bus_core.utils.progress import say
from bus_core.utils.safe_csv import write_csv
from bus_core.utils.text import markdown_text

SECTIONS = {
    "Results": results.blocks,
    "Classes": results.classes,
    "Readers": readers.blocks,
    "Comparators": clinical.comparators,
    "Clinical use": clinical.use,
    "By lesion and patient": clinical.units,
    "Finding the lesion": lesions.blocks,
    "Shortcuts": clinical.shortcuts,
    "Encoders": contrasts.encoders,
    "Graph or no graph": contrasts.graphs,
    "Fewer labels and wrong labels": repeats.sweeps,
    "Seeds": repeats.seeds,
    "Homophily": homophily.blocks,
    "Where it fails": weaknesses.blocks,
    "Training": training.curves,
    "Tuning": training.searches,
    "Side experiments": experiments.blocks,
    "Data": study.data,
    "Methods": study.methods,
    "Published figures": published_figures,
}
"""A section that yields nothing is left out."""
NEED_A_MODEL = {results.classes, lesions.blocks, clinical.shortcuts, weaknesses.blocks}
CLINICAL = {readers.blocks, clinical.units, clinical.comparators, clinical.use}
"""These sections need a positive class too."""


def write_report(
    comparison: Comparison, out: Path, local: Mapping[str, LocalScan], threshold: float | None = None
) -> None:
    """Write `index.html` and its files into `out`.

    `local` holds the scans that are on this machine, by id. `threshold` is the one that `bus promote` would ship.
    """
    context = ReportContext(Analysis(records.without_file_names(comparison, local)), threshold)
    scores = context.scores
    with replacing(out, "report") as draft, house_style():
        write_csv(records.results(scores), draft / "results.csv")
        write_csv(records.predictions(scores, local), draft / "predictions.csv")
        if not comparison.folds.empty:
            write_csv(records.folds(scores, local), draft / "folds.csv")
        if context.has_model:
            suspected = suspects(scores)
            write_csv(records.suspects(scores, suspected, local), draft / "suspects.csv")
            write_mistakes(context, suspected, local, draft / "errors.html")
        sections: dict[str, list[dict[str, Any]]] = {}
        only_files: list[dict[str, Any]] = []
        for title, section in SECTIONS.items():
            if (section in NEED_A_MODEL and not context.has_model) or (section in CLINICAL and not context.is_clinical):
                continue
            for block in section(context):
                item = _publish(block, context, draft)
                on_page = not isinstance(block, Table) or block.on_page
                (sections.setdefault(title, []) if on_page else only_files).append(item)
        if trouble := [item["no_font"] for items in sections.values() for item in items if item.get("no_font")]:
            say(trouble[0])
        text = "".join(f"\n## {topic}\n\n{markdown_text(text)}\n" for topic, text in paragraphs(context).items())
        _write_markdown(draft / "methods.md", f"# Methods\n{text}", context)
        _write_markdown(draft / "checklist.md", checklist(context, draft), context)
        render(
            "report.html",
            draft / "index.html",
            facts=context.facts,
            has_model=context.has_model,
            outline=outline(context),
            alerts=alerts(scores),
            answer=answer(context),
            limits=limits(scores),
            sections=sections,
            only_files=only_files,
            formats=FORMATS,
        )
        records.keep_file_names(draft, out, set(context.comparison.scans["scan"]) - set(local))


def _write_markdown(file: Path, text: str, context: ReportContext) -> None:
    mark = warning(context.facts)
    file.write_text(f"**{mark}**\n\n{text}" if mark else text, encoding="utf-8")


def _publish(block: Block, context: ReportContext, folder: Path) -> dict[str, Any]:
    """Write a block's files, and return what the page needs of it."""
    if isinstance(block, Table):
        return {"table": _publish_table(block, context, folder / "tables")}
    if isinstance(block, Chart):
        if mark := warning(context.facts):
            block.stamp(mark)
        no_font = find_fonts(block.figure)
        block.save(folder / "figures")
        block.figure.clear()
        picture = data_uri((folder / "figures" / f"{block.name}.png").read_bytes())
        return {"chart": block, "picture": picture, "inches": block.figure.get_figwidth(), "no_font": no_font}
    return {"paragraph": block}


def _publish_table(table: Table, context: ReportContext, folder: Path) -> Table:
    frame = table.frame.drop(columns="entry", errors="ignore").assign(simulated=False)
    if not table.published:
        frame = marked(frame, context.facts)
        table = replace(table, caption=f"{warning(context.facts)} {table.caption}".strip())
    if "head" in (shown := table.shown_rows):  # A head is named with its context only if it uses a graph.
        graph_heads = context.scores.methods.query("uses_graph")["head"]
        table = replace(table, shown=shown.assign(uses_graph=shown["head"].isin(graph_heads)))
    if context.positive and "class" not in frame:
        names = context.target.binary_view().classes
        if not set(names) & (set(frame.columns) - set(CLASS_COLUMNS)):
            frame = frame.rename(columns=dict(zip(CLASS_COLUMNS, names, strict=True)))
    write_csv(frame, folder / f"{table.name}.csv")
    (folder / f"{table.name}.md").write_text(table.to_markdown(), encoding="utf-8")
    (folder / f"{table.name}.tex").write_text(to_latex(table), encoding="utf-8")
    return table
