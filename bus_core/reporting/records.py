"""The tables from which every other number can be recomputed. Only here may a file be named."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bus_core.data.locations import LocalScan
from bus_core.evaluation.metrics import AT_THRESHOLD, METRICS
from bus_core.evaluation.scores import Scores
from bus_core.results.comparison import ENTRY, Comparison


def results(scores: Scores) -> pd.DataFrame:
    """A row for each entry and fold."""
    first = [*ENTRY, "fold", *METRICS, "homophily"]
    table = scores.results.join(scores.entries[["experiment", "leaks", "ranked"]], on="entry")
    table = table.assign(edges=table["edges"].round().astype("Int64"), simulated=scores.simulated)
    last = ["threshold", *AT_THRESHOLD.values()]
    return table[[*first, *table.columns.drop([*first, *last, "entry"]), *last]]


def predictions(scores: Scores, local: Mapping[str, LocalScan]) -> pd.DataFrame:
    """A row for each entry and test scan."""
    heads = scores.entries[[*ENTRY, "leaks"]]
    table = scores.comparison.predictions.query("split == 'test'").merge(_scans(scores, local)).merge(heads)
    first = ["file", "source", "group", "label", *ENTRY, "fold", "probability", "leaks"]
    return table.assign(simulated=scores.simulated)[[*first, "simulated", "patient", "lesion"]]


def folds(scores: Scores, local: Mapping[str, LocalScan]) -> pd.DataFrame:
    """A row for each fold and each scan that takes part in it."""
    table = scores.comparison.folds.merge(_scans(scores, local))[["file", "fold", "split"]]
    return table.sort_values(["fold", "file"], ignore_index=True).assign(simulated=scores.simulated)


def _scans(scores: Scores, local: Mapping[str, LocalScan]) -> pd.DataFrame:
    """With the user's own names. Ids take their place for a scan that is not on this machine."""
    scans = scores.comparison.scans
    known = [local.get(scan) or LocalScan(Path(scan)) for scan in scans["scan"]]
    return scans.assign(
        file=[str(one.file) for one in known],
        **{
            name: [getattr(one, name) or key for one, key in zip(known, scans[name], strict=True)]
            for name in ("patient", "lesion")
        },
        label=scans["label"].map(dict(enumerate(scores.facts.cohort.classes))),
    )


def without_file_names(comparison: Comparison, local: Mapping[str, LocalScan]) -> Comparison:
    """An error message may quote a scan's path, and the page is shared: put the scan's id in its place."""
    notes, reasons = comparison.facts.notes, comparison.failures["reason"]
    everything = "\n".join([*notes, *reasons])
    quoted = {scan: one.file for scan, one in local.items() if one.file.name in everything}
    ids = {str(path): scan for scan, path in quoted.items()}
    # A DICOM file may be called just 12, and a 12 in a sentence is more likely a count.
    ids |= {path.name: scan for scan, path in quoted.items() if not path.name.isdigit()}
    if not ids:
        return comparison
    names = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, sorted(ids, key=len, reverse=True)))})(?!\w)")

    def scrub(text: str) -> str:
        return names.sub(lambda found: f"scan {ids[found[0]]}", text)

    facts = comparison.facts.model_copy(update={"notes": [scrub(note) for note in notes]})
    return replace(comparison, facts=facts, failures=comparison.failures.assign(reason=reasons.map(scrub)))
