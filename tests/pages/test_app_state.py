"""What the app shows belongs to the model, the values and the box that the page shows."""

import threading
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest
import uvicorn
from playwright.sync_api import expect
from pydicom import dcmread
from pydicom.data import get_testdata_file

from bus_core import load_model, promote, run_study
from ml_project.app.server import create_app
from tests.pages.test_pages import TABLET, table, upload, visit
from tests.support import config, free_port, wait_for

pytestmark = pytest.mark.stack


@contextmanager
def serving(model, port=None):
    server = uvicorn.Server(uvicorn.Config(create_app(model), port=port or free_port(), log_level="warning"))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_for(lambda: server.started)
        yield f"http://127.0.0.1:{server.config.port}"
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def with_form(project, sheet, tmp_path_factory):
    """A model that needs a mask and an age. It has the folds of the project's model."""
    folder, rows = tmp_path_factory.mktemp("form"), pd.read_csv(sheet)
    for column in ("file", "mask"):
        rows[column] = [str(Path(sheet).parent / file) for file in rows[column]]
    rows["age"] = 40 + 10 * (rows["label"] == "malignant") + rows.index % 25
    rows.to_csv(folder / "labels.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, value in project.variables.items():
            patch.setenv(name, value)
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        run_study(config(str(folder / "labels.csv"), encoders=["clinical+column:age"], heads=["linear"]))
        return load_model(promote(name="lesions", force=True).uri), rows.iloc[0]


def swipe(page, picture):
    """A finger moves up and a little sideways, as it does to scroll."""
    picture.scroll_into_view_if_needed()
    place, session = picture.bounding_box(), page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 8]):
        point = {"x": place["x"] + place["width"] * 0.4 + 4 * step, "y": place["y"] + place["height"] * 0.8 - 15 * step}
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_a_swipe_scrolls_and_draws_a_box_only_on_request(inside, browser):
    with serving(load_model(inside.uri)) as address:
        page = browser.new_page(viewport=TABLET, has_touch=True)
        page.goto(address)
        upload(page, *inside.new)
        before, card = table(page), page.locator("article").first
        card.locator(".scan").scroll_into_view_if_needed()
        top = page.evaluate("scrollY")
        swipe(page, card.locator(".scan"))
        wait_for(lambda: page.evaluate("scrollY") > top, 20)
        assert table(page).equals(before)

        card.get_by_role("button", name="Draw a box").click()
        swipe(page, card.locator(".scan"))
        expect(card).to_contain_text("The score is for your box")
        assert table(page)["box"].notna().tolist() == [True, False, False, False]
        expect(card.get_by_role("button", name="Draw a box")).to_have_attribute("aria-pressed", "false")


def test_the_given_mask_is_drawn_and_an_edit_takes_the_score_away(with_form, browser):
    model, row = with_form
    with serving(model) as address:
        page = visit(browser, address)
        upload(page, row["file"])
        page.get_by_label("The lesion's mask").set_input_files(row["mask"])
        page.get_by_label("age").fill("40")
        page.get_by_role("button", name="Score", exact=True).click()
        page.get_by_label("This scan shows").select_option("A")
        expect(page.locator(".sentence")).to_have_count(2)
        expect(page.locator("article .scan .outlined")).to_be_visible()
        expect(page.locator(".key")).to_contain_text("given mask")

        page.get_by_label("age").fill("70")
        expect(page.locator(".sentence")).to_have_count(0)
        assert table(page)[["probability", "lesion_probability"]].isna().all(axis=None)
        page.get_by_label("age").press("Enter")
        expected = model.predict(row["file"], row["mask"], columns={"age": 70}).probability
        assert table(page)["probability"].item() == pytest.approx(expected, abs=1e-6)

        page.get_by_label("The lesion's mask").set_input_files([])
        expect(page.locator(".sentence, article .outlined")).to_have_count(0)


def test_a_page_is_refused_by_another_model_and_not_by_its_own(inside, with_form, browser):
    port = free_port()
    with serving(load_model(inside.uri), port) as address:
        page = visit(browser, address)
        upload(page, inside.new[0])
        before = table(page)
    with serving(with_form[0], port):
        page.get_by_role("button", name="Download the table").click()
        expect(page.locator("#trouble")).to_contain_text("another model")
    with serving(load_model(inside.uri), port):
        assert table(page).equals(before)


def test_two_dicom_patients_get_no_common_answer(inside, browser, tmp_path):
    dataset = dcmread(get_testdata_file("examples_palette.dcm"))
    for dataset.PatientID in ("A", "B"):
        dataset.save_as(tmp_path / f"{dataset.PatientID}.dcm")
    with serving(load_model(inside.uri)) as address:
        page = visit(browser, address)
        upload(page, tmp_path / "A.dcm", tmp_path / "B.dcm")
        page.get_by_role("button", name="These are all views of one lesion").click()
        expect(page.locator("#lesions")).to_contain_text("2 different patient ids")
        assert table(page)["lesion_probability"].isna().all()
