"""The tables from which every other number can be recomputed. Only here may a file be named."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bus_core.data.locations import LocalScan
from bus_core.evaluation.cases import probabilities_of
from bus_core.evaluation.metrics import AT_THRESHOLD, METRICS
from bus_core.evaluation.scores import Scores
from bus_core.reporting.render.marks import marked
from bus_core.results.comparison import ENTRY, Comparison
from bus_core.utils.outputs import set_aside, written_files
from bus_core.utils.progress import say
from bus_core.utils.text import count, series

NAMING_FILES = ("folds.csv", "predictions.csv", "suspects.csv", "errors.html")
"""The files that name scans. The first lists the most scans."""


def results(scores: Scores) -> pd.DataFrame:
    """A row for each method and fold."""
    table = scores.results.join(scores.methods[["experiment", "leaks", "ranked"]], on="entry").drop(columns="entry")
    table = marked(table.assign(edges=table["edges"].round().astype("Int64")), scores.facts)
    if scores.target.is_binary:
        figures, last = METRICS, ["threshold", *AT_THRESHOLD.values()]
    else:
        figures, last, table = scores.measures, [], table.drop(columns=["threshold", "benign", "malignant"])
    first = [*ENTRY, "fold", *figures, "homophily"]
    return table[[*first, *table.columns.drop([*first, *last]), *last]]


def predictions(scores: Scores, local: Mapping[str, LocalScan]) -> pd.DataFrame:
    """A row for each method and test scan. A clip has one row."""
    heads, target = scores.methods[[*ENTRY, "leaks"]], scores.target
    table = scores.comparison.predictions.query("split == 'test'").merge(_scans(scores, local)).merge(heads)
    answers = table[["probability"]]
    if not target.is_binary:
        each = probabilities_of(table).reshape(-1, len(target))
        answers = pd.DataFrame(each, columns=[f"probability_{name}" for name in target.classes])
        answers["decision"] = [target.name_of(label) for label in each.argmax(axis=1)]
    first = table[["file", "source", "group", "label", *ENTRY, "fold"]].join([answers, table["leaks"]])
    return marked(first, scores.facts).join(table[["patient", "lesion"]])


def suspects(scores: Scores, found: pd.DataFrame, local: Mapping[str, LocalScan]) -> pd.DataFrame:
    """The rows of `evaluation.labels.suspects`, in their order, under the user's own names."""
    named = _scans(scores, local).loc[found["scan"], ["file", "source", "group", "patient", "label"]]
    figures = found[["label_probability", "suggested", "suggested_probability", "against", "methods"]]
    table = named.set_axis(found.index).join(figures.assign(suggested=found["suggested"].map(scores.target.name_of)))
    return marked(table, scores.facts)


def folds(scores: Scores, local: Mapping[str, LocalScan]) -> pd.DataFrame:
    """A row for each fold and each scan that takes part in it."""
    table = scores.comparison.folds.merge(_scans(scores, local))[["file", "fold", "split"]]
    return marked(table.sort_values(["fold", "file"], ignore_index=True), scores.facts)


def _scans(scores: Scores, local: Mapping[str, LocalScan]) -> pd.DataFrame:
    """The scans under the user's own names. A scan that is not on this machine keeps its ids."""
    scans = scores.comparison.scans.set_index("scan", drop=False).rename_axis(None)
    names = pd.DataFrame(local.values(), list(local), LocalScan._fields)[["file", "patient", "lesion"]].astype(str)
    scans = scans.assign(file=scans["scan"], label=scans["label"].map(scores.facts.cohort.target.name_of))
    scans.update(names.mask(names == ""))
    return scans


def keep_file_names(draft: Path, out: Path, missing: set[str]) -> None:
    """Keep the files in `out` that name scans for which the new files in `draft` have only the ids `missing`.

    The old files stay in place if the predictions are the same. Otherwise they are kept under other names.
    """
    if not missing:
        return
    problem = f"The files of {count(len(missing), 'scan')} have moved, have changed or are not on this machine"
    names = [name for name in NAMING_FILES if (out / name).is_file() and (draft / name).is_file()]
    written = written_files(out, "report")
    if names and missing & (_words(draft / names[0]) - _words(out / names[0])):
        unedited = [name for name in names if out / name in written]
        if "predictions.csv" in unedited and _predictions_in(out).equals(_predictions_in(draft)):
            for name in unedited:
                shutil.copyfile(out / name, draft / name)
            say(f"{problem}. The report keeps its earlier {series(unedited)}, with their names.", public=True)
            return
        for name in unedited:
            set_aside(out / name)
    say(f"{problem}, so the new {series(NAMING_FILES)} give ids in place of their names.", public=True)


def _words(file: Path) -> set[str]:
    return set(re.findall(r"\w+", file.read_text(encoding="utf-8", errors="replace")))


def _predictions_in(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "predictions.csv").filter(regex=f"^(group|label|{'|'.join(ENTRY)}|fold|probability.*)$")


def without_file_names(comparison: Comparison, local: Mapping[str, LocalScan]) -> Comparison:
    """An error message may quote a scan's path, and the page is shared: put the scan's id in its place."""
    reasons = comparison.failures["reason"]
    everything = "\n".join(reasons)
    quoted = {scan: one.file for scan, one in local.items() if one.file.name in everything}
    ids = {str(path): scan for scan, path in quoted.items()}
    # A DICOM file may be called just 12, and a 12 in a sentence is more likely a count.
    ids |= {path.name: scan for scan, path in quoted.items() if not path.name.isdigit()}
    if not ids:
        return comparison
    names = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, sorted(ids, key=len, reverse=True)))})(?!\w)")
    reasons = reasons.map(lambda reason: names.sub(lambda found: f"scan {ids[found[0]]}", reason))
    return replace(comparison, failures=comparison.failures.assign(reason=reasons))
