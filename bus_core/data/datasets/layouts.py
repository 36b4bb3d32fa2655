"""A reader for the layout of each public dataset. A reader yields nothing for the files of other data."""

import re
from collections.abc import Iterator
from contextlib import suppress

from bus_core.data.datasets.dataset import Files, label_in, rows_of
from bus_core.data.listed import ListedFile, Status
from bus_core.data.sheets.spellings import fold_name
from bus_core.data.sheets.tables import read_tables, read_worksheets
from bus_core.errors import BusError

USG_COLUMNS = ("CaseID", "Image_filename", "Mask_tumor_filename", "Mask_other_filename", "Classification", "BIRADS")
BUSI_SCAN = r"(benign|malignant|normal)/\1 \(\d+\)"
HOVER_TRANS_SCAN = r"(benign|malignant) ?\(\d+\)\.png"
US3M_LABELS = {"0": "benign", "1": "malignant"}


def breast_bus(files: Files) -> Iterator[ListedFile]:
    """Breast-BUS (UDIAT, Dataset B): `DatasetB.xlsx`, `original/000001.png` and `GT/000001.png`."""
    for table, _ in files.matching(r"datasetb\.xlsx"):
        for row in rows_of(table, "Image", "Type"):
            name = f"{row['Image'].zfill(6)}.png"
            for file in files.existing(table.parent, f"original/{name}"):
                masks = files.existing(table.parent, f"GT/{name}")
                yield ListedFile(file, label_in(row, "Type"), sheet=table, row=row, masks=masks)


def breast_lesions_usg(files: Files) -> Iterator[ListedFile]:
    """Breast-Lesions-USG (BrEaST): a clinical workbook, and `case001.png` with `case001_tumor.png`."""
    for table, _ in files.matching(r"breast-lesions-usg-clinical-data[^/]*\.xlsx"):
        rows = {row["Image_filename"].lower(): row for row in rows_of(table, *USG_COLUMNS)}
        for file, match in files.matching(r"(case\d{3}\.png)"):
            if file.is_relative_to(table.parent) and (row := rows.get(match[1])):
                yield ListedFile(
                    file,
                    label_in(row, "Classification"),
                    sheet=table,
                    row=row,
                    patient=row["CaseID"],
                    masks=files.existing(file.parent, row["Mask_tumor_filename"]),
                    # The label is that of the main lesion, so the others stay out of the mask.
                    companions=files.existing(file.parent, *row["Mask_other_filename"].split("&")),
                    birads=row["BIRADS"],
                    pixel_size_mm=10 * float(row["Pixel_size"]) if row["Pixel_size"] else None,  # from centimetres
                )


def bus_bra(files: Files) -> Iterator[ListedFile]:
    """`bus_data.csv`, `Images/bus_0001-l.png` and `Masks/mask_0001-l.png`, with folds in `5-fold-cv.csv`."""
    roots = {file.parent.parent for file, _ in files.matching(r"images/bus_\d{4}-\w\.png")}
    for root in sorted(roots):
        fold_tables, folds = files.existing(root, "5-fold-cv.csv"), {}
        with suppress(BusError):  # the scans are of use without their folds
            folds = {row["ID"]: row["kFold"] for table in fold_tables for row in rows_of(table, "ID", "kFold")}
        for table in files.existing(root, "bus_data.csv"):
            for row in rows_of(table, "ID", "Case", "Pathology", "BIRADS", "Device"):
                for file in files.existing(root, f"Images/{row['ID']}.png"):
                    yield ListedFile(
                        file,
                        label_in(row, "Pathology"),
                        sheet=table,
                        row=row,
                        patient=row["Case"],
                        masks=files.existing(root, f"Masks/mask_{row['ID'].removeprefix('bus_')}.png"),
                        birads=row["BIRADS"],
                        device=row["Device"],
                        fold=folds.get(row["ID"], ""),
                        companions=fold_tables,
                    )


def bus_uc(files: Files) -> Iterator[ListedFile]:
    """BUS-UC: `Benign/images/01.png` and `Benign/masks/01.png`. `All/` repeats the scans without their labels."""
    # Many users lay out their own scans in this way: only the folder's name tells them apart.
    for file, match in files.matching(r"bus[_ -]uc/(benign|malignant|all)/images/\d+\.png"):
        masks = files.existing(file.parent.parent, f"masks/{file.name}")
        if match[1] == "all":
            yield ListedFile(file, masks=masks, status=Status.COPY)
        else:
            yield ListedFile(file, match[1], masks=masks)


def bus_uclm(files: Files) -> Iterator[ListedFile]:
    """BUS-UCLM: `INFO.csv`, `images/ALWI_000.png` and `masks/ALWI_000.png`. The four letters are the patient."""
    roots = {file.parent.parent for file, _ in files.matching(r"masks/[a-z]{4}_\d{3}\.png")}
    for root in sorted(roots):
        for table in files.existing(root, "INFO.csv"):
            for row in rows_of(table, "Image", "Label"):
                for file in files.existing(root, f"images/{row['Image']}"):
                    masks = files.existing(root, f"masks/{file.name}")
                    yield ListedFile(
                        file, label_in(row, "Label"), sheet=table, row=row, patient=file.name[:4], masks=masks
                    )


def busi(files: Files) -> Iterator[ListedFile]:
    """BUSI: `benign/benign (4).png`, with `benign (4)_mask.png` and `benign (4)_mask_1.png` beside it."""
    # Windows names any renamed batch `benign (1).png`: only the masks tell BUSI from a user's folder.
    roots = {mask.parent.parent for mask, _ in files.matching(BUSI_SCAN + r"_mask\.png")}
    for file, match in files.matching(BUSI_SCAN + r"\.png"):
        if file.parent.parent in roots:
            names = (f"{file.stem}_mask{number}.png" for number in ("", "_1", "_2"))
            yield ListedFile(file, match[1], masks=files.existing(file.parent, *names))


def hover_trans(files: Files) -> Iterator[ListedFile]:
    """HoVer-Trans (GDPH&SYSUCC): `GDPH/benign(1).png`, or `img/benign(1).png` with `label.csv`."""
    # The two hospitals are one source, as in the encoder paper. `device` keeps them apart in a report.
    for file, match in files.matching(f"(gdph|sysucc)/{HOVER_TRANS_SCAN}"):
        yield ListedFile(file, match[2], device=match[1].upper())

    roots = {file.parent.parent for file, _ in files.matching(f"(?:img/{HOVER_TRANS_SCAN}|gdph&sysucc/img/[^/]+)")}
    for table in (table for root in sorted(roots) for table in files.existing(root, "label.csv")):
        # The table's form varies between downloads. The file names always hold the labels.
        rows = {
            (row["name"] or row["ID"]).lower().removesuffix(".png"): row
            for row in read_tables(table, ["name", "ID"])[0].rows
        }
        for file in (file for file, _ in files.matching(r"img/[^/]+\.png") if file.parent.parent == table.parent):
            row, named = rows.get(file.stem.lower()), re.fullmatch(HOVER_TRANS_SCAN, file.name.lower())
            label = label_in(row, "label") if row and row["label"] else named[1] if named else ""
            yield ListedFile(file, label, sheet=table, row=row, fold=(row and fold_name(row["fold"])) or "")


def qamebi(files: Files) -> Iterator[ListedFile]:
    """QAMEBI: `1 Benign Image.bmp`, with `1 Benign Mask.tif` and `1 Benign Lesion.bmp` beside it."""
    for file, match in files.matching(r"(\d+ (benign|malignant)) (image|lesion)\.bmp"):
        if match[3] == "lesion":
            yield ListedFile(file, status=Status.OUTLINED)
        else:
            yield ListedFile(file, match[2], masks=files.existing(file.parent, f"{match[1]} Mask.tif"))


def us3m(files: Files) -> Iterator[ListedFile]:
    """US3M: `BD3M.xlsx` and a folder for each case, where `BUS_1.jpg` is B-mode and `DUS_` and `EUS_` are not."""
    for table, _ in files.matching(r"bd3m\.xlsx"):
        # The headers are long and in Chinese: the case number comes first, then its label.
        _, grid = read_worksheets(table)[0]
        labels = {
            int(row[0]): US3M_LABELS.get(row[1].strip(), "") for row in grid if row[1:] and row[0].strip().isdecimal()
        }
        for file, match in files.matching(r"(\d+)/([bde])us_[^/]*\.(?:jpe?g|png|bmp)"):
            if file.is_relative_to(table.parent):
                case = int(match[1])
                status = Status.OK if match[2] == "b" else Status.NOT_B_MODE
                yield ListedFile(file, labels.get(case, ""), sheet=table, patient=str(case), status=status)
