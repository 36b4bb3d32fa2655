import struct
import zipfile

import openpyxl
import pytest

from bus_core.data.cohort import load_cohort, with_masks
from bus_core.errors import BusError

CLEAN = "file,label,patient\nimages/a.png,benign,00123\nimages/b 2.png,malignant,P2\n"
EXPECTED = [("a.png", 0, "00123"), ("b 2.png", 1, "P2")]


@pytest.fixture
def load(tmp_path, put):
    put("clinic/images/a.png"), put("clinic/images/b 2.png")

    def read(sheet, **options):
        if isinstance(sheet, str | bytes):
            path = tmp_path / "clinic/labels.csv"
            path.write_bytes(sheet if isinstance(sheet, bytes) else sheet.encode())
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
    "Windows-1252": CLEAN.replace("patient", "patient,note").replace("123", "123,Zoë Müller").encode("cp1252"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without its mark": CLEAN.encode("utf-16-le"),
    "the same, big-endian": CLEAN.encode("utf-16-be"),
    "a row of totals and a note": CLEAN + "Total,1,2\nExported by Dr. Doe\n",
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "ids kept as text by a formula": CLEAN.replace("00123", '="00123"'),
    "a note of two lines": CLEAN.replace("patient", "patient,note").replace("123", '123,"oval, small\nrecall"'),
    "a diagnosis beside the label": CLEAN.replace("patient", "patient,diagnosis").replace("123", "123,cyst"),
    "a patient with several cases": CLEAN.replace("patient", "case id,patient")
    .replace("00123", "1,00123")
    .replace("P2", "2,P2"),
    "an empty column beside the ids": CLEAN.replace("patient", "patient,MRN")
    .replace("00123", ",00123")
    .replace("P2", ",P2"),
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
    sheet.merge_cells("D4:D5")
    assert load(book) == [("a.png", 0, "123"), ("b 2.png", 1, "123")]


def test_headers_and_labels_can_be_mapped(load):
    sheet = "Bild,Befund,label,patient\na.png,gutartig,x,00123\nb 2.png,Bösartig,y,P2\n"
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
        (CLEAN.replace("label", "Befund"), {}, r"no column 'label', but .*'Befund' \(benign, malignant\)"),
        ("file,class,diagnosis\na.png,0,malignant\n", {}, r"'class' \(0\) and 'diagnosis' .*label=diagnosis"),
        ("patient,MRN,file,label\n1,77,a.png,0\n2,77,b 2.png,0\n", {}, "--column patient=MRN"),
        ("Case,MRN (hashed),file,label\n1,H,a.png,0\n2,H,b 2.png,0\n", {}, '"patient=MRN .hashed."'),
        ('file,note,label\na.png,"oval,benign\nb 2.png,2" mass,malignant\n', {}, "row 2 opens a quotation mark"),
        ("file,label,label\na.png,0,1\n", {}, "'label' .* could each be.*Rename one"),
        (CLEAN.replace("00123", '"00123'), {}, "row 2 opens a quotation mark"),
        (CLEAN.replace("00123", '"00123').replace("P2", 'P2"'), {}, "row 2 opens a quotation mark"),
        (CLEAN.replace("00123", '"00123') + "images/a.png,benign,1\n" * 9000, {}, "row 2 opens a quotation mark"),
        (CLEAN.replace("a.png", "z.png").replace("malignant", "x"), {}, "unknown label 'x'.*there is no file"),
        (
            "png_file,histology,birads_class\na.png,0,3\n",
            {},
            "no column 'file' and no column 'label', but 'png_file'.*file=HEADER --column label=HEADER",
        ),
        (CLEAN, {"columns": {"patient": "Nr"}}, "no column 'Nr'"),
        (CLEAN, {"columns": {"age": "Alter"}}, "no column 'age' to map"),
        (CLEAN, {"labels": {"x": "bad"}}, "cannot be mapped to 'bad'"),
        ("file,label\n", {}, "no rows"),
        ("", {}, "no column 'file'"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_faulty_sheet_names_its_cause(load, sheet, options, message):
    with pytest.raises(BusError, match=message):
        load(sheet, **options)


def test_a_name_that_fits_two_files_is_not_guessed(load, put):
    put("clinic/more/a.png")
    with pytest.raises(BusError, match=r"row 2: 'a\.png' fits both"):
        load("file,label\na.png,benign\n")


@pytest.mark.parametrize(
    ("name", "message"), [("a.csv", "not UTF-8"), ("a.xlsx", "Cannot read"), ("a.zip", "unpack an archive")]
)
def test_what_is_no_table_says_how_to_save_one(tmp_path, name, message):
    (tmp_path / name).write_bytes(bytes(range(255)) * 3)
    with pytest.raises(BusError, match=message):
        load_cohort(tmp_path / name)


def test_an_open_document_sheet_is_read(tmp_path, put):
    put("a.png")
    rows = "".join(
        "<table:table-row>"
        + "".join(f'<table:table-cell office:value-type="string"><text:p>{c}</text:p></table:table-cell>' for c in row)
        + "</table:table-row>"
        for row in (("file", "label", "patient"), ("a.png", "malignant", "Zoë"))
    )
    with zipfile.ZipFile(tmp_path / "labels.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr(
            "content.xml", f'<office:spreadsheet><table:table table:name="A">{rows}</table:table></office:spreadsheet>'
        )
    assert [(scan.label, scan.patient) for scan in load_cohort(tmp_path).scans] == [(1, "Zoë")]


def test_an_excel_97_sheet_is_read(tmp_path, put):
    def record(kind, layout="", *values):
        return struct.pack(f"<HH{layout}", kind, struct.calcsize(f"<{layout}"), *values)

    def part(kind, *records):
        return record(0x809, "HH12x", 0x600, kind) + b"".join(records) + record(0x0A)

    def book(start):
        return part(5, record(0x85, "IHBB1s", start, 0, 1, 0, b"A"))

    def entry(name, kind, child, start, size):
        text = f"{name}\0".encode("utf-16-le")
        return struct.pack("<64sHBB3i36xiQ", text, len(text), kind, 1, -1, -1, child, start, size)

    put("a.png")
    cells = [
        record(0x204, f"4HB{len(text)}s", row, column, 0, len(text), 0, text)
        for row, texts in enumerate([(b"file", b"label"), (b"a.png", b"malignant")])
        for column, text in enumerate(texts)
    ]
    # A compound file: its header, the table of sectors, the directory, and eight sectors of workbook.
    header = struct.pack(
        "<8s16x5H10x8i", bytes.fromhex("d0cf11e0a1b11ae1"), 62, 3, 0xFFFE, 9, 6, 1, 1, 0, 4096, -2, 0, -2, 0
    )
    (tmp_path / "labels.xls").write_bytes(
        (header + bytes(4)).ljust(512, b"\xff")
        + struct.pack("<10i", -3, -2, *range(3, 10), -2).ljust(512, b"\xff")
        + (entry("Root ListedFile", 5, 1, -2, 0) + entry("Workbook", 2, -1, 2, 4096)).ljust(512, b"\0")
        + (book(len(book(0))) + part(16, *cells)).ljust(4096, b"\0")
    )
    assert [scan.label for scan in load_cohort(tmp_path / "labels.xls").scans] == [1]


@pytest.mark.parametrize(
    "table",
    ["image,class\ncat.jpg,cat,1", "path,target,case,subject\n/x,b,1,1\n/y,d,2,1", "image,class\na.png,blurred"],
)
def test_an_unrelated_table_does_not_stop_class_folders(tmp_path, put, table):
    put("benign/a.png"), put("malignant/b.png")
    (tmp_path / "notes.csv").write_text(table)
    assert len(load_cohort(tmp_path).scans) == 2


@pytest.mark.parametrize(("row", "message"), [("a.png,0,Doe, Jane", "more cells"), ("a.png,gut,7", "unknown label")])
def test_a_faulty_sheet_of_the_scans_is_not_skipped_for_class_folders(tmp_path, put, row, message):
    put("benign/a.png")
    (tmp_path / "labels.csv").write_text(f"file,label,patient\n{row}")
    with pytest.raises(BusError, match=message):
        load_cohort(tmp_path)


def test_a_bare_name_is_a_scan_in_the_file_column_and_a_mask_in_the_mask_column(tmp_path, put):
    put("images/a.png", "masks/a.png")
    (tmp_path / "x.csv").write_text("file,label,mask\na.png,0,a.png\n")
    (scan,) = load_cohort(tmp_path / "x.csv").scans
    assert (scan.file.parent.name, scan.masks[0].parent.name) == ("images", "masks")


@pytest.mark.parametrize("text", ["≥5", "→", "Nguyễn", "ÄÖÜ", "良性"])
def test_utf_8_is_never_taken_for_windows_text(load, text):
    assert load(f"file,label,patient\na.png,0,{text}\n") == [("a.png", 0, text)]


def test_a_file_name_is_found_without_its_leading_zeros(load, put):
    put("clinic/images/00012.png")
    assert load("file,label\n12,benign\n") == [("00012.png", 0, "")]


def test_a_likely_patient_column_whose_ids_repeat_is_not_passed_over(load, put):
    rows = [f"{put(f'clinic/{n}.png').name},{n % 2},h{n % 4}" for n in range(6)]
    text = "\n".join(["file,label,patient_hash", *rows])
    with pytest.raises(BusError, match="--column patient=patient_hash"):
        load(text)
    assert len(load(text, columns={"patient": ""})) == 6


def test_the_reading_is_printed_with_the_other_headers(load, capsys):
    load("Image,Class,anonymized_patient,Age,birads_class\na.png,0,7,50,3\nb 2.png,M,8,60,5\n")
    assert capsys.readouterr().err.splitlines() == [
        "labels.csv: file from 'Image', label from 'Class', patient from 'anonymized_patient'. "
        "Other headers: Age, birads_class.",
        "Labels: '0' as benign (1), 'M' as malignant (1).",
    ]


@pytest.mark.parametrize(
    ("header", "cells", "options", "sources"),
    [
        ("site", ("left", "R"), {}, {"clinic"}),
        ("site", ("left UOQ", "right 3 o'clock"), {}, {"clinic"}),
        ("site", ("LB", "RB"), {}, {"clinic"}),
        ("site", ("gauche", "droite"), {}, {"clinic"}),
        ("site", ("Left breast 2:00 3 cm FN", "scar"), {}, {"clinic"}),
        ("dataset", ("train", "test"), {}, {"clinic"}),
        ("dataset", ("internal", "external"), {}, {"internal", "external"}),
        ("site", ("Central", "Bergen"), {}, {"Central", "Bergen"}),
        ("site", ("Oslo", "Bergen"), {"source": ""}, {"clinic"}),
        ("site", ("left", "right"), {"source": "site"}, {"left", "right"}),
    ],
)
def test_only_a_column_of_places_gives_sources(tmp_path, put, header, cells, options, sources):
    put("clinic/a.png"), put("clinic/b.png")
    (tmp_path / "clinic/x.csv").write_text(f"file,label,{header}\na.png,0,{cells[0]}\nb.png,1,{cells[1]}\n")
    assert {scan.source for scan in load_cohort(tmp_path / "clinic", options).scans} == sources


def test_a_folder_that_the_user_did_not_type_is_not_published(tmp_path, put, monkeypatch):
    for person in ("Ada Quill", "Bea Thorn"):
        put(f"export/{person}/a.png")
    (tmp_path / "export/Ada Quill/labels.csv").write_text("file,label\na.png,0\n")
    monkeypatch.chdir(tmp_path / "export/Ada Quill")
    for data, source in ((".", "own data"), ("labels.csv", "own data"), ("..", "own data"), ("../../export", "export")):
        assert [facts.name for facts in load_cohort(data).facts.sources] == [source]


@pytest.mark.parametrize(
    "columns",
    [
        'box\n"10,20,50,40"',
        'box_xywh\n"[10, 20, 40, 20]"',
        "xmin,ymin,xmax,ymax\n10,20,50,40",
        "bbox_x,bbox_y,bbox_w,bbox_h\n10,20,40,20",
    ],
)
def test_a_box_shows_where_the_lesion_is_but_is_no_outline(tmp_path, put, columns):
    put("a.png")
    (tmp_path / "x.csv").write_text("file,label," + columns.replace("\n", "\na.png,0,"))
    cohort = load_cohort(tmp_path / "x.csv")
    (scan,) = cohort.scans
    assert (scan.mask().sum(), scan.mask()[20:40, 10:50].all(), scan.has_outline) == (800, True, False)
    with pytest.raises(BusError, match="A box gives no shape"):
        with_masks(cohort, "clinical")


def test_a_sheet_without_a_mask_column_finds_the_masks_by_name(tmp_path, put):
    put("images/a.png", "masks/a.png"), put("images/b.png", "images/b_mask.png"), put("images/c.png")
    (tmp_path / "x.csv").write_text("file,label\na,0\nb,0\nc,1\n")
    for data in (tmp_path / "x.csv", tmp_path):
        cohort = load_cohort(data)
        assert {scan.file.stem for scan in cohort.scans if scan.has_outline} == {"a", "b"}
        assert cohort.facts.left_out == {}


def test_optional_columns_and_unlisted_images(tmp_path, put):
    put("c/a.png", "c/m1.png", "c/m2.png"), put("c/b.png"), put("c/forgotten.png"), put("c/pending.png")
    (tmp_path / "c/labels.csv").write_text(
        "file,label,mask,site,BI-RADS,scanner\n"
        "a.png,benign,m1.png; m2.png,Oslo,BI-RADS 4A,Acme\nb.png,malignant,,OSLO,ask Dr Doe,\npending.png,\n"
    )
    for data in ("c/labels.csv", "c"):
        cohort = load_cohort([str(tmp_path / data)])
        a, b = sorted(cohort.scans, key=lambda scan: scan.file)
        assert (len(a.masks), a.birads, a.listed.device, a.source) == (2, "4a", "Acme", "Oslo")
        assert (b.masks, b.birads, b.source) == ((), "", "Oslo")
        assert cohort.facts.left_out == {"no label": 1, "not in the sheet": 1}


def test_a_sheet_may_give_the_size_of_a_pixel(tmp_path, put):
    put("a.png"), put("b.png")
    (tmp_path / "x.csv").write_text("file;label;Pixel size (mm)\na.png;0;0,08 mm\nb.png;1;\n")
    assert {s.file.stem: s.listed.pixel_size_mm for s in load_cohort(tmp_path).scans} == {"a": 0.08, "b": None}
    (tmp_path / "x.csv").write_text("file,label,pixel_size_mm\na.png,0,80\n")
    with pytest.raises(BusError, match="number of millimetres"):
        load_cohort(tmp_path)
