"""How numbers and methods are written, the same in sentences, tables and figures."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bus_core.targets import Target
from bus_core.utils.text import count

TableRow = Mapping[str, Any]

MINUS = "\N{MINUS SIGN}"
MISSING = "n/a"
LEAKS = "LEAKS test labels"
METRIC_TITLES = {
    "auc": "AUC",
    "accuracy": "Accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "f1": "F1",
}
CONTEXTS = {
    "single": "In the single context (inductive), a test scan is linked to training scans only, as in real use.",
    "split": "In the split context, the test scans form their own graph, so a score depends on the other test scans.",
    "joint": "In the joint context (transductive), one graph holds all scans, and only the training labels are used.",
}


def heading(name: str) -> str:
    """With a capital first letter, and the others as they are."""
    return name[:1].upper() + name[1:]


def proper_name(name: str) -> str:
    """The name of a subgroup or a comparator, as people write it."""
    return "BI-RADS" if name == "birads" else name


def metric_name(metric: str, target: Target) -> str:
    """For the middle of a sentence."""
    if metric != "auc":
        return metric
    return "AUC" if target.is_binary else "macro AUC"


def noun(scans: pd.DataFrame) -> str:
    """What a row of `Scores.comparison.scans` is. Among stills, a clip counts as one scan."""
    return "clip" if (scans["clip"] != "").all() else "scan"


def amount(scans: pd.DataFrame) -> str:
    """`120 scans`, `30 clips`, or `120 scans and 30 clips`."""
    clips = int((scans["clip"] != "").sum())
    return " and ".join(count(n, name) for name, n in {"scan": len(scans) - clips, "clip": clips}.items() if n)


def number(value: float, spec: str = ".3f") -> str:
    return MISSING if pd.isna(value) else format(value, spec).replace("-", MINUS)


def percent(share: float) -> str:
    """A share that the user gave, not rounded: `90%`, `99.5%`."""
    return f"{100 * share:g}%"


def bounds(row: TableRow, name: str, spec: str = ".3f") -> str:
    """`0.881 to 0.930` from the columns `name_low` and `name_high`; empty where there is no interval."""
    low, high = row.get(f"{name}_low"), row.get(f"{name}_high")
    if low is None or high is None or pd.isna(low):
        return ""
    return f"{number(low, spec)} to {number(high, spec)}"


def with_interval(row: TableRow, name: str, spec: str = ".3f") -> str:
    interval = bounds(row, name, spec)
    return number(row[name], spec) + (f" ({interval})" if interval else "")


def p_value(p: float) -> str:
    return "< 0.001" if p < 0.001 else number(p, ".3f" if p < 0.1 else ".2f")


def corrected_p(row: TableRow) -> str:
    """`p = 0.036`, or `corrected p < 0.001` where Holm's correction changed it."""
    p = p_value(row["p_holm"])
    text = f"p {p if p.startswith('<') else '= ' + p}".replace(" ", "\N{NO-BREAK SPACE}")
    return f"corrected {text}" if row["p_holm"] > row["p"] else text


def difference(row: TableRow) -> str:
    """`+0.031 (+0.002 to +0.060; p = 0.036)`, from a row of `bootstrap.differences`."""
    return f"{number(row['difference'], '+.3f')} ({bounds(row, 'difference', '+.3f')}; {corrected_p(row)})"


def count_format(cases: float) -> str:
    """At a low prevalence, 0.4 missed cases must not be shown as none."""
    return ",.0f" if cases % 1 == 0 else ",.1f"


def context_meanings(methods: pd.DataFrame) -> list[str]:
    """A sentence on each context in which one of these methods uses a graph."""
    used = set(methods.loc[methods["uses_graph"], "context"])
    return [meaning for name, meaning in CONTEXTS.items() if name in used]


def setting(value: object) -> str:
    if value is None:
        return "none"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def settings(values: Mapping[str, object]) -> str:
    return ", ".join(f"{name} = {setting(value)}" for name, value in values.items())


def head_name(row: TableRow) -> str:
    """`gcn/split`. The context is left out where a head has no graph and so no choice of one."""
    return f"{row['head']}/{row['context']}" if row["uses_graph"] else row["head"]


def method_name(row: TableRow) -> str:
    return f"{row['encoder']} with {head_name(row)}"
