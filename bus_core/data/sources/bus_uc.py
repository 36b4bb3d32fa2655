"""BUS-UC: `Benign/images/01.png` and `Benign/masks/01.png`. `All/` repeats the scans without their labels."""

from collections.abc import Iterator

from bus_core.data.entry import Entry, Status
from bus_core.data.sources.dataset import Dataset, Download, Files


def read(files: Files) -> Iterator[Entry]:
    # Many users lay out their own scans in this way: only the folder's name tells them apart.
    for file, match in files.matching(r"bus[_ -]uc/(benign|malignant|all)/images/\d+\.png"):
        masks = files.existing(file.parent.parent, f"masks/{file.name}")
        if match[1] == "all":
            yield Entry(file, masks=masks, status=Status.COPY)
        else:
            yield Entry(file, match[1], masks=masks)


DATASET = Dataset(
    name="bus-uc",
    read=read,
    published=(358, 453, 0),
    citation="Iqbal and Sharif, Engineering Applications of Artificial Intelligence, 2023",
    licence="CC BY 4.0 by secondary sources; the rights to its pictures are unverified",
    homepage="https://data.mendeley.com/datasets/3ksd7w7jkx/1",
    downloads=(Download("https://data.mendeley.com/public-api/zip/3ksd7w7jkx/download/1", None),),
)
