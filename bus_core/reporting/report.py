"""The report of a comparison: one page, and its tables and figures as files."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bus_core.evaluation.analysis import Analysis
from bus_core.reporting import records
from bus_core.reporting.answer import answer
from bus_core.reporting.cautions import alerts, limits
from bus_core.reporting.charts import FORMATS, Chart, house_style
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.manuscript import markdown_text, to_latex, to_markdown
from bus_core.reporting.sections import (
    contrasts,
    experiments,
    homophily,
    methods,
    reference,
    results,
    training,
    tuning,
    weaknesses,
)
from bus_core.reporting.tables import Table
from bus_core.reporting.wording import SIMULATED
from bus_core.results.comparison import Comparison
from bus_core.utils.outputs import replacing
from bus_core.utils.pages import data_uri, render
from bus_core.utils.safe_csv import write_csv

SECTIONS = {
    "Results": results.blocks,
    "Encoders": contrasts.encoder_blocks,
    "Graph or no graph": contrasts.graph_blocks,
    "Homophily": homophily.blocks,
    "Where it fails": weaknesses.blocks,
    "Training": training.blocks,
    "Tuning": tuning.blocks,
    "Side experiments": experiments.blocks,
    "Methods": methods.blocks,
    "Published figures": reference.blocks,
}
"""A section that yields nothing is left out."""


def write_report(comparison: Comparison, out: Path, files: Mapping[str, Path]) -> None:
    """Write `index.html` and its files into `out`. `files` maps scan ids to local paths, where known."""
    context = ReportContext(Analysis(records.without_file_names(comparison, files)))
    scores = context.analysis.scores
    with replacing(out, "report") as draft, house_style():
        write_csv(records.results(scores), draft / "results.csv")
        write_csv(records.predictions(scores, files), draft / "predictions.csv")
        sections = {
            title: [_publish(block, draft, scores.simulated) for block in blocks(context)]
            for title, blocks in SECTIONS.items()
        }
        paragraphs = "\n\n".join(markdown_text(paragraph) for paragraph in methods.paragraphs(context))
        (draft / "methods.md").write_text(paragraphs + "\n", encoding="utf-8")
        render(
            "report.html",
            draft / "index.html",
            facts=context.facts,
            outline=methods.outline(context),
            cautions=[*alerts(scores), *limits(scores)],
            answer=answer(context),
            sections={title: blocks for title, blocks in sections.items() if blocks},
            formats=FORMATS,
        )


def _publish(block: Block, folder: Path, simulated: bool) -> dict[str, object]:
    """Write a block's files, and return what the page needs of it."""
    if isinstance(block, Table):
        return {"table": _publish_table(block, folder / "tables", simulated and not block.published)}
    if isinstance(block, Chart):
        if simulated:
            block.stamp(SIMULATED)
        block.save(folder / "figures")
        block.figure.clear()
        picture = data_uri((folder / "figures" / f"{block.name}.png").read_bytes())
        return {"chart": block, "picture": picture, "inches": block.figure.get_figwidth()}
    return {"paragraph": block}


def _publish_table(table: Table, folder: Path, simulated: bool) -> Table:
    if simulated:
        table = replace(table, caption=f"Simulated data. {table.caption}")
    frame = table.frame.drop(columns="entry", errors="ignore").assign(simulated=simulated)
    write_csv(frame, folder / f"{table.name}.csv")
    (folder / f"{table.name}.md").write_text(to_markdown(table), encoding="utf-8")
    (folder / f"{table.name}.tex").write_text(to_latex(table), encoding="utf-8")
    return table
