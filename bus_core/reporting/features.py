"""The page of `bus features`: how each clinical feature differs between the classes."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from bus_core.config import CLASSES
from bus_core.data.cohort import Cohort
from bus_core.evaluation.metrics import auc
from bus_core.evaluation.paired import holm
from bus_core.reporting import wording
from bus_core.reporting.charts import COLOURS, DASHES, house_style, key, panels
from bus_core.utils.outputs import replacing
from bus_core.utils.pages import data_uri, render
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


def compare_classes(values: pd.DataFrame, labels: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
    """Welch's t-test with Holm's correction, and Hedges' g, for the positive class minus the negative.

    Scans of one group and class are not independent, so they count as one, by their mean.
    """
    means = values.astype(float).groupby([labels, groups]).mean()
    benign, malignant = (means[means.index.get_level_values(0) == label] for label in (0, 1))
    freedom = len(benign) + len(malignant) - 2
    pooled = np.sqrt(((len(benign) - 1) * benign.var() + (len(malignant) - 1) * malignant.var()) / freedom)
    test = stats.ttest_ind(malignant, benign, equal_var=False)
    table = {
        "benign_mean": benign.mean(),
        "benign_sd": benign.std(),
        "malignant_mean": malignant.mean(),
        "malignant_sd": malignant.std(),
        "hedges_g": (malignant.mean() - benign.mean()) / pooled * (1 - 3 / (4 * freedom - 1)),
        "auc": values.apply(lambda column: auc(labels, column)),
        "t": test.statistic,
        "p": test.pvalue,
        "p_holm": holm(test.pvalue),
    }
    return pd.DataFrame(table).rename_axis("feature").reset_index()


def write_features(cohort: Cohort, values: pd.DataFrame, out: Path) -> str:
    """Write the table, its statistics and their page, and return a summary."""
    labels, groups = (cohort.table()[column].to_numpy() for column in ("label", "group"))
    simulated = cohort.facts.simulated
    mark = {"simulated": True} if simulated else {}
    names = pd.DataFrame(
        {"file": [str(scan.file) for scan in cohort.scans], "label": np.array(cohort.facts.classes)[labels]}
    )
    with replacing(out, "features") as draft, house_style():
        write_csv(names.join(values).assign(**mark).sort_values("file"), draft / "features.csv")
        if any(len(set(groups[labels == label])) < 2 for label in (0, 1)):
            return f"No tests: they need two groups in each class.\nTable: {out.absolute() / 'features.csv'}"
        statistics = compare_classes(values, labels, groups)
        own = {
            f"{ours}_{figure}": f"{name}_{figure}"
            for ours, name in zip(CLASSES, cohort.facts.classes, strict=True)
            for figure in ("mean", "sd")
        }
        write_csv(statistics.rename(columns=own).assign(**mark), draft / "statistics.csv")
        render(
            "features.html",
            draft / "index.html",
            facts=cohort.facts,
            counts=np.bincount(labels),
            simulated=simulated,
            rows=statistics.to_dict("records"),
            densities=data_uri(_densities(values, labels, cohort.facts.classes)),
            wording=wording,
            definitions=DEFINITIONS,
        )
    shown = statistics[["feature", "benign_mean", "malignant_mean", "hedges_g", "auc", "p_holm"]].rename(columns=own)
    warning = ["Simulated data: these figures say nothing about real scans."] if simulated else []
    return "\n".join(
        [shown.to_string(index=False, float_format="{:.3g}".format), *warning, f"Page: {out.absolute() / 'index.html'}"]
    )


def _densities(values: pd.DataFrame, labels: np.ndarray, classes: tuple[str, str]) -> Figure:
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
    return figure
