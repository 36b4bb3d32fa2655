"""Boxes in the sheets that annotation tools write."""

import pytest

from bus_core.config import DataOptions
from bus_core.data.cohort import load_cohort
from bus_core.data.discovery.listing import list_data
from bus_core.errors import BusError
from tests.data import exports

sheet = exports.sheet


def test_empty_boxes_raise_no_question_and_an_answer_settles_one(sheet):
    assert sheet({"box": ["10,20,40,30", "0,0,0,0"] * 6})[0].box
    assert sheet({"box": ["10,20,40,30", "50,20,40,30"] * 6}, {"columns": {"box": "box"}})[0].box


@pytest.mark.parametrize(("header", "cell"), [("bbox", "[10, 20, 40, 30]"), ("box", "[50, 20, 40, 30]")])
def test_the_form_of_a_box_is_asked_for_unless_it_is_certain(sheet, tmp_path, header, cell):
    with pytest.raises(BusError, match=f"--column box={header} for x0.*--column box_xywh={header} for left"):
        sheet({header: cell})
    first, *_ = list_data(tmp_path, DataOptions(), need_labels=False, to_score=True).images
    assert (first.box, "--column box_xywh" in first.faults["box"]) == (None, True)
    box = sheet({header: cell}, {"columns": {"box_xywh": header}})[0].box
    assert (box.x1 - box.x0, box.y1) == (40, 50)
    assert str(sheet({header: "10,20,40,30"}, {"columns": {"box": header}})[0].box) == "10,20,40,30"
    assert not sheet({header: cell}, {"columns": {"box": ""}})[0].masks


def test_a_box_that_lacks_a_column_is_not_dropped(sheet):
    corners = {"width": 90, "height": 90, "xmin": 1, "ymin": 2, "xmax": 30}
    with pytest.raises(BusError, match=r"has no ymax.*--column box="):
        sheet(corners)
    assert not sheet(corners, {"columns": {"box": ""}})[0].masks


def test_a_faulty_box_is_named_and_costs_no_other_row_its_box(sheet):
    first, second, *_ = sheet({"xmin": 1, "ymin": 2, "xmax": ["about 30", *["30,5"] * 11], "ymax": 40})
    assert ("the box is not" in first.detail, str(second.box)) == (True, "1,2,30.5,40")


def test_the_rows_of_one_file_give_one_scan_with_all_its_boxes(tmp_path, put):
    put("a.png"), put("b.png")
    rows = ["a.png,benign,10,10,50,40", "a.png,benign,60,60,70,70", "b.png,benign,1,1,9,9", "b.png,malignant,5,5,50,50"]
    (tmp_path / "rows.csv").write_text("\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    (tmp_path / "cell.csv").write_text('file,label,box\na.png,0,"10,10,50,40;60,60,70,70"')
    cohort = load_cohort(tmp_path / "rows.csv")
    assert (cohort.facts.found, cohort.facts.left_out) == (2, {"one file with several labels": 1})
    assert cohort.scans[0].mask().sum() == load_cohort(tmp_path / "cell.csv").scans[0].mask().sum() == 1300
