"""The page of `bus predict`, around one real study and model."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from bus_core import load_model
from bus_core.tracking.tracker import connect
from tests.pages.browsing import button, serving, upload, visit


def test_scans_and_names_stay_out_of_the_report_and_the_tracker(inside):
    assert "scan-0" not in inside.report.page.read_text()
    stored = {Path(item.path).name for item in connect().client.list_artifacts(inside.report.run_id, "report")}
    assert "index.html" in stored
    assert not stored & {"errors.html", "predictions.csv", "folds.csv"}


def test_the_page_of_predictions_shows_training_scans_only_on_request(inside, predict, tmp_path):
    page, scan = tmp_path / "page.html", inside.new[0]
    page.write_text("my notes")
    predict(scan, "--page", page)
    text = page.read_text()
    assert (tmp_path / "page.kept-1.html").read_text() == "my notes"
    assert "&lt;b&gt;scan" not in text
    assert "this head uses no neighbours" in text
    assert '<path class="outlined"' in text
    assert "was trained on this scan" not in text

    trained = inside.report.predictions["file"][0]
    predict(trained, "--page", page, "--show-training")
    text = page.read_text()
    assert "was trained on this scan" in text
    assert text.count('aria-label="A training scan"') == 5


def test_a_neighbour_whose_file_has_changed_is_not_shown(inside, predict, tmp_path):
    images = inside.folder / "data/images"
    kept = shutil.copytree(images, tmp_path / "kept")
    try:
        for number, file in enumerate(images.iterdir()):
            file.write_bytes(inside.new[1].read_bytes() if number % 2 else b"damaged")
        predict(inside.new[0], "--page", tmp_path / "page.html", "--show-training")
    finally:
        shutil.copytree(kept, images, dirs_exist_ok=True)
    assert (tmp_path / "page.html").read_text().count("is not on this machine, or has changed") == 5


@pytest.mark.stack
def test_the_page_of_predictions_and_the_app_show_the_same_class_map(inside, predict, browser, tmp_path):
    predict(inside.new[0], "--page", tmp_path / "page.html")
    page = visit(browser, (tmp_path / "page.html").as_uri())
    expect(page.locator("figcaption.map")).to_contain_text("Red speaks for malignant")
    expect(page.locator("image.map")).to_be_visible()
    layer = page.locator("image.map").get_attribute("href")
    with serving(load_model(inside.uri)) as address:
        upload(page := visit(browser, address), inside.new[0])
        expect(page.locator("figcaption.map")).to_contain_text("Red speaks for malignant")
        assert page.locator("image.map").get_attribute("href") == layer
        button(page, "Reject the outline").click()
        expect(page.locator("image.map")).to_be_hidden()
        button(page, "Reject the outline").click()
        expect(page.locator("image.map")).to_be_visible()
        page.get_by_label("Show the map").uncheck()
        expect(page.locator("image.map")).to_be_hidden()
