"""How the study was made, written from its recorded facts."""

from collections.abc import Iterator

import pandas as pd

from bus_core.evaluation.bootstrap import REPLICATES
from bus_core.reporting import tables
from bus_core.reporting.context import Block, ReportContext
from bus_core.reporting.sections.flow import exclusions, flow_chart, tally
from bus_core.reporting.tables import Table
from bus_core.reporting.wording import settings
from bus_core.utils.text import count, series

PROTOCOLS = {
    "cv": "{folds}-fold cross-validation",
    "holdout": "{folds} disjoint hold-out splits",
    "leave-source-out": "leave-source-out validation over {folds} sources",
    "external": "external validation of a frozen model",
}
DESIGNS = {
    "cv": "Each scan was tested once, and each fold took its validation scans from the rest.",
    "holdout": "No scan was tested twice, and not every scan was tested.",
    "leave-source-out": "Each source was tested by models that were trained and validated on the others.",
    "external": "Nothing was trained or chosen on these scans.",
}
MAX_DESCRIBED = 10


def _protocol(context: ReportContext) -> str:
    return PROTOCOLS[context.facts.protocol].format(folds=context.folds)


def _sentence(text: str) -> str:
    return text.strip().removesuffix(".") + "."


def outline(context: ReportContext) -> str:
    """The line under the title."""
    scans = context.comparison.scans
    sources = series(sorted(scans["source"].unique()), most=4)
    parts = [f"{count(len(scans), 'scan')} ({tally(scans)}) from {sources}", _protocol(context)]
    if (entries := len(context.analysis.ranked)) > 1:
        parts.append(f"{entries:,} ranked entries, each an encoder with a head")
    return " · ".join(parts)


def _data(context: ReportContext) -> str:
    cohort, scans = context.facts.cohort, context.comparison.scans
    text = f"We used {count(len(scans), 'breast ultrasound scan')} ({tally(scans)}) from "
    text += series((source.name + " (simulated)" * source.simulated for source in cohort.sources), most=20) + "."
    if excluded := exclusions(context):
        reasons = "; ".join(f"{reason}: {n:,}" for reason, n in excluded.items())
        text += f" Of {count(cohort.found, 'image')} found, we left out {sum(excluded.values()):,} ({reasons})."
    text += (
        f" Scans of one patient and near-duplicates ({count(cohort.duplicate_groups, 'set')}) were joined "
        f"into {count(scans['group'].nunique(), 'group')}."
    )
    if anonymous := [source.name for source in cohort.sources if not source.has_patients]:
        text += (
            f" Patients are not identified in {series(anonymous)}, so one patient's scans may lie in several groups."
        )
    text += f" The protocol was {_protocol(context)}"
    if context.facts.protocol != "external":
        text += f", with seed {context.facts.seed}, and no group lay on both sides of a split"
    text += f". {DESIGNS[context.facts.protocol]}"
    if failed := len(context.comparison.failures):
        text += f" Results are missing for {count(failed, 'job')} (one encoder on one fold) that failed."
    return text


def _encoders(context: ReportContext) -> str:
    described = [name for name in context.encoders if name in context.facts.encoders]
    parts = [f"Encoder {name}: {_sentence(context.facts.encoders[name])}" for name in described[:MAX_DESCRIBED]]
    if len(described) > MAX_DESCRIBED:
        parts.append(f"The other {len(described) - MAX_DESCRIBED} encoders are in tables/models.csv.")
    return " ".join(parts)


def _heads(context: ReportContext) -> str:
    heads = context.comparison.heads.query("experiment == '' and not leaks").drop_duplicates("head")
    return " ".join(f"Head {head.head}: {_sentence(head.description)}" for head in heads.itertuples())


def _statistics(context: ReportContext) -> str:
    text = f"Malignant is the positive class, called from a probability of {context.facts.threshold:.3g}. "
    if context.folds > 1:
        text += "Headline figures are means over the test folds. "
    text += (
        f"Intervals are 95% percentile intervals from {REPLICATES:,} bootstrap draws of the "
        f"{count(context.analysis.bootstrap.groups, 'tested group')}. They cover the sampling of test scans, "
        "not the variation from training again."
    )
    if len(context.analysis.ranked) > 1:
        text += (
            f" Differences in {context.metric_name} were paired on the same scans and draws, tested two-sided against "
            "their bootstrap standard error, and corrected by Holm's method within each family of comparisons. The "
            "best baseline, an encoder's best head and the threshold for a target sensitivity were chosen on each "
            "fold's own validation scans."
        )
    return text


def paragraphs(context: ReportContext) -> list[str]:
    software = ", ".join(f"{name} {version}" for name, version in context.facts.versions.items())
    parts = [_data(context), _encoders(context), _heads(context), _statistics(context)]
    return [part for part in [*parts, software and f"Software: {software}."] if part]


def blocks(context: ReportContext) -> Iterator[Block]:
    yield from paragraphs(context)
    yield flow_chart(context)
    yield _sources(context)
    if not context.comparison.heads.empty:
        yield _models(context)


def _sources(context: ReportContext) -> Table:
    counts = context.comparison.scans.groupby("source").agg(
        scans=("label", "size"), malignant=("label", "sum"), groups=("group", "nunique")
    )
    facts = [source.model_dump(exclude={"simulated"}) for source in context.facts.cohort.sources]
    frame = pd.DataFrame(facts).rename(columns={"name": "source"}).join(counts, on="source")
    frame["licence"] = frame["licence"].replace("", "not recorded")
    columns = [
        tables.text("Source", "source", aside="citation"),
        tables.text("Licence", "licence"),
        *(tables.whole(name.capitalize(), name) for name in counts),
    ]
    caption = f"The fingerprint of the data is {context.facts.cohort.fingerprint}."
    return Table("sources", "Sources", caption, frame, columns, most=20)


def _models(context: ReportContext) -> Table:
    heads = context.in_encoder_order(context.comparison.heads).sort_values("experiment", kind="stable")
    frame = heads[["encoder", "head", "kind", "description", "uses_graph", "experiment", "leaks"]].assign(
        settings=heads["settings"].map(settings), encoder_description=heads["encoder"].map(context.facts.encoders)
    )
    most = max(1, ((frame["encoder"] == frame["encoder"].iloc[0]) & (frame["experiment"] == "")).sum())
    columns = [tables.ENCODER, tables.HEAD, tables.text("Settings", "settings")]
    return Table("models", "Settings of the heads", "As configured, before any tuning.", frame, columns, most)
