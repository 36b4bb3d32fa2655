"""errors.html of a real study."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from bus_core.reporting.build import build_report
from bus_core.tracking.tracker import connect


@pytest.mark.stack
def test_the_page_shows_suspects_first_and_opens_a_scan_at_full_size(inside, browser):
    folder = inside.report.page.parent
    suspects, use = pd.read_csv(folder / "suspects.csv"), pd.read_csv(folder / "tables/utility.csv").iloc[0]
    page = browser.new_page(viewport={"width": 768, "height": 1024})
    page.goto((folder / "errors.html").as_uri())
    names = [Path(file).name for file in suspects["file"]]
    assert names
    assert page.locator("article h2").all_inner_texts()[: len(names)] == names
    assert page.locator(".enlarge .outlined").count() == page.locator("article").count()
    assert page.locator(".enlarge .found").count()
    assert page.locator(".small .scan").count()
    assert page.locator(".enlarge .map").count() == page.locator("article").count()
    assert "Red speaks for malignant, and blue for benign." in " ".join(page.inner_text("figcaption.map").split())
    with_map = page.locator(".enlarge").first.screenshot()
    page.get_by_label("Show the map").uncheck()
    assert page.locator(".enlarge").first.screenshot() != with_map
    assert not page.locator(".map:visible").count()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.locator(".enlarge").first.press("Enter")
    with Image.open(suspects["file"][0]) as scan:
        assert page.locator("dialog .scan").bounding_box()["width"] >= scan.width
    page.keyboard.press("Escape")

    page.locator("[name=label]").select_option("benign")
    page.locator("[name=kind]").select_option("mistake")
    benign = use["scans"] * (1 - use["prevalence"])
    assert page.locator("article:visible").count() == round(benign - use["biopsies_avoided"])


def test_mistakes_are_listed_without_pictures_on_another_machine(inside, tmp_path):
    away = (inside.folder / ".bus").rename(inside.folder / "away")
    try:
        text = build_report(connect(), tmp_path).page.with_name("errors.html").read_text(encoding="utf-8")
    finally:
        shutil.rmtree(inside.folder / ".bus", ignore_errors=True)
        away.rename(inside.folder / ".bus")
    assert "are not on this machine" in text
    assert "<article" in text
    assert "There is no map" in text
