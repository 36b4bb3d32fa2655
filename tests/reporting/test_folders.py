"""What a report does to the report that is already in its folder."""

from pathlib import Path

import pandas as pd
import pytest

from bus_core.data.locations import LocalScan
from bus_core.reporting.records import NAMING_FILES
from bus_core.reporting.render.marks import safe_folder
from bus_core.reporting.report import write_report
from bus_core.tracking.writing import LOCAL_FILES
from flows.run import run_study
from tests.evaluation.synthetic import build, head
from tests.support import config


@pytest.fixture
def no_sections(monkeypatch):
    monkeypatch.setattr("bus_core.reporting.report.SECTIONS", {})


def study(encoders=None, **facts):
    return build(encoders, [head("linear")], scans=90, **facts)


def names(comparison):
    return {scan: LocalScan(Path(f"/clinic/{number}.png")) for number, scan in enumerate(comparison.scans["scan"])}


def contents(out, infix=""):
    return [(out / name.replace(".", f"{infix}.")).read_bytes() for name in NAMING_FILES]


def test_no_file_that_names_scans_is_uploaded():
    assert set(NAMING_FILES) <= set(LOCAL_FILES)


def test_a_control_has_a_folder_of_its_own(tracker, sheet, no_sections):
    real = run_study(config(sheet, heads=["linear"]))
    before = contents(real.page.parent)
    control = config(sheet, heads=["linear"], shuffle_labels=True)
    default, named = run_study(control), run_study(control, real.page.parent)
    assert default.page.parent == real.page.parent.with_name(f"{tracker.experiment}-shuffled")
    assert named.page.parent == real.page.parent / "shuffled"
    assert contents(real.page.parent) == before
    assert named.results["shuffled"].all()
    assert "shuffled" not in real.results


@pytest.mark.parametrize(("mark", "folder"), [("simulated", "demo"), ("shuffled", "shuffled")])
def test_a_marked_report_replaces_only_its_own_kind(mark, folder, tmp_path, no_sections):
    marked = study(**{mark: True})
    write_report(marked, tmp_path, {})
    assert safe_folder(tmp_path, marked.facts) == safe_folder(tmp_path, study().facts) == tmp_path
    write_report(study(), tmp_path, {})
    assert safe_folder(tmp_path, marked.facts) == tmp_path / folder
    (tmp_path / "results.csv").write_text("saved;by;a spreadsheet")
    assert safe_folder(tmp_path, marked.facts) == tmp_path / folder


@pytest.mark.parametrize("still_found", [0, 80])
def test_names_stay_when_the_scans_are_gone(still_found, tmp_path, no_sections, capsys):
    comparison = study()
    write_report(comparison, tmp_path, names(comparison))
    before = contents(tmp_path)
    for _ in range(2):
        write_report(comparison, tmp_path, dict(list(names(comparison).items())[:still_found]))
        assert contents(tmp_path) == before
        assert f"The files of {90 - still_found} scans have moved" in capsys.readouterr().err


def test_names_are_set_aside_once_when_the_predictions_have_changed_too(tmp_path, no_sections, capsys):
    write_report(study(), tmp_path, names(study()))
    before = contents(tmp_path)
    for encoders in ({"mae": 2, "hog": 1}, {"mae": 2, "dino": 3}):
        write_report(study(encoders), tmp_path, {})
        assert set(pd.read_csv(tmp_path / "predictions.csv")["encoder"]) == set(encoders)
    assert contents(tmp_path, ".kept-1") == before
    assert not list(tmp_path.glob("*.kept-2.*"))
    assert "predictions.kept-1.csv" in capsys.readouterr().err
