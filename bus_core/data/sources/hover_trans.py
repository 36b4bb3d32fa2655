"""HoVer-Trans (GDPH&SYSUCC): `GDPH/benign(1).png`, or `img/benign(1).png` with `label.csv`."""

from collections.abc import Iterator

from bus_core.data.entry import Entry
from bus_core.data.sources.dataset import Dataset, Files, label_in, rows_of

SCAN = r"(benign|malignant) ?\(\d+\)\.png"


def read(files: Files) -> Iterator[Entry]:
    # The two hospitals are one source, as in the encoder paper. `device` keeps them apart in a report.
    for file, match in files.matching(f"(gdph|sysucc)/{SCAN}"):
        yield Entry(file, match[2], device=match[1].upper())

    roots = {file.parent.parent for file, _ in files.matching(f"(?:img/{SCAN}|gdph&sysucc/img/[^/]+)")}
    for table in (table for root in sorted(roots) for table in files.existing(root, "label.csv")):
        for row in rows_of(table, "name", "label"):
            for file in files.existing(table.parent, f"img/{row['name']}", f"img/{row['name']}.png"):
                yield Entry(file, label_in(row, "label"))


DATASET = Dataset(
    name="hover-trans",
    read=read,
    published=(886, 1519, 0),
    citation="Mo et al., doi:10.1109/TMI.2023.3236011",
    licence="None stated",
    homepage="https://github.com/yuhaomo/HoVerTrans",
    access="Follow the link to GDPH&SYSUCC in the README",
)
