import openpyxl
import pytest

from bus_core.data.cohort import load_cohort
from bus_core.errors import BusError

CLEAN = "file,label,patient\nimages/a.png,benign,00123\nimages/b 2.png,malignant,NA\n"
EXPECTED = [("a.png", 0, "00123"), ("b 2.png", 1, "NA")]


@pytest.fixture
def load(tmp_path, put):
    put("clinic/images/a.png"), put("clinic/images/b 2.png")

    def read(sheet, **options):
        if isinstance(sheet, str):
            path = tmp_path / "clinic/labels.csv"
            path.write_bytes(sheet.encode())
        else:
            sheet.save(path := tmp_path / "clinic/labels.xlsx")
        return sorted((s.file.name, s.label, s.patient) for s in load_cohort([str(path)], **options).scans)

    return read


SAVED_AS = {
    "clean": CLEAN,
    "semicolons, BOM and CRLF": "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title and blank rows": "Scans, March; all,,\n\n" + CLEAN.replace("\n", "\n,,\n"),
    "stray spaces": CLEAN.replace(",", " ,\u00a0"),
    "upper case": CLEAN.upper(),
    "other headers": CLEAN.replace("file,label,patient", "Image Name,Diagnosis,Patient_ID"),
    "two sheets pasted together": CLEAN + CLEAN,
    "numbers": CLEAN.replace("benign", "0").replace("malignant", "1.0"),
    "full width and a full stop": CLEAN.replace("benign", "\uff42enign."),
    "letters": CLEAN.replace("benign", "B").replace("malignant", "m"),
    "backslashes": CLEAN.replace("images/", ".\\images\\"),
    "another machine's paths": CLEAN.replace("images/", "C:\\Users\\Ann\\export\\images\\"),
    "bare names": CLEAN.replace("images/", "").replace(".png", ""),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_the_way_a_sheet_is_saved_changes_nothing(load, way):
    assert load(SAVED_AS[way]) == EXPECTED


def test_a_workbook_is_read_as_excel_shows_it(load):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Scans")
    for row in (
        ["Title"],
        [],
        [None, "File", "Label", "Patient"],
        [None, "a.png", 0, 123],
        [None, "b 2.png", 1.0],
    ):
        sheet.append(row)
    sheet["D4"].number_format = "00000"
    sheet.merge_cells("D4:D5")
    assert load(book) == [("a.png", 0, "00123"), ("b 2.png", 1, "00123")]


def test_headers_and_labels_can_be_mapped(load):
    sheet = "Bild,Befund,label,patient\na.png,gutartig,x,00123\nb 2.png,Bösartig,y,NA\n"
    options = {
        "columns": {"file": "bild", "label": "Befund"},
        "labels": {"Gutartig": "benign", "bösartig": "malignant"},
    }
    assert load(sheet, **options) == EXPECTED


def test_mapping_one_number_withdraws_the_usual_meaning_of_the_others(load):
    with pytest.raises(BusError, match="row 2: unknown label '1'"):
        load("file,label\na.png,1\nb 2.png,2\n", labels={"2": "malignant"})


@pytest.mark.parametrize(
    ("sheet", "options", "message"),
    [
        ("Title\n\n" + CLEAN.replace("malignant", "unclear"), {}, "row 5: unknown label 'unclear'.*--label"),
        (CLEAN.replace("a.png", "z.png"), {}, "row 2: there is no file 'images/z.png'"),
        (CLEAN.replace("images/a", "elsewhere/a"), {}, "row 2: there is no file"),
        (CLEAN.replace("images/a.png", ""), {}, "row 2: the file cell is empty"),
        (CLEAN.replace("00123", "Doe, Jane"), {}, "row 2 has more cells than the header"),
        (CLEAN.replace("label", "Befund"), {}, r"no column 'label' \(its headers: file, Befund, patient\)"),
        (CLEAN.replace("label,patient", "class,diagnosis"), {}, "'class' and 'diagnosis' could each be"),
        (CLEAN, {"columns": {"patient": "Nr"}}, "no column 'Nr'"),
        (CLEAN, {"columns": {"age": "Alter"}}, "no column 'age' to map"),
        (CLEAN, {"labels": {"x": "bad"}}, "cannot be mapped to 'bad'"),
        ("file,label\n", {}, "no rows"),
        ("", {}, "no column 'file'"),
    ],
)
def test_a_faulty_sheet_names_its_cause(load, sheet, options, message):
    with pytest.raises(BusError, match=message):
        load(sheet, **options)


def test_a_name_that_fits_two_files_is_not_guessed(load, put):
    put("clinic/more/a.png")
    with pytest.raises(BusError, match=r"row 2: 'a\.png' fits both"):
        load("file,label\na.png,benign\n")


@pytest.mark.parametrize(
    ("name", "message"), [("a.csv", "not UTF-8"), ("a.xlsx", "Cannot read"), ("a.xls", "not a .csv")]
)
def test_other_formats_say_how_to_save(tmp_path, name, message):
    (tmp_path / name).write_bytes("file,label\né.png,benign".encode("cp1252"))
    with pytest.raises(BusError, match=message):
        load_cohort([str(tmp_path / name)])


def test_optional_columns_and_unlisted_images(tmp_path, put):
    put("c/a.png", "c/m1.png", "c/m2.png"), put("c/b.png"), put("c/forgotten.png"), put("c/pending.png")
    (tmp_path / "c/labels.csv").write_text(
        "file,label,mask,site,BI-RADS,scanner\n"
        "a.png,benign,m1.png; m2.png,Oslo,BI-RADS 4A,Acme\nb.png,malignant,,OSLO,ask Dr Doe,\npending.png,\n"
    )
    for data in ("c/labels.csv", "c"):
        cohort = load_cohort([str(tmp_path / data)])
        a, b = sorted(cohort.scans, key=lambda scan: scan.file)
        assert (len(a.masks), a.birads, a.device, a.source) == (2, "4a", "Acme", "Oslo")
        assert (b.masks, b.birads, b.source) == ((), "", "Oslo")
        assert cohort.facts.left_out == {"no label": 1, "not in the sheet": 1}
