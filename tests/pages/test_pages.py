"""The page of `bus predict` and the app, around one real study and model."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
import requests
from playwright.sync_api import expect
from pydicom.data import get_testdata_file

from bus_core import load_model
from bus_core.tracking.tracker import connect
from ml_project.app.guard import MAX_MEGABYTES
from tests.support import BIN, answers, free_port, running, wait_for

expect.set_options(timeout=60_000)
TABLET = {"width": 768, "height": 1024}


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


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


@pytest.fixture(scope="module")
def address(project):
    port = free_port()
    with running(BIN / "bus", "app", project.uri, "--port", port, env=project.variables, cwd=project.folder):
        wait_for(lambda: answers(f"http://127.0.0.1:{port}"))
        yield f"http://127.0.0.1:{port}"


def visit(browser, address):
    page = browser.new_page(viewport=TABLET)
    page.goto(address)
    return page


def upload(page, *files):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose scans").press("Enter")
    chooser.value.set_files(files)


def table(page):
    with page.expect_download(timeout=120_000) as download:
        page.get_by_role("button", name="Download the table").click()
    return pd.read_csv(download.value.path())


@pytest.mark.stack
def test_the_app_gives_the_scores_of_bus_predict(inside, predict, browser, address):
    page, requested = visit(browser, address), []
    page.on("request", lambda request: requested.append(request.url))
    expect(page.locator("h1")).to_have_text("lesions, version 1")
    expect(page.locator("main")).to_contain_text("not a medical device")
    expect(page.locator("main")).to_contain_text("AUC")
    files = [*inside.new[:2], Path(get_testdata_file("examples_palette.dcm"))]
    upload(page, *files)
    expected = predict(*files)["probability"]
    assert table(page)["probability"].tolist() == pytest.approx(expected.tolist(), abs=1e-6)
    expect(page.locator("article .sentence").first).to_contain_text(f"The score, {expected[0]:.3f}, is")
    assert page.locator(".scan .found").count()
    assert fits(page)

    for card in page.locator("article").all()[:2]:
        card.get_by_label("This scan shows").select_option("A")
    together = predict(*files[:2], "--together")["probability"][0]
    expect(page.locator("#lesions")).to_contain_text(f"The score of 2 views, {together:.3f}")
    assert table(page)["lesion_probability"][:2].tolist() == pytest.approx([together] * 2, abs=1e-6)

    dicom = page.locator("article").last.locator(".scan")
    dicom.scroll_into_view_if_needed()
    place = dicom.bounding_box()
    page.mouse.move(place["x"] + 0.3 * place["width"], place["y"] + 0.3 * place["height"])
    page.mouse.down()
    page.mouse.move(place["x"] + 0.6 * place["width"], place["y"] + 0.7 * place["height"])
    page.mouse.up()
    first = page.locator("article").first
    first.get_by_text("Type a box instead").press("Enter")
    for side, value in zip(["Left", "Top", "Right", "Bottom"], ["10", "20", "60", "70"], strict=True):
        first.get_by_label(side, exact=True).fill(value)
    page.keyboard.press("Enter")
    boxed = table(page)
    assert boxed["box"][0] == "10,20,60,70"
    for row in (0, 2):
        alone = predict(files[row], "--box", boxed["box"][row])["probability"][0]
        assert boxed["probability"][row] == pytest.approx(alone, abs=1e-6)
    assert boxed["probability"][0] != pytest.approx(expected[0])
    x0, y0, x1, y1 = load_model(inside.uri).predict(files[2]).region
    dragged = [x0 + 0.3 * (x1 - x0), y0 + 0.3 * (y1 - y0), x0 + 0.6 * (x1 - x0), y0 + 0.7 * (y1 - y0)]
    assert list(map(int, boxed["box"][2].split(","))) == pytest.approx(dragged, abs=3)
    assert all(url.startswith((address, "data:", "blob:")) for url in requested)


@pytest.mark.stack
def test_bad_files_spoil_nothing_and_two_users_see_only_their_own(inside, predict, browser, address, tmp_path):
    (tmp_path / "notes.png").write_text("no picture")
    (tmp_path / "huge.dcm").touch()
    os.truncate(tmp_path / "huge.dcm", MAX_MEGABYTES * 1_000_000 + 1)
    one, other = visit(browser, address), visit(browser, address)
    upload(one, tmp_path / "notes.png", tmp_path / "huge.dcm", inside.new[0])
    names = ["<b>x</b>.png", "=1+1.png"]
    upload(other, *({"name": name, "mimeType": "image/png", "buffer": inside.new[1].read_bytes()} for name in names))
    other.get_by_role("button", name="These are all views of one lesion").click()

    expected, first, second = predict(*inside.new[:2])["probability"], table(one), table(other)
    assert first["probability"][2] == pytest.approx(expected[0], abs=1e-6)
    assert "Cannot read" in first["error"][0]
    expect(one.locator("article").nth(1)).to_contain_text("larger than")
    assert second["probability"].tolist() == pytest.approx([expected[1]] * 2, abs=1e-6)
    assert second["file"].tolist() == ["<b>x</b>.png", "'=1+1.png"]
    assert other.locator("article h2").all_inner_texts() == names
    expect(other.locator("#lesions")).to_contain_text("<b>x</b>.png")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "other.example"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_other_sites_and_host_names_are_refused(address, headers, status):
    assert requests.post(f"{address}/summary", json=[], headers=headers).status_code == status
