"""What real tools export: it is read, or one message names the cause and a cure that does no harm."""

import datetime
import json
import zipfile

import openpyxl
import pytest

from bus_core.config import DataOptions
from bus_core.data.cohort import load_cohort
from bus_core.data.discovery.listing import list_data
from bus_core.data.sheets.dates import read_dates
from bus_core.errors import BusError
from tests.data import exports
from tests.data.exports import LAST_FOUR, ODD, inverse, listing

sheet = exports.sheet


@pytest.mark.parametrize(
    ("columns", "mapped"),
    [
        ({"benign": inverse(ODD), "malignant": ODD}, {}),
        ({"benign": inverse(ODD), "malignant": ODD}, {"label": "benign"}),
        ({" Malignant": ODD, " Benign": inverse(ODD), "Unlabeled": 0, "normal": 0}, {}),
        ({"label_benign": [not n for n in ODD], "label_malignant": list(map(bool, ODD))}, {}),
        ({"isBenign": inverse(ODD)}, {}),
        ({"cancer": [("no", "yes")[n] for n in ODD]}, {}),
    ],
)
def test_columns_named_after_the_classes_are_the_label(sheet, columns, mapped):
    assert [listed.label for listed in sheet(columns, {"columns": mapped}, label=None)] == ["benign", "malignant"] * 6


def test_no_advice_inverts_the_labels(sheet):
    one_hot = {"gut": inverse(ODD), "böse": ODD}
    with pytest.raises(BusError, match=r"'gut' \(1, 0\).*--label HEADER=CLASS"):
        sheet(one_hot, label=None)
    assert sheet(one_hot, {"labels": {"gut": "benign", "böse": "malignant"}}, label=None)[0].label == "benign"
    three = {name: [int(n % 3 == i) for n in range(12)] for i, name in enumerate(("gut", "böse", "leer"))}
    for columns in (one_hot, three):
        with pytest.raises(BusError, match="1 may mean either class"):
            sheet(columns, {"columns": {"label": "gut"}}, label=None)
    with pytest.raises(BusError, match="1 may mean either class"):
        sheet({"name": ["malignant", "benign"] * 6})
    assert sheet({"benign": inverse(ODD), "malignant": ODD})[0].label == "benign"
    for header in ("Benign lesion (1=yes)", "not_cancer"):
        with pytest.raises(BusError, match="1 may mean either class"):
            sheet({header: inverse(ODD)}, {"columns": {"label": header}}, label=None)
    options = {"columns": {"label": "not_cancer"}, "labels": {"1": "benign", "0": "malignant"}}
    assert sheet({"not_cancer": inverse(ODD)}, options, label=None)[0].label == "benign"
    assert "unknown label 'benign + malignant'" in sheet({"benign": 1, "malignant": ODD}, label=None)[1].detail


def test_unknown_labels_and_folders_suggest_both_options(sheet, tmp_path):
    detail = sheet({"label": ["benign", "malignant", "cyst"] * 4})[2].detail
    assert '--label "cyst=CLASS"' in detail
    assert '--classes "benign,malignant,cyst"' in detail
    names = (f"x/{part}/{name}/P{part}{name}/a.png" for part in ("train", "test") for name in ("benin", "malin"))
    (advice,) = listing(tmp_path, *names, data="x").advice
    assert '--label "benin=CLASS" --label "malin=CLASS"' in advice
    assert "benin and malin, pass --classes NEGATIVE,POSITIVE" in advice
    assert not listing(tmp_path, "pool/a.png", "pool/b.png", data="pool").advice


def test_many_folders_of_scans_without_patient_ids_are_asked_about(tmp_path, put):
    for number in range(10):
        put(f"benign/{'ABCDE'[number // 2]}/{number}.png")
    with pytest.raises(BusError, match=r"5 folders.*--patient-folders.*--column patient="):
        load_cohort(tmp_path)
    for options, groups in (({"patient_folders": True}, 5), ({"columns": {"patient": ""}}, 10)):
        assert len({scan.group for scan in load_cohort(tmp_path, **options).scans}) == groups


def test_ids_that_repeat_only_across_two_sheets_are_asked_about(tmp_path):
    for name, start in (("train", 0), ("test", 6)):
        rows = [f"{n}.png,{n % 2},R{n - start // 2}" for n in range(start, start + 6)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["file,label,record_id", *rows]))
    with pytest.raises(BusError, match=r"together.*--column patient=record_id"):
        listing(tmp_path, *(f"{n}.png" for n in range(12)))


def test_a_column_that_is_named_as_an_input_is_not_taken_for_ids(sheet, tmp_path):
    with pytest.raises(BusError, match="--column patient=Marker"):
        sheet({"Marker": [1001 + 7 * (n % 6) for n in range(12)]})
    assert len(list_data(tmp_path / "labels.csv", DataOptions(), inputs=["marker"]).images) == 12


def test_a_row_of_totals_or_a_stray_cell_hides_no_column_of_ones(sheet, tmp_path):
    images = sheet({"is_test": [*LAST_FOUR[:-1], 11], "malignant": ODD}, label=None)
    assert "unknown split '11 (not 1 or 0)'" in images[-1].faults["split"]
    (tmp_path / "x.csv").write_text("file,malignant,is_test\n0.png,0,1\n1.png,1,1\nTotal,1,2")
    images = [listed for listed in listing(tmp_path, data="x.csv").images if listed.row]
    assert [(listed.label, listed.split) for listed in images] == [("benign", "test"), ("malignant", "test")]


@pytest.mark.parametrize(
    "placeholder", ["1900-01-01", "01/01/1900", "31/12/9999", "99991231", "0000-00-00", "1899-12-30", "1970-01-01"]
)
def test_a_placeholder_is_no_date(placeholder):
    assert read_dates(["31/01/24", placeholder], "date") == [datetime.date(2024, 1, 31), None]


@pytest.mark.parametrize(
    ("header", "ids"),
    [
        ("record_id", [n // 2 for n in range(12)]),
        ("Fallnummer", [n % 3 for n in range(12)]),
        ("Akte", [1 + n % 6 for n in range(12)]),
        ("Kennung", [1001 + 7 * (n % 6) for n in range(12)]),
        ("StudyInstanceUID", [f"1.2.840.{n % 6}" for n in range(12)]),
        ("Nom", ["Ada", "Bea", "Cai", "Dee", "Eva", "Flo"] * 2),
        ("dossier", [f"A-{n % 6}" for n in range(12)]),
        ("woman", [name for name in ("Ada", "Bea", "Cai", "Dee", "Eva", "Flo") for _ in range(2)]),
    ],
)
def test_any_column_that_repeats_like_ids_is_asked_about(sheet, header, ids):
    with pytest.raises(BusError, match=f"--column patient={header}"):
        sheet({header: ids})
    assert len({listed.patient for listed in sheet({header: ids}, {"columns": {"patient": header}})}) == len(set(ids))
    assert len(sheet({header: ids}, patient=range(12))) == 12


def test_measurements_and_row_numbers_are_no_ids(sheet):
    pairs = [40 + n // 2 for n in range(12)]
    assert len(sheet({"ki67": [20, 35, 5, 20, 60, 35, 80, 15, 5, 40, 70, 15]})) == 12
    assert len(sheet({"image_number": [1, 2, 3] * 4, "Resolution": [f"80{n % 6}x600" for n in range(12)]})) == 12
    assert len(sheet({"Age": pairs, "size_mm": pairs, "id": range(12), "side": ["L", "R"] * 6, "x": [0.5] * 12})) == 12


def test_labels_and_patients_in_other_rows_than_their_scans_are_named(sheet):
    files = [f"{n}.png" if n % 3 else "" for n in range(12)]
    with pytest.raises(BusError, match=r"REDCap.*Copy each label") as stop:
        sheet({"file": files, "label": ["" if name else "benign" for name in files]})
    assert "delete" not in str(stop.value)
    with pytest.raises(BusError, match="merged cells"):
        sheet({"patient": ["" if n % 3 else f"p{n}" for n in range(12)]})


def test_merged_rows_of_an_open_document_sheet_are_refused_also_beside_class_folders(tmp_path):
    def cell(text, span=1):
        attributes = f'office:value-type="string" table:number-rows-spanned="{span}"'
        return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"

    rows = [
        cell("file") + cell("label"),
        cell("a.png") + cell("benign", 2),
        cell("b.png") + "<table:covered-table-cell/>",
    ]
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
    with zipfile.ZipFile(tmp_path / "labels.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr(
            "content.xml", f'<office:spreadsheet><table:table table:name="A">{table}</table:table></office:spreadsheet>'
        )
    with pytest.raises(BusError, match=r"merged over rows.*\.xlsx"):
        listing(tmp_path, "benign/a.png", "benign/b.png")


def test_a_header_may_be_merged_over_two_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in (["file", "label", "Patient"], [None, None, "ID", "age"], ["a.png", "benign", 7, 50]):
        book.active.append(row)
    for cells in ("A1:A2", "B1:B2", "C1:D1"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "labels.xlsx")
    (listed,) = listing(tmp_path, "a.png").images
    assert (listed.status, listed.patient, listed.row["age"]) == ("ok", "7", "50")


@pytest.mark.parametrize(
    ("cell", "file"),
    [
        ("/data/local-files/?d=scans/us%201.jpg", "scans/us 1.jpg"),
        ("/data/upload/3/cfcd2084-us_1.jpg", "scans/us 1.jpg"),
        ("/data/upload/3/cfcd2084-us_1.jpg", "media/cfcd2084-us_1.jpg"),
    ],
)
def test_the_addresses_of_label_studio_are_paths(tmp_path, cell, file):
    (tmp_path / "export.csv").write_text(f"image,choice\n{cell},Benign")
    (listed,) = listing(tmp_path, file, columns={"label": "choice"}).images
    assert (listed.file, listed.status) == (tmp_path / file, "ok")


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("labels/a.txt", "0 0.5 0.5 0.2 0.25", "YOLO"),
        ("Annotations/a.xml", "<annotation><filename>a.jpg</filename></annotation>", "Pascal VOC"),
        ("export.json", json.dumps([{"annotations": [{"result": [{"from_name": "label"}]}]}]), "Label Studio"),
    ],
)
def test_a_format_that_is_not_read_is_named_with_the_way_round(tmp_path, name, text, kind):
    assert not listing(tmp_path, "images/a.jpg", name).advice
    (tmp_path / name).write_text(text)
    (advice,) = listing(tmp_path).advice
    assert advice.startswith(kind)
    assert "COCO" in advice


def test_another_code_page_is_named(tmp_path):
    (tmp_path / "x.csv").write_bytes("файл,диагноз\na.png,рак".encode("cp1251"))
    with pytest.raises(BusError, match="another code page, save it again as 'CSV UTF-8'"):
        listing(tmp_path, "a.png", data="x.csv")


def test_masks_are_paired_or_named_with_the_cure(tmp_path):
    (tmp_path / "x.csv").write_text("file,label\ntest-image/1.jpg,0\ntest-image/2.jpg,0")
    found = listing(
        tmp_path, "test-image/1.jpg", "test-image/2.jpg", "test-mask/1.jpg", "test-mask/b.jpg", data="x.csv"
    )
    assert [len(listed.masks) for listed in found.images if listed.row] == [1, 0]
    assert f"1 mask in {tmp_path / 'test-mask'}" in found.advice[0]
    assert "`mask` column" in found.advice[0]
