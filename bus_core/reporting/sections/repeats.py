"""Further seeds, and sweeps over the share of labels or of wrong labels.

The folds of all seeds are analysed as the folds of one study. Each bootstrap draw gives a group the same weight in all
of them, so more seeds average out the luck of a split, and do not pass for more patients.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bus_core.config import SWEEPS
from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.bootstrap import ALPHA, differences, holm
from bus_core.evaluation.scores import Scores
from bus_core.reporting.findings.context import Block, ReportContext
from bus_core.reporting.render import tables
from bus_core.reporting.render.charts import COLOURS, MARKERS, Chart, Look, key, panels, wrapped
from bus_core.reporting.render.tables import Cell, Column, Table
from bus_core.reporting.render.wording import head_name, method_name, number, percent
from bus_core.results.comparison import ENTRY, Comparison
from bus_core.utils.text import count, series

AXES = {"labels": "Training groups with labels", "noise": "Training groups with wrong labels"}
MAX_ENCODERS = 3
MAX_NAMED = 6


def seeds(context: ReportContext) -> Iterator[Block]:
    comparison = context.comparison
    if len(numbers := _seeds(comparison)) < 2:
        return
    analysis = _pooled(comparison, "", 0)
    methods = analysis.scores.preferred.query("complete and not leaks").sort_values(
        "listed", ascending=False, kind="stable"
    )
    if methods.empty:
        return
    folds = analysis.by_fold[methods.index]
    pooled, by_seed = folds.mean(axis=1), np.nanmean(folds.value.reshape(len(methods), len(numbers), -1), axis=2)
    # The reference is chosen on validation scans, so the differences from it are not inflated.
    leads, others = by_seed - by_seed[0], np.arange(1, len(methods))
    gaps = differences(pooled, others, 0 * others, analysis.bootstrap.groups).set_index(methods.index[1:])
    frame = methods[ENTRY].assign(
        **pooled.columns(context.metric), **_spread("seed", by_seed), **_spread("lead", leads)
    )
    frame = frame.join(gaps.drop(columns=["first_score", "second_score"]))
    columns = [*tables.METHOD_COLUMNS, tables.number(context.metric_name, context.metric), _range("By seed", "seed")]
    columns += [tables.number("Difference", "difference", "+.3f"), _range("Difference by seed", "lead", "+.3f")]
    if context.scores.has_validation_thresholds:
        rows = _rows(comparison, "", 0).groupby("seed")
        each = pd.concat(Scores(replace(comparison, predictions=own)).summary for _, own in rows).groupby(ENTRY)
        for rate in ("sensitivity", "specificity"):
            ends = each[f"{rate}_at_threshold"].agg(["min", "max"]).add_prefix(f"{rate}_")
            frame = frame.join(ends, on=ENTRY)
            columns.append(_range(f"{rate.capitalize()} by seed", rate, ".2f"))

    first, changed = frame.iloc[0], int(((leads.min(1) < 0) & (leads.max(1) > 0)).sum())
    text = (
        f"The study was repeated with the seeds {series(map(str, numbers))}, which decide the folds and all training. "
        f"Over all of them, {method_name(methods.iloc[0])} is best on validation scans. Its test "
        f"{context.metric_name} is {number(first[context.metric])}, and goes from {number(first['seed_min'])} to "
        f"{number(first['seed_max'])} with the seed."
    )
    if len(others):
        text += f" The seed decides whether it is ahead of {changed} of the {count(len(others), 'other method')}."
    yield f"{text} The sections without seeds in their captions show seed {numbers[0]}."
    caption = (
        "Test scores, as means over all folds and seeds with 95% intervals. By seed gives the lowest and the highest "
        "seed. Differences are from the first row. Rates are at each seed's own threshold."
    )
    yield Table("seeds", "All seeds together", caption, frame, columns)


def sweeps(context: ReportContext) -> Iterator[Block]:
    comparison = context.comparison
    points = set(comparison.repeats.query("sweep != ''")[["sweep", "value"]].itertuples(index=False, name=None))
    analyses = {point: _pooled(comparison, *point) for point in [("", 0.0), *points] if points}
    # A failed job may have left a point without a method that has all folds and seeds.
    results = {point: _point(own) for point, own in analyses.items() if own.scores.methods["complete"].any()}
    if ("", 0.0) not in results or len(results) < 2:
        return
    results |= {(sweep, SWEEPS[sweep]): results["", 0.0] for sweep, _ in points}
    frame, gains = (
        pd.concat({point: results[point][part] for point in sorted(results)[1:]}, names=["sweep", "value"])
        .reset_index(level=[0, 1])
        .reset_index(drop=True)
        for part in (0, 1)
    )
    if ("labels", 1) in results:  # No noise is the same point as all labels, and must not be tested twice.
        gains = gains.query("sweep == 'labels' or value > 0").copy()
    gains["p_holm"] = holm(gains["p"].fillna(1))
    gains["significant"] = gains["p_holm"] < ALPHA
    over = "all folds and seeds" if len(_seeds(comparison)) > 1 else "the folds"
    if not gains.empty:
        yield _verdict(gains)
    caption = (
        f"Test AUC, as the mean over {over}. Only the training labels change: the validation and test scans keep their "
        "true labels, and a scan that loses its label stays in the graph. Dashed lines have a random graph."
    )
    if (encoders := frame["encoder"].nunique()) > MAX_ENCODERS:
        caption += f" The leading {MAX_ENCODERS} of {encoders} encoders; tables/sweep.csv has all."
    yield Chart("sweep", "Fewer labels, and wrong labels", caption, _figure(context, frame))
    columns = [tables.text("Sweep", "sweep"), tables.number("Share", "value", "g"), *tables.METHOD_COLUMNS]
    frame, caption = frame.drop(columns=["uses_graph", "is_random"]), f"Means over {over}, with 95% intervals."
    yield Table(
        "sweep", "Test AUC in the sweep", caption, frame, [*columns, tables.number("AUC", "auc")], on_page=False
    )
    if not gains.empty:
        columns += [tables.text("Control", "control"), *tables.DIFFERENCE_COLUMNS]
        yield Table("sweep_gains", "Each graph head minus its controls", caption, gains, columns, on_page=False)


def _seeds(comparison: Comparison) -> list[int]:
    return list(dict.fromkeys([comparison.facts.seed, *comparison.repeats["seed"]]))


def _rows(comparison: Comparison, sweep: str, value: float) -> pd.DataFrame:
    """The predictions of all seeds at one point. The sweep "" is the study with its labels as they are."""
    repeats = comparison.repeats
    rows = repeats[(repeats["sweep"] == sweep) & (repeats["value"] == value)].drop(columns=["sweep", "value"])
    return rows if sweep else pd.concat([comparison.predictions.assign(seed=comparison.facts.seed), rows])


def _pooled(comparison: Comparison, sweep: str, value: float) -> Analysis:
    rows, facts, numbers = _rows(comparison, sweep, value), comparison.facts, _seeds(comparison)
    rows = rows.assign(fold=rows["fold"] + len(facts.fold_names) * pd.Index(numbers).get_indexer(rows["seed"]))
    facts = facts.model_copy(update={"fold_names": facts.fold_names * len(numbers)})
    return Analysis(replace(comparison, facts=facts, predictions=rows.reset_index(drop=True)))


def _spread(name: str, by_seed: np.ndarray) -> dict[str, np.ndarray]:
    return {f"{name}_min": by_seed.min(1), f"{name}_max": by_seed.max(1), f"{name}_sd": by_seed.std(1, ddof=1)}


def _range(title: str, name: str, spec: str = ".3f") -> Column:
    def cell(row: tables.TableRow) -> Cell:
        return Cell(f"{number(row[f'{name}_min'], spec)} to {number(row[f'{name}_max'], spec)}")

    return Column(title, cell, numeric=True)


def _point(analysis: Analysis) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each method's AUC, and each graph head's differences from the linear probes and from its own random graph."""
    methods = analysis.scores.methods.query("complete and not leaks")
    estimate = analysis.draw([analysis.scores.cases[method] for method in methods.index], ["auc"])["auc"].mean(axis=1)
    methods = methods.reset_index(drop=True).reset_index(names="row")
    methods["is_random"] = methods["settings"].map(lambda own: own.get("graph") == "random")
    pairs = methods.query("uses_graph and not is_random").merge(methods, on="encoder", suffixes=("", "_of"))
    pairs = pairs.query("kind_of == 'linear' or (is_random_of and kind_of == kind and context_of == context)")
    gains = differences(estimate, pairs["row"], pairs["row_of"], analysis.bootstrap.groups)
    pairs = pairs[ENTRY].assign(control=pairs["head_of"])
    frame = methods[[*ENTRY, "uses_graph", "is_random"]].assign(**estimate.columns("auc"))
    return frame, pairs.reset_index(drop=True).join(gains)


def _verdict(gains: pd.DataFrame) -> str:
    wins = gains.assign(wins=gains["significant"] & (gains["difference"] > 0))
    won = wins.groupby(["sweep", "value", *ENTRY], as_index=False)["wins"].all().query("wins")
    places = [
        f"{row.encoder} with {row.head}/{row.context} at {row.sweep} {percent(row.value)}" for row in won.itertuples()
    ]
    more = f", and {len(places) - MAX_NAMED} more" if len(places) > MAX_NAMED else ""
    answer = f"These beat all their controls: {'; '.join(places[:MAX_NAMED])}{more}."
    return (
        f"{answer if places else 'At no point does a graph head beat all its controls.'} A head's controls are the "
        "linear probe and the same head on a random graph, where the study has them. The paired tests have Holm's "
        f"correction for all {len(gains)} comparisons."
    )


def _figure(context: ReportContext, frame: pd.DataFrame) -> Figure:
    frame = frame.assign(name=[head_name(row) for row in frame.to_dict("records")])
    encoders = [name for name in context.encoders if name in set(frame["encoder"])][:MAX_ENCODERS]
    lines = frame.drop_duplicates("name")
    looks: dict[str, Look] = {
        name: {"color": colour, "marker": marker, "linestyle": "--" if is_random else "-"}
        for name, is_random, colour, marker in zip(lines["name"], lines["is_random"], cycle(COLOURS), cycle(MARKERS))
    }
    names, height = frame["sweep"].unique(), 2.4 * len(encoders) + 0.2 * (len(looks) // 3 + 1)
    figure, grid = panels(len(encoders), len(names), height, sharey="row")
    for encoder, row in zip(encoders, grid, strict=True):
        for sweep, axes in zip(names, row, strict=True):
            own = frame[(frame["encoder"] == encoder) & (frame["sweep"] == sweep)]
            for name, line in own.groupby("name", sort=False):
                axes.plot(line["value"], line["auc"], **looks[str(name)])
            axes.set(xlabel=AXES[sweep], title=wrapped(encoder, 50), xscale="log" if sweep == "labels" else "linear")
            axes.set_xticks(shares := own["value"].unique(), list(map(percent, shares)))
            axes.minorticks_off()
        row[0].set_ylabel("Test AUC")
    key(figure, looks, columns=3)
    return figure
