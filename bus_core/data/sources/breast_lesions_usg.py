"""Breast-Lesions-USG (BrEaST): a clinical workbook, and `case001.png` with `case001_tumor.png`."""

from collections.abc import Iterator

from bus_core.data.entry import Entry
from bus_core.data.sources.dataset import Dataset, Download, Files, label_in, rows_of

UPLOADS = "https://www.cancerimagingarchive.net/wp-content/uploads"
COLUMNS = ("CaseID", "Image_filename", "Mask_tumor_filename", "Mask_other_filename", "Classification", "BIRADS")


def read(files: Files) -> Iterator[Entry]:
    for table, _ in files.matching(r"breast-lesions-usg-clinical-data[^/]*\.xlsx"):
        rows = {row["Image_filename"].lower(): row for row in rows_of(table, *COLUMNS)}
        for file, match in files.matching(r"(case\d{3}\.png)"):
            if file.is_relative_to(table.parent) and (row := rows.get(match[1])):
                yield Entry(
                    file,
                    label_in(row, "Classification"),
                    sheet=table,
                    row=row,
                    patient=row["CaseID"],
                    masks=files.existing(file.parent, row["Mask_tumor_filename"]),
                    # The label is that of the main lesion, so the others stay out of the mask.
                    companions=files.existing(file.parent, *row["Mask_other_filename"].split("&")),
                    birads=row["BIRADS"],
                )


DATASET = Dataset(
    name="breast-lesions-usg",
    read=read,
    published=(154, 98, 4),
    citation="Pawłowska et al., doi:10.1038/s41597-024-02984-z",
    licence="CC BY 4.0",
    homepage="https://doi.org/10.1038/s41597-024-02984-z",
    downloads=(
        Download(
            f"{UPLOADS}/BrEaST-Lesions_USG-images_and_masks-Dec-15-2023.zip",
            "c32e49cdfa54042e065582d0cb35978b5fc5e5b5e461b33bf773fb50cfdad355",
        ),
        Download(
            f"{UPLOADS}/BrEaST-Lesions-USG-clinical-data-Dec-15-2023.xlsx",
            "89a8874496a6f1f93960390b963f7369b90f7e72ee08a738f2d17e37f5eff8bf",
        ),
    ),
)
