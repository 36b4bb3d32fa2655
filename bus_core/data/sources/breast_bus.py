"""Breast-BUS (UDIAT, Dataset B): `DatasetB.xlsx`, `original/000001.png` and `GT/000001.png`."""

from collections.abc import Iterator

from bus_core.data.entry import Entry
from bus_core.data.sources.dataset import Dataset, Files, label_in, rows_of


def read(files: Files) -> Iterator[Entry]:
    for table, _ in files.matching(r"datasetb\.xlsx"):
        for row in rows_of(table, "Image", "Type"):
            name = f"{row['Image'].zfill(6)}.png"
            for file in files.existing(table.parent, f"original/{name}"):
                masks = files.existing(table.parent, f"GT/{name}")
                yield Entry(file, label_in(row, "Type"), sheet=table, row=row, masks=masks)


DATASET = Dataset(
    name="breast-bus",
    read=read,
    published=(109, 54, 0),
    citation="Yap et al., doi:10.1109/JBHI.2017.2731873",
    licence="By signed agreement",
    homepage="https://helward.mmu.ac.uk/STAFF/M.Yap/dataset.php",
    access="Sign the authors' agreement and download it",
)
