"""BUS-BRA: `bus_data.csv`, `Images/bus_0001-l.png` and `Masks/mask_0001-l.png`, with folds in `5-fold-cv.csv`."""

from collections.abc import Iterator
from contextlib import suppress

from bus_core.data.entry import Entry
from bus_core.data.io.sheets import NoHeader
from bus_core.data.sources.dataset import Dataset, Download, Files, label_in, rows_of


def read(files: Files) -> Iterator[Entry]:
    roots = {file.parent.parent for file, _ in files.matching(r"images/bus_\d{4}-\w\.png")}
    for root in sorted(roots):
        fold_tables, folds = files.existing(root, "5-fold-cv.csv"), {}
        with suppress(NoHeader):  # the scans are of use without their folds
            folds = {row["ID"]: row["kFold"] for table in fold_tables for row in rows_of(table, "ID", "kFold")}
        for table in files.existing(root, "bus_data.csv"):
            for row in rows_of(table, "ID", "Case", "Pathology", "BIRADS", "Device"):
                for file in files.existing(root, f"Images/{row['ID']}.png"):
                    yield Entry(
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


DATASET = Dataset(
    name="bus-bra",
    read=read,
    published=(1268, 607, 0),
    citation="Gómez-Flores et al., doi:10.1002/mp.16812",
    licence="CC BY 4.0",
    homepage="https://zenodo.org/records/8231412",
    downloads=(
        Download(
            "https://zenodo.org/records/8231412/files/BUSBRA.zip",
            "ba3e6ed19cc37c682d8d39e25435bbf8a555a12cb7e641b5f2117685c95580ff",
        ),
    ),
)
