"""BUS-UCLM: `INFO.csv`, `images/ALWI_000.png` and `masks/ALWI_000.png`. The four letters are the patient."""

from collections.abc import Iterator

from bus_core.data.entry import Entry
from bus_core.data.sources.dataset import Dataset, Download, Files, label_in, rows_of


def read(files: Files) -> Iterator[Entry]:
    roots = {file.parent.parent for file, _ in files.matching(r"masks/[a-z]{4}_\d{3}\.png")}
    for root in sorted(roots):
        for table in files.existing(root, "INFO.csv"):
            for row in rows_of(table, "Image", "Label"):
                for file in files.existing(root, f"images/{row['Image']}"):
                    masks = files.existing(root, f"masks/{file.name}")
                    yield Entry(file, label_in(row, "Label"), sheet=table, row=row, patient=file.name[:4], masks=masks)


DATASET = Dataset(
    name="bus-uclm",
    read=read,
    published=(174, 90, 419),
    citation="Vallez et al., doi:10.1038/s41597-025-04562-3",
    licence="CC BY 4.0",
    homepage="https://doi.org/10.1038/s41597-025-04562-3",
    downloads=(
        Download(
            "https://data.mendeley.com/public-api/zip/7fvgj4jsp7/download/3",
            "7cb15270f1a2c920b4cd89122acc5dd399eae0fe545893a44596676225ac313e",
        ),
    ),
)
