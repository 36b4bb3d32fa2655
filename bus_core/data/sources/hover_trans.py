"""HoVer-Trans (GDPH&SYSUCC): `GDPH/benign(1).png`, or `img/benign(1).png` with `label.csv`."""

import re
from collections.abc import Iterator
from contextlib import suppress

from bus_core.data.entry import Entry
from bus_core.data.io.sheets import NoHeader, read_tables
from bus_core.data.sources.dataset import Dataset, Files, label_in
from bus_core.data.sources.spellings import fold_name

SCAN = r"(benign|malignant) ?\(\d+\)\.png"


def read(files: Files) -> Iterator[Entry]:
    # The two hospitals are one source, as in the encoder paper. `device` keeps them apart in a report.
    for file, match in files.matching(f"(gdph|sysucc)/{SCAN}"):
        yield Entry(file, match[2], device=match[1].upper())

    roots = {file.parent.parent for file, _ in files.matching(f"(?:img/{SCAN}|gdph&sysucc/img/[^/]+)")}
    for table in (table for root in sorted(roots) for table in files.existing(root, "label.csv")):
        # The table's form varies between downloads. The file names always hold the labels.
        rows = {}
        with suppress(NoHeader):
            tables = read_tables(table, {"name": ["name", "ID"]})
            rows = {(row["name"] or row["ID"]).lower().removesuffix(".png"): row for row in tables[0].rows}
        for file in (file for file, _ in files.matching(r"img/[^/]+\.png") if file.parent.parent == table.parent):
            row, named = rows.get(file.stem.lower()), re.fullmatch(SCAN, file.name.lower())
            label = label_in(row, "label") if row and row["label"] else named[1] if named else ""
            yield Entry(file, label, sheet=table, row=row, fold=(row and fold_name(row["fold"])) or "")


DATASET = Dataset(
    name="hover-trans",
    read=read,
    published=(886, 1519, 0),
    citation="Mo et al., doi:10.1109/TMI.2023.3236011",
    licence="None stated",
    homepage="https://github.com/yuhaomo/HoVerTrans",
    access="Follow the link to GDPH&SYSUCC in the README",
)
