"""What real tools export: it is read, or one message names the cause and a cure that does no harm."""

import datetime
import json
import zipfile

import openpyxl
import pandas as pd
import pytest

from bus_core.config import DataOptions
from bus_core.data.cohort import load_cohort
from bus_core.data.discovery.listing import list_data
from bus_core.data.sheets.dates import read_dates
from bus_core.data.splits import given
from bus_core.data.splits.folds import split_cohort
from bus_core.errors import BusError
from bus_core.study.locked_test import lock_test_set

ODD = [n % 2 for n in range(12)]
LAST_FOUR = [int(n >= 8) for n in range(12)]


@pytest.fixture
def sheet(tmp_path):
    """Write columns beside twelve empty files, 0.png to 11.png, and list them. Odd scans are malignant by default."""

    def write_and_list(columns, options=(), **more):
        files = [f"{n}.png" for n in range(12)]
        for name in files:
            (tmp_path / name).touch()
        table = pd.DataFrame({"file": files, "label": ODD} | columns | more).dropna(axis=1, how="all")
        table.to_csv(tmp_path / "labels.csv", index=False)
        return list_data(tmp_path / "labels.csv", DataOptions(**dict(options))).images

    return write_and_list


def listing(tmp_path, *names, data="", **options):
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return list_data(tmp_path / data, DataOptions(**options))


def inverse(flags):
    return [1 - flag for flag in flags]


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


@pytest.mark.parametrize(
    ("columns", "mapped"),
    [
        ({"is_test": LAST_FOUR}, {}),
        ({"is_test": LAST_FOUR}, {"fold": "is_test"}),
        ({"Train": inverse(LAST_FOUR)}, {}),
        ({"Train": inverse(LAST_FOUR)}, {"split": "Train"}),
        ({"InTestSet": list(map(bool, LAST_FOUR))}, {}),
        ({"holdout": [("", "x")[n] for n in LAST_FOUR]}, {}),
        ({"train": [1] * 6 + [0] * 6, "val": [0] * 6 + [1, 1] + [0] * 4, "test": LAST_FOUR}, {}),
        ({"test_patient": LAST_FOUR}, {"test": "test_patient"}),
        ({"not_test": inverse(LAST_FOUR)}, {"train": "not_test"}),
        ({"Training": [("oui", "non")[n] for n in LAST_FOUR]}, {}),
        ({"Testdaten": [("F", "T")[n] for n in LAST_FOUR]}, {}),
        ({"分组": [("训练集", "测试集")[n] for n in LAST_FOUR]}, {}),
    ],
)
def test_a_column_of_membership_is_the_split(sheet, columns, mapped):
    images = sheet(columns, {"columns": mapped})
    assert [listed.split == "test" for listed in images] == LAST_FOUR
    assert all(listed.split_in_sheet and listed.split != "unused" for listed in images)


@pytest.mark.parametrize(
    ("header", "cells", "option"),
    [
        *((header, (0, 1), f"test={header}") for header in ("is_valid", "genetic test", "istest", "is_external")),
        ("is_test", ("nie", "tak"), "test=is_test"),
        ("purpose", ("", "test"), "split=purpose"),
        ("use", ("train", "val"), "split=use"),
    ],
)
def test_a_column_that_may_mark_a_split_is_asked_about(sheet, header, cells, option):
    column = {header: [cells[n] for n in LAST_FOUR]}
    with pytest.raises(BusError, match=rf"split may be in '{header}' .*{option}"):
        sheet(column)
    assert not any(listed.split for listed in sheet(column, {"columns": {"split": ""}}))


def test_a_header_alone_never_says_which_side_a_doubtful_mark_means(sheet):
    (first, *_) = sheet({"not_test": inverse(LAST_FOUR)}, {"columns": {"split": "not_test"}})
    assert (first.split, "--column train=not_test" in first.faults["split"]) == ("", True)
    with pytest.raises(BusError, match="--column test=is_valid"):
        sheet({"is_valid": LAST_FOUR}, {"columns": {"fold": "is_valid"}})


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (("1_train", "2_test"), ["train", "test"]),
        (("imagesTr", "imagesTs"), ["train", "test"]),
        (("BUS_train2017", "test_Bergen"), ["train", "test"]),
        (("Ada Quill", "Test Patient"), ["", ""]),
    ],
)
def test_a_word_in_the_names_of_folders_gives_the_split(tmp_path, folders, splits):
    images = listing(tmp_path, *(f"x/{name}/benign/a.png" for name in folders), data="x").images
    assert [listed.split for listed in images] == splits


@pytest.mark.parametrize("encoding", ["utf-8", "shift_jis"])
def test_a_sheet_without_labels_gives_class_folders_their_patients_and_split(tmp_path, encoding):
    (tmp_path / "x.csv").write_text("file,patient,split,note\na.png,7,train,、\nb.png,8,test,", encoding)
    images = listing(tmp_path, "benign/a.png", "malignant/b.png").images
    assert [(f.label, f.patient, f.split) for f in images] == [("benign", "7", "train"), ("malignant", "8", "test")]


@pytest.mark.parametrize("data", ["", "labels.csv"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test.txt", "scans/b.png 1\n"),
        ("ImageSets/Main/val.txt", "b\n"),
        ("splits.json", '{"train": ["a"], "test": ["b"]}'),
        ("test_files.csv", "b.png\n"),
        ("parts.csv", "file,split\na.png,train\nb.png,test"),
        ("people.csv", "patient,is_test\n007,0\n008,1"),
    ],
)
def test_a_split_that_is_not_read_stops_what_would_train_on_its_test_scans(tmp_path, put, data, name, text):
    put("a.png"), put("b.png")
    (tmp_path / "labels.csv").write_text("file,label,patient\na.png,0,7\nb.png,1,8")
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text(text)
    cohort, question = load_cohort(tmp_path / data), f"may be in {name.rpartition('/')[2]}.*--column split="
    with pytest.raises(BusError, match=question):
        split_cohort(cohort, None, 3, 0)
    with pytest.raises(BusError, match=question):
        given.tested_part(cohort, None)
    assert len(given.tested_part(load_cohort(tmp_path / data, {"split": ""}), None).scans) == 2


def test_a_second_worksheet_with_the_split_or_the_patients_is_asked_about(tmp_path):
    with pd.ExcelWriter(tmp_path / "x.xlsx") as book:
        for name, column in {"A": {"label": [0, 1]}, "B": {"split": ["train", "test"]}, "C": {"patient": 7}}.items():
            pd.DataFrame({"file": ["a.png", "b.png"]} | column).to_excel(book, sheet_name=name, index=False)
    with pytest.raises(BusError, match=r"patient of each scan may be in x\.xlsx, sheet 'C'.*--column patient="):
        listing(tmp_path, "a.png", "b.png")
    assert "sheet 'B'" in listing(tmp_path, columns={"patient": ""}).images[0].faults["split"]


def test_a_codebook_and_our_own_scores_raise_no_question(tmp_path):
    with pd.ExcelWriter(tmp_path / "external_test.xlsx") as book:
        pd.DataFrame({"file": ["1.png", "2.png"], "label": [0, 1]}).to_excel(book, sheet_name="Scans", index=False)
        pd.DataFrame({"code": [0, 1], "meaning": ["benign", "malignant"]}).to_excel(
            book, sheet_name="Codes", index=False
        )
    (tmp_path / "scores.csv").write_text("file,decision,patient,remarks\n1.png,benign,7,\n2.png,benign,8,")
    assert [listed.faults for listed in listing(tmp_path, "1.png", "2.png").images] == [{}, {}]


def test_empty_boxes_raise_no_question_and_an_answer_settles_one(sheet):
    assert sheet({"box": ["10,20,40,30", "0,0,0,0"] * 6})[0].box
    assert sheet({"box": ["10,20,40,30", "50,20,40,30"] * 6}, {"columns": {"box": "box"}})[0].box


def test_lists_of_other_scans_or_of_all_scans_and_other_label_sheets_raise_no_question(tmp_path):
    files = {"test.txt": "z.png", "train.txt": "a.png\nb.png", "locked.csv": "file,label,split\na.png,0,test"}
    for name, text in (files | {"x.csv": "file,label\na.png,0\nb.png,1"}).items():
        (tmp_path / name).write_text(text)
    assert not any(listed.faults for listed in listing(tmp_path, "a.png", "b.png", data="x.csv").images)


def test_the_protocol_of_the_papers_study_does_not_train_on_a_given_test_set(tmp_path, put):
    for name in ("train/benign/a.png", "train/malignant/b.png", "test/benign/c.png"):
        put(name)
    with pytest.raises(BusError, match=r"holdout would train on it\. Pass --protocol given"):
        split_cohort(load_cohort(tmp_path), "holdout", 1, 0)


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


def test_a_row_of_totals_or_a_stray_cell_hides_no_column_of_ones(sheet, tmp_path):
    images = sheet({"is_test": [*LAST_FOUR[:-1], 11], "malignant": ODD}, label=None)
    assert "unknown split '11 (not 1 or 0)'" in images[-1].faults["split"]
    (tmp_path / "x.csv").write_text("file,malignant,is_test\n0.png,0,1\n1.png,1,1\nTotal,1,2")
    images = [listed for listed in listing(tmp_path, data="x.csv").images if listed.row]
    assert [(listed.label, listed.split) for listed in images] == [("benign", "test"), ("malignant", "test")]


def test_a_faulty_box_is_named_and_costs_no_other_row_its_box(sheet):
    first, second, *_ = sheet({"xmin": 1, "ymin": 2, "xmax": ["about 30", *["30,5"] * 11], "ymax": 40})
    assert ("the box is not" in first.detail, str(second.box)) == (True, "1,2,30.5,40")


def test_a_sheet_for_each_part_is_one_source_with_a_split(tmp_path, put):
    for part in ("train", "valid", "test"):
        rows = [f"{put(f'export/{part}/{part}{n}.png').name},{1 - n},{n}" for n in range(2)]
        (tmp_path / f"export/{part}/_classes.csv").write_text("\n".join(["filename,benign,malignant", *rows]))
    for data in (tmp_path / "export", sorted(tmp_path.glob("export/*/*.csv"))):
        splits = split_cohort(load_cohort(data), None, 3, 0)
        assert [source.name for source in splits.cohort.facts.sources] == ["export"]
        assert {splits.cohort.scans[row].file.stem for row in splits.folds[0].test} == {"test0", "test1"}


def test_two_test_sets_keep_their_names(tmp_path, put):
    parts = ["train"] * 4 + ["Internal test"] * 2 + ["test_external"] * 2
    rows = [f"{put(f'x/{part}/{n}.png').relative_to(tmp_path)},{n % 2}" for n, part in enumerate(parts)]
    (tmp_path / "by_folder.csv").write_text("\n".join(["file,label", *rows]))
    (tmp_path / "by_column.csv").write_text(
        "\n".join(["file,label,split", *map(",".join, zip(rows, parts, strict=True))])
    )
    for name in ("by_folder.csv", "by_column.csv"):
        cohort = load_cohort(tmp_path / name)
        assert {scan.listed.test_set for scan in cohort.scans} == {"", "internal test", "external test"}
        for notes in (split_cohort(cohort, None, 3, 0).notes, given.tested_part(cohort, None).facts.notes):
            assert "pool external test and internal test" in str(notes[-1])


@pytest.mark.parametrize(
    "placeholder", ["1900-01-01", "01/01/1900", "31/12/9999", "99991231", "0000-00-00", "1899-12-30", "1970-01-01"]
)
def test_a_placeholder_is_no_date(placeholder):
    assert read_dates(["31/01/24", placeholder], "date") == [datetime.date(2024, 1, 31), None]


def test_two_years_of_one_clinic_keep_a_test_patient_out_of_training_without_a_question(tmp_path, put):
    for year in ("2023", "2024"):
        parts = ["test" if year == "2024" and n < 2 else "train" for n in range(6)]
        rows = [f"{put(f'{year}/{n}.png').name},{n % 2},{n},{part}" for n, part in enumerate(parts)]
        (tmp_path / year / "x.csv").write_text("\n".join(["file,label,patient,split", *rows]))
    cohort = split_cohort(load_cohort([tmp_path / "2023", tmp_path / "2024"]), None, 3, 0).cohort
    assert cohort.facts.left_out == {given.SHARES_TEST: 2}
    assert "--patient-ids per-source" in str(cohort.facts.notes[0])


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


def test_the_rows_of_one_file_give_one_scan_with_all_its_boxes(tmp_path, put):
    put("a.png"), put("b.png")
    rows = ["a.png,benign,10,10,50,40", "a.png,benign,60,60,70,70", "b.png,benign,1,1,9,9", "b.png,malignant,5,5,50,50"]
    (tmp_path / "rows.csv").write_text("\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    (tmp_path / "cell.csv").write_text('file,label,box\na.png,0,"10,10,50,40;60,60,70,70"')
    cohort = load_cohort(tmp_path / "rows.csv")
    assert (cohort.facts.found, cohort.facts.left_out) == (2, {"one file with several labels": 1})
    assert cohort.scans[0].mask().sum() == load_cohort(tmp_path / "cell.csv").scans[0].mask().sum() == 1300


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


def test_a_drawn_test_set_parts_no_patient_and_is_never_drawn_again(tmp_path, put):
    labels = [(n // 2) % 2 for n in range(20)] + ["normal", ""]
    files = [put(f"x/{n}.png", f"x/{n}_mask.png").name for n in range(22)]
    patients = [f"00{n // 2}" for n in range(20)] + ["000", "001"]
    pd.DataFrame({"Bild": files, "label": labels, "patient": patients, "age": 50}).to_csv(
        tmp_path / "x/a.csv", index=False
    )
    out, options = tmp_path / "study/locked.csv", {"file": "Bild"}
    assert "4 of 20 scans, in 2 groups" in lock_test_set(tmp_path / "x/a.csv", out, columns=options)
    table = pd.read_csv(out, dtype=str)
    assert (len(table), set(table.groupby("patient")["split"].nunique()), set(table["age"])) == (22, {1}, {"50"})
    for seed in (0, 1):
        splits = split_cohort(load_cohort(out), None, 3, seed)
        tested = [splits.cohort.scans[row] for row in splits.folds[0].test]
        assert sorted((scan.label, scan.has_outline) for scan in tested) == [(0, True)] * 2 + [(1, True)] * 2
        assert {scan.patient for scan in tested} == set(table["patient"][table["split"] == "test"])
    with pytest.raises(BusError, match="drawn only once"):
        lock_test_set(tmp_path / "x/a.csv", out, columns=options)
    with pytest.raises(BusError, match="has a split already"):
        lock_test_set(out, tmp_path / "again.csv")
