"""Compiles every table of several reports, and measures the result."""

import re
import subprocess
from xml.etree import ElementTree

import pytest

from bus_core.reporting.report import write_report
from tests.evaluation.synthetic import EXPERIMENT_HEADS, build, with_classes, with_everything

pytestmark = pytest.mark.stack

LONG = "timm:vit_small_patch14_reg4_dinov2.lvd142m@frozen+column:AGE_WOMEN"
STUDIES = {
    "many": {"encoders": {f"net{number}": 1 + number / 10 for number in range(10)}},
    "experiments": {"encoders": {"clinical": 2, "hog": 1}, "heads": EXPERIMENT_HEADS, "needs_mask": ["clinical"]},
    "long names": {
        "encoders": {LONG: 2, "a_b&c <50%> [x]": 1, "failed": 1},
        "failed": [("failed", 1)],
        "protocol": "leave-source-out",
    },
    "classes": {},
    "locked": {"protocol": "given", "folds": 1, "classes": ("BI-RADS 2 or 3", "BI-RADS 4 or 5"), "prevalence": 0.3},
}


@pytest.mark.parametrize("name", STUDIES)
def test_tables_fit_the_page_at_seven_points_or_more(name, tmp_path, undrawn):
    comparison = with_everything(build(**STUDIES[name]))
    write_report(with_classes(comparison) if name == "classes" else comparison, tmp_path, {})
    cut = {file.stem for file in tmp_path.glob("tables/*.tex") if "Only in the CSV" in file.read_text(encoding="utf-8")}
    assert not cut & {"table1", "utility", "comparators", "summary", "classes"}
    tables = "".join(rf"\input{{tables/{file.name}}}\clearpage" for file in sorted(tmp_path.glob("tables/*.tex")))
    source = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{tables}\end{{document}}"
    (tmp_path / "all.tex").write_text(source)

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace", check=False)
        assert done.returncode == 0, done.stdout[-2000:]
        return done.stdout

    log = run("pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex")
    assert not re.findall("Overfull.*|Float too large.*", log)
    # Sizes are given in whole pixels, so zoom in to measure them.
    page = ElementTree.fromstring(run("pdftohtml", "-xml", "-stdout", "-zoom", "3", "-i", "all.pdf").encode())
    points = [int(font.get("size")) / 3 for font in page.iter("fontspec") if font.get("family") != "unknown"]
    assert min(points) >= 7
    assert "\N{EN DASH}0." in "".join(page.itertext())
