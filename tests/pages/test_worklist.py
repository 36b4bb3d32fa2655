"""The app as a worklist, in a real browser: by keyboard on a laptop, and by touch on a phone."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest
from playwright.sync_api import expect
from pydicom import dcmread
from pydicom.data import get_testdata_file

from bus_core import load_cohort, load_model, run_study
from bus_core.data.demo import write_cohort
from bus_core.data.masks.annotations import Box
from tests.pages.browsing import (
    PHONE,
    button,
    download,
    fits,
    listed,
    named,
    row,
    serving,
    table,
    type_box,
    upload,
    visit,
)
from tests.support import config, wait_for

pytestmark = pytest.mark.stack


@pytest.fixture
def model(inside):
    return load_model(inside.uri)


@pytest.fixture
def address(model):
    with serving(model) as address:
        yield address


@pytest.fixture(scope="module")
def thirty(tmp_path_factory):
    """A label sheet of thirty new scans, whose `file` is a path."""
    sheet = write_cohort(tmp_path_factory.mktemp("thirty"), count=30, seed=11)
    return pd.read_csv(sheet).assign(file=lambda rows: [sheet.parent / file for file in rows["file"]])


def test_a_list_of_thirty_by_keyboard(model, address, browser, thirty):
    page, answers = visit(browser, address), {file.name: model.predict(file) for file in thirty["file"]}
    upload(page, *thirty["file"])
    names = listed(page, 30)
    assert names == sorted(answers, key=lambda name: (answers[name].attention, -answers[name].probability))
    positive = sum(answer.is_positive for answer in answers.values())
    assert 0 < positive < 30
    assert page.locator("#count").inner_text().split()[:4] == ["30", "scans", str(positive), "malignant"]
    assert page.evaluate("document.documentElement.scrollHeight <= innerHeight")
    expect(page.locator(".row").nth(7)).to_be_in_viewport(ratio=1)

    press, selected = page.keyboard.press, page.locator(".row[aria-current=true]")
    for _ in range(6):
        if not selected.evaluate("row => row === document.activeElement"):
            press("Tab")
    for name in names:
        expect(selected).to_be_focused()
        expect(selected).to_be_in_viewport()
        expect(page.locator("article h2")).to_have_text(name)
        expect(page.locator(".verdict b")).to_have_text(answers[name].decision)
        press("ArrowDown")

    press("Home"), press("Delete")
    assert listed(page, 29) == names[1:]
    expect(row(page, names[1])).to_be_focused()
    press("Control+z")
    assert listed(page, 30) == names

    place = next(place for place, name in enumerate(names) if answers[name].lesion_found)
    for key in ["Home", *["ArrowDown"] * place, "Enter", "Tab", "Tab", "Tab", "Tab"]:
        press(key)
    expect(button(page, "Reject the outline")).to_be_focused()
    press("Enter")
    expect(page.locator(".verdict b")).to_have_text("no lesion found")
    expect(page.locator("article .scan .found")).to_be_hidden()
    assert listed(page, 30) == names
    press("Escape")
    expect(row(page, names[place])).to_be_focused()
    press("Control+z")
    expect(page.locator(".verdict b")).to_have_text(answers[names[place]].decision)


def swipe(page, target):
    """A finger moves up and a little sideways, as it does to scroll."""
    place, session = wait_for(target.bounding_box, 20), page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 8]):
        point = {"x": place["x"] + place["width"] * 0.4 + 4 * step, "y": place["y"] + place["height"] * 0.8 - 15 * step}
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def test_a_list_of_thirty_by_touch(address, browser, thirty):
    page = visit(browser, address, PHONE, has_touch=True, is_mobile=True)
    upload(page, *thirty["file"])
    names = listed(page, 30)
    assert fits(page)
    assert min(target.bounding_box()["height"] for target in page.locator("button:visible").all()) >= 44

    row(page, names[28]).tap()
    expect(page.locator("article h2")).to_have_text(names[28])
    expect(page.locator(".verdict")).to_be_in_viewport()
    expect(page.locator("article .scan")).to_be_in_viewport()
    button(page, "Next scan").tap()
    expect(page.locator("article header")).to_contain_text("30 of 30")
    assert fits(page)

    button(page, "Draw a box").tap()
    swipe(page, page.locator("article .scan"))
    expect(page.locator("article")).to_contain_text("The score is for your box")
    expect(button(page, "Draw a box")).to_have_attribute("aria-pressed", "false")
    button(page, "Previous scan").click()  # A tap just after a swipe may only stop its fling.
    expect(page.locator("article h2")).not_to_have_text(names[29])
    expect(page.locator("article .scan")).to_be_in_viewport()
    top = page.evaluate("scrollY")
    swipe(page, page.locator("article .scan"))
    wait_for(lambda: page.evaluate("scrollY") > top, 20)

    button(page, "Back to the list").click()
    expect(page.locator(".row[aria-current=true]")).to_be_in_viewport()
    assert table(page).dropna(subset="box")["file"].tolist() == [names[29]]


def test_patients_with_equal_file_names_stay_apart(address, browser, inside, tmp_path):
    dataset = dcmread(get_testdata_file("examples_palette.dcm"))
    page = visit(browser, address)
    for dataset.PatientID in ("A7", "B9"):
        dataset.save_as(tmp_path / "IM1")
        upload(page, named("IM1", tmp_path / "IM1"), named("a.png", inside.new[0]))
    assert sorted(listed(page, 4)) == ["IM1 #1", "IM1 #2", "a.png #1", "a.png #2"]
    assert sorted(page.locator(".patient h3").all_inner_texts()) == ["No patient id", "Patient A7", "Patient B9"]
    for name in ("IM1 #1", "IM1 #2"):
        row(page, name).click()
        page.get_by_label("This scan shows").select_option("A")
    expect(page.locator(".lesion")).to_have_count(2)
    expect(page.locator(".combined")).to_have_count(0)


def test_the_reason_comes_first_where_there_is_no_verdict(model, browser, inside, monkeypatch):
    """The tiny model has no lesion cut and is no judge of pictures, so these answers are made from a real one."""
    real, reason = model.predict(inside.new[0]), "The picture is blank, so the model gives no decision."
    called = replace(real, score=0.0, size_mm=14.2, lesion_found=True)
    kinds = [replace(real, cleared=True).without_outline(), called, replace(real, withheld=reason).without_outline()]
    answers = {file.read_bytes(): answer for file, answer in zip(inside.new, kinds, strict=False)}
    monkeypatch.setattr(model, "predict", lambda scan, *_, **__: answers[scan])
    with serving(model) as address:
        page = visit(browser, address)
        upload(page, *inside.new[:3])
        assert listed(page, 3) == [file.name for file in inside.new[2::-1]]
        starts = [
            f"No decision {reason}",
            "Benign score 0.00 · 14 mm The",
            "No lesion found The model found no lesion.",
        ]
        for start in starts:
            assert " ".join(page.locator("#text").inner_text().split()).startswith(start)
            button(page, "Next scan").click()
        assert page.locator(".row .note").all_inner_texts() == [reason, "score 0.00 · 14 mm", ""]


def test_a_lesions_answer_leaves_out_a_rejected_view_and_says_when_one_has_no_score(model, address, browser, thirty):
    files = [file for file in thirty["file"] if model.predict(file).lesion_found][:3]
    page = visit(browser, address)
    upload(page, *files)
    listed(page, 3)
    button(page, "These are all views of one lesion").click()
    row(page, files[0].name).click()
    button(page, "Reject the outline").click()
    row(page, files[1].name).click()
    type_box(page, [5000, 5000, 6000, 6000])
    expect(page.locator("article")).to_contain_text("is not inside the scan")
    expect(page.locator(".combined")).to_contain_text("leaves out 1 of the 3 views, for no score")
    assert table(page)["lesion_probability"].tolist() == pytest.approx([model.predict(files[2]).probability] * 3)


def test_leaving_warns_until_the_work_is_downloaded(address, browser, inside):
    page, warnings = visit(browser, address), []
    page.on("dialog", lambda dialog: (warnings.append(dialog.type), dialog.dismiss()))
    upload(page, inside.new[0])
    listed(page, 1)
    button(page, "Clear").click()
    button(page, "Undo").click()
    listed(page, 1)
    with page.expect_event("dialog"):
        page.evaluate("setTimeout(() => location.reload())")
    table(page)
    page.reload()
    expect(page.get_by_text("Drop scans")).to_be_visible()
    assert warnings == ["beforeunload"]


def test_the_corrections_are_a_sheet_for_a_study(model, address, browser, thirty, tmp_path, monkeypatch):
    (exam := tmp_path / "exam").mkdir()
    for file in thirty["file"]:
        shutil.copy(file, exam)
    outlined = [file.name for file in thirty["file"] if model.predict(file).lesion_found]
    rejected, boxed, unread = outlined[:3]
    page = visit(browser, address)
    page.locator("#folder").set_input_files(exam)
    listed(page, 30)
    labels = {scan.file.name: scan.label for scan in thirty.itertuples() if scan.file.name not in (rejected, unread)}
    for name, label in labels.items():
        row(page, name).click()
        page.get_by_label("Known diagnosis").select_option(label)
    row(page, rejected).click()
    button(page, "Reject the outline").click()
    row(page, boxed).click()
    type_box(page, [10, 20, 60, 70])
    sheet = shutil.copy(download(page, "Download my corrections"), tmp_path / "corrections.csv")

    cohort = load_cohort(sheet)
    assert {scan.file.name: scan.listed.label for scan in cohort.scans} == labels
    assert [[scan.file.name for scan in own] for own in (cohort.normal, cohort.unlabelled)] == [[rejected], [unread]]
    assert {scan.file.name: scan.listed.box for scan in cohort.scans if scan.listed.box} == {boxed: Box(10, 20, 60, 70)}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    report = run_study(config(str(sheet), encoders=["hog"], heads=["knn"]), tmp_path / "report")
    assert report.predictions["file"].nunique() == 28
