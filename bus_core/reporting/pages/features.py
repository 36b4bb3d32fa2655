"""The page of `bus features`: how each clinical feature differs between the classes."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from bus_core.data.cohort import Cohort
from bus_core.evaluation.bootstrap import holm
from bus_core.evaluation.metrics import auc
from bus_core.reporting.render import wording
from bus_core.reporting.render.charts import COLOURS, DASHES, find_fonts, house_style, key, panels
from bus_core.reporting.render.marks import SIMULATED
from bus_core.targets import BinaryView
from bus_core.utils.outputs import replacing
from bus_core.utils.pages import data_uri, render
from bus_core.utils.progress import say
from bus_core.utils.safe_csv import write_csv

DEFINITIONS = {
    "circularity": "The lesion's area over that of a circle as wide as its longest axis. 1 for a disc.",
    "solidity": "The lesion's area over that of its convex hull. Lower for a lobed or spiculated outline.",
    "ellipse_ratio": "The area of the ellipse that just covers the lesion, over the lesion's. Higher if irregular.",
    "brightness": "The difference in mean grey between 10-pixel bands inside and outside the outline.",
    "shannon_entropy": "The entropy of the grey levels, in bits. Higher if many greys are common.",
    "glcm_entropy": "The entropy of the pairs of greys in neighbouring pixels (the co-occurrence matrix), in bits.",
    "correlation": "The correlation between the greys of neighbouring pixels. Near 1 for a smooth texture.",
    "dissimilarity": "The mean absolute difference between the greys of neighbouring pixels.",
    "contrast": "The mean squared difference between the greys of neighbouring pixels.",
    "energy": "The sum of the squared shares of the grey levels. Near 1 if one grey fills the frame.",
}


def compare_classes(values: pd.DataFrame, labels: np.ndarray, groups: np.ndarray, view: BinaryView) -> pd.DataFrame:
    """Welch's t-test with Holm's correction, and Hedges' g, for the positive class minus the negative.

    Scans of one group and class are not independent, so they count as one, by their mean.
    """
    labels = view.labels(labels)
    means = values.astype(float).groupby([labels, groups]).mean()
    negative, positive = means.loc[0], means.loc[1]
    freedom = len(means) - 2
    pooled = np.sqrt(((len(negative) - 1) * negative.var() + (len(positive) - 1) * positive.var()) / freedom)
    test = stats.ttest_ind(positive, negative, equal_var=False)
    table = {
        f"{view.negative}_mean": negative.mean(),
        f"{view.negative}_sd": negative.std(),
        f"{view.positive}_mean": positive.mean(),
        f"{view.positive}_sd": positive.std(),
        "hedges_g": (positive.mean() - negative.mean()) / pooled * (1 - 3 / (4 * freedom - 1)),
        "auc": values.apply(lambda column: auc(labels, column)),
        "t": test.statistic,
        "p": test.pvalue,
        "p_holm": holm(test.pvalue),
    }
    return pd.DataFrame(table).rename_axis("feature").reset_index()


def write_features(cohort: Cohort, values: pd.DataFrame, out: Path) -> str:
    """Write `features.csv`, `statistics.csv` and their page into `out`, and return a summary.

    `values` has a row for each scan of the cohort, and a column for each feature.
    """
    labels, groups = (cohort.table()[column].to_numpy() for column in ("label", "group"))
    target = cohort.facts.target
    mark, warning = ({SIMULATED.column: True}, SIMULATED.warning) if cohort.facts.simulated else ({}, "")
    names = pd.DataFrame({"file": [str(scan.file) for scan in cohort.scans], "label": map(target.name_of, labels)})
    if any(scan.clip for scan in cohort.scans):
        names["frame"] = cohort.table()["frame"]
    with replacing(out, "features") as draft, house_style():
        write_csv(names.join(values).assign(**mark).sort_values("file"), draft / "features.csv")
        if not target.positive or any(len(set(groups[labels == label])) < 2 for label in target.labels):
            need = "two groups in each class" if target.positive else "a class to set against the rest; give --positive"
            return f"No tests: they need {need}.\nTable: {out.absolute() / 'features.csv'}"
        view = target.binary_view()
        statistics = compare_classes(values, labels, groups, view)
        write_csv(statistics.assign(**mark), draft / "statistics.csv")
        render(
            "features.html",
            draft / "index.html",
            facts=cohort.facts,
            classes=view.classes,
            counts=np.bincount(view.labels(labels)),
            warning=warning,
            rows=statistics.to_dict("records"),
            densities=data_uri(_densities(values, view.labels(labels), view.classes)),
            wording=wording,
            definitions=DEFINITIONS,
        )
    shown = statistics[["feature", *(f"{name}_mean" for name in view.classes), "hedges_g", "auc", "p_holm"]]
    table = shown.to_string(index=False, float_format="{:.3g}".format)
    return "\n".join(filter(None, [table, warning, f"Page: {out.absolute() / 'index.html'}"]))


def _densities(values: pd.DataFrame, labels: np.ndarray, classes: tuple[str, ...]) -> bytes:
    """A PNG file."""
    figure, grid = panels(2, 5, height=3.4)
    looks = {name: {"color": COLOURS[label], "linestyle": DASHES[label]} for label, name in enumerate(classes)}
    for axes, (name, column) in zip(grid.flat, values.astype(float).items(), strict=True):
        span = np.linspace(column.min(), column.max(), 200)
        for label, look in enumerate(looks.values()):
            if column[labels == label].nunique() > 1:
                density = stats.gaussian_kde(column[labels == label])(span)
                axes.plot(span, density, **look)
                axes.fill_between(span, density, color=look["color"], alpha=0.15, linewidth=0)
        axes.set(title=str(name).replace("_", " "), yticks=[], ylim=(0, None))
    key(figure, looks)
    if no_font := find_fonts(figure):
        say(no_font)
    figure.savefig(png := io.BytesIO(), format="png", dpi=160)
    return png.getvalue()
