"""The report's model is the one that `bus promote` registers."""

import pandas as pd
import pytest

from bus_core import load_model, promote, run_study
from bus_core.data.demo import write_cohort
from tests.support import config


@pytest.mark.parametrize("sources", [1, 2])
def test_the_report_has_the_threshold_and_the_rates_of_the_promoted_model(sources, tracker, tmp_path, undrawn):
    sheet = write_cohort(tmp_path / "data", 160)
    if sources == 1:
        pd.read_csv(sheet).assign(source="demo-a").to_csv(sheet, index=False)
    report = run_study(config(str(sheet), encoders=["hog"], heads=["knn", "linear"]))
    manifest = load_model(promote(name="lesions", experiment=tracker.experiment, force=True).uri).manifest
    model, card = pd.read_csv(report.page.parent / "tables/model.csv").iloc[0], manifest.measured
    assert (model["head"], model["threshold"]) == (manifest.head, pytest.approx(manifest.threshold))
    assert ("2 sources" in card.threshold) == (sources == 2)
    figures = {figure.name: figure.value for figure in card.figures}
    assert model["auc"] == pytest.approx(figures["AUC"])
    for rate in ("sensitivity", "specificity"):
        assert model[f"{rate}_at_threshold"] == pytest.approx(figures[rate])
