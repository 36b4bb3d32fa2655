"""The app's answers are those of `bus predict`, and belong to the model, the values and the box that the page shows."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
from PIL import Image
from playwright.sync_api import expect
from pydicom.data import get_testdata_file

from bus_core import load_model, promote, run_study
from bus_core.data.demo import write_clip, write_cohort
from ml_project.app.guard import MAX_MEGABYTES
from ml_project.app.server import pair
from tests.pages.browsing import button, download, fits, listed, named, row, serving, table, type_box, upload, visit
from tests.support import BIN, answers, config, free_port, running, wait_for


@pytest.fixture(scope="module")
def address(project):
    port = free_port()
    with running(BIN / "bus", "app", project.uri, "--port", port, env=project.variables, cwd=project.folder):
        wait_for(lambda: answers(f"http://127.0.0.1:{port}"))
        yield f"http://127.0.0.1:{port}"


def trained(project, folder, study):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for name, value in (project.variables | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db"}).items():
            patch.setenv(name, value)
        run_study(study)
        return load_model(promote(name="lesions", force=True).uri)


@pytest.fixture(scope="module")
def with_form(project, sheet, tmp_path_factory):
    """A model that needs a mask and an age."""
    folder, rows = tmp_path_factory.mktemp("form"), pd.read_csv(sheet)
    for column in ("file", "mask"):
        rows[column] = [str(Path(sheet).parent / file) for file in rows[column]]
    rows["age"] = 40 + 10 * (rows["label"] == "malignant") + rows.index % 25
    rows.to_csv(folder / "labels.csv", index=False)
    study = config(str(folder / "labels.csv"), encoders=["clinical+column:age"], heads=["linear"])
    return trained(project, folder, study), rows.iloc[0]


@pytest.mark.stack
def test_the_app_gives_the_scores_of_bus_predict(inside, predict, browser, address):
    page, requested = visit(browser, address), []
    page.on("request", lambda request: requested.append(request.url))
    opening = page.locator("main").inner_text()
    assert "The score estimates the probability" in opening
    assert "not a medical device" in opening
    assert load_model(inside.uri).encoder.name not in opening

    files = [*inside.new[:2], Path(get_testdata_file("examples_palette.dcm"))]
    upload(page, *files)
    expected = predict(*files).assign(name=[file.name for file in files]).set_index("name")["probability"]
    assert table(page).set_index("file")["probability"].to_dict() == pytest.approx(expected.to_dict(), abs=1e-6)
    assert fits(page)

    for file in files[:2]:
        row(page, file.name).click()
        expect(page.locator("article .sentence")).to_contain_text(f"The score, {expected[file.name]:.3f}, is")
        page.get_by_label("This scan shows").select_option("A")
    together = predict(*files[:2], "--together")["probability"][0]
    expect(page.locator("article .combined")).to_contain_text(f"The score of 2 views, {together:.3f}")
    expect(page.locator(".lesion h4")).to_contain_text(f"score {together:.2f}")
    expect(page.locator(".lesion .row")).to_have_count(2)
    assert table(page)["lesion_probability"].dropna().tolist() == pytest.approx([together] * 2, abs=1e-6)

    type_box(page, [10, 20, 60, 70])
    row(page, files[2].name).click()
    place = wait_for(page.locator("article .scan image").bounding_box, 20)
    page.mouse.move(place["x"] + 0.3 * place["width"], place["y"] + 0.3 * place["height"])
    page.mouse.down()
    page.mouse.move(place["x"] + 0.6 * place["width"], place["y"] + 0.7 * place["height"])
    page.mouse.up()
    boxed = table(page).set_index("file")
    assert boxed["box"][files[1].name] == "10,20,60,70"
    for file in files[1:]:
        alone = predict(file, "--box", boxed["box"][file.name])["probability"][0]
        assert boxed["probability"][file.name] == pytest.approx(alone, abs=1e-6)
    assert boxed["probability"][files[1].name] != pytest.approx(expected[files[1].name])
    x0, y0, x1, y1 = load_model(inside.uri).predict(files[2]).region
    dragged = [x0 + 0.3 * (x1 - x0), y0 + 0.3 * (y1 - y0), x0 + 0.6 * (x1 - x0), y0 + 0.7 * (y1 - y0)]
    assert list(map(int, boxed["box"][files[2].name].split(","))) == pytest.approx(dragged, abs=3)
    assert all(url.startswith((address, "data:", "blob:")) for url in requested)


@pytest.mark.stack
def test_bad_files_spoil_nothing_and_two_users_see_only_their_own(inside, predict, browser, address, tmp_path):
    (tmp_path / "text.png").write_text("no picture")
    (tmp_path / "very large.dcm").touch()
    os.truncate(tmp_path / "very large.dcm", MAX_MEGABYTES * 1_000_000 + 1)
    one, other = visit(browser, address), visit(browser, address)
    upload(one, inside.new[0], tmp_path / "text.png", tmp_path / "very large.dcm")
    names = ["<img src=x>.png", "=1+1.png"]
    upload(other, *(named(name, inside.new[1]) for name in names))
    assert listed(other, 2) == names
    button(other, "These are all views of one lesion").click()

    expected, first, second = predict(*inside.new[:2])["probability"], table(one), table(other)
    assert first["probability"][0] == pytest.approx(expected[0], abs=1e-6)
    assert "Cannot read" in first["error"][1]
    expect(row(one, "very large.dcm")).to_contain_text("larger than")
    assert second["lesion_probability"].tolist() == pytest.approx([expected[1]] * 2, abs=1e-6)
    assert second["file"].tolist() == [names[0], "'=1+1.png"]
    expect(other.locator("article h2")).to_have_text(names[0])


@pytest.mark.stack
def test_a_box_on_a_clip_is_scored_on_the_frame_that_is_shown(inside, browser, address, tmp_path):
    model, first = load_model(inside.uri), Image.open(inside.new[0]).convert("L")
    write_clip(clip := tmp_path / "clip.mp4", [np.roll(first, 3 * shift, axis=1) for shift in range(20)])
    expected, page = model.predict(clip), visit(browser, address)
    upload(page, clip)
    expect(page.locator("article .sentence")).to_contain_text(
        f"of {expected.frames} frames, {expected.probability:.3f}"
    )
    type_box(page, box := (10, 20, 60, 70))
    scored, boxed = table(page).iloc[0], model.predict(clip, box=box, frame=expected.frame)
    assert (scored["frame"], scored["probability"]) == (expected.frame, pytest.approx(boxed.probability, abs=1e-6))
    assert pd.read_csv(download(page, "Download my corrections"))["box"].isna().all()


@pytest.mark.stack
def test_three_classes_each_show_their_score(project, browser, tmp_path):
    classes = ("normal", "benign", "malignant")
    sheet = write_cohort(tmp_path / "data", count=60, seed=1, classes=classes)
    model = trained(project, tmp_path, config(str(sheet), encoders=["hog"], heads=["linear"], classes=classes))
    with serving(model) as address:
        page, expected = visit(browser, address), model.predict(project.new[0])
        upload(page, project.new[0])
        expect(page.locator(".verdict b")).to_have_text(expected.decision)
        for name, value in expected.probabilities.items():
            expect(page.locator("article")).to_contain_text(f"{name}: {value:.3f}")
            assert table(page)[f"probability_{name}"].item() == pytest.approx(value, abs=1e-6)


@pytest.mark.stack
def test_a_dropped_mask_is_paired_and_an_edit_takes_the_score_away(with_form, browser):
    model, scan = with_form
    with serving(model) as address:
        page = visit(browser, address)
        upload(page, named("a_mask.png", scan["mask"]))
        expect(page.locator("article")).to_contain_text("mask without a scan")
        upload(page, named("a.png", scan["file"]), named("b.png", scan["file"]))
        assert listed(page, 2) == ["a.png", "b.png"]
        expect(page.locator("article .scan .outlined")).to_be_visible()
        page.get_by_label("age").fill("40")
        button(page, "Score").click()
        expect(page.locator(".sentence")).to_have_count(1)

        page.get_by_label("age").fill("70")
        expect(page.locator(".sentence")).to_have_count(0)
        assert table(page)["probability"].isna().all()
        page.get_by_label("age").press("Enter")
        row(page, "b.png").click()
        page.get_by_label("The lesion's mask").set_input_files(scan["mask"])
        button(page, "Score").click()
        expected = [model.predict(scan["file"], scan["mask"], columns={"age": age}).probability for age in (70, "")]
        assert table(page)["probability"].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.stack
def test_a_page_is_refused_by_another_model_and_goes_on_with_its_own(inside, with_form, browser):
    port = free_port()
    with serving(load_model(inside.uri), port) as address:
        page = visit(browser, address)
        upload(page, inside.new[0])
        before = table(page)
    type_box(page, [10, 20, 60, 70])
    expect(page.locator("#trouble")).to_contain_text("does not answer")
    with serving(with_form[0], port):
        button(page, "Download the table").click()
        expect(page.locator("#trouble")).to_contain_text("another model")
    with serving(load_model(inside.uri), port):
        button(page, "Try again").click()
        expect(page.locator("#trouble")).to_be_hidden()
        assert table(page)["box"].item() == "10,20,60,70"
        button(page, "Undo").click()
        assert table(page).equals(before)


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["a.png", "a_mask.png", "a_mask_2.png", "IM1", "IM1.json"], [(0, [1, 2], ""), (3, [4], "")]),
        (["x/images/a.jpg", "x/masks/a.png", "y/a.jpg"], [(0, [1], ""), (2, [], "")]),
        (
            ["a.png", "b.seg.nrrd", "a_overlay.png"],
            [(0, [], ""), (1, [], "mask without a scan"), (2, [], "outline drawn in")],
        ),
        (["a.png", "a.png", "a_mask.png"], [(0, [], ""), (1, [], ""), (2, [], "mask without a scan")]),
    ],
)
def test_masks_are_paired_by_their_paths_and_no_file_is_lost(paths, expected):
    assert [(found["index"], sorted(found["masks"]), found["reason"]) for found in pair(paths)] == expected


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
    assert requests.post(f"{address}/worklist", json=[], headers=headers).status_code == status
