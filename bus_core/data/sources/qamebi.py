"""QAMEBI: `1 Benign Image.bmp`, with `1 Benign Mask.tif` and `1 Benign Lesion.bmp` beside it."""

from collections.abc import Iterator

from bus_core.data.entry import Entry, Status
from bus_core.data.sources.dataset import Dataset, Download, Files

UPLOADS = "https://qamebi.com/wp-content/uploads/2022/11"


def read(files: Files) -> Iterator[Entry]:
    for file, match in files.matching(r"(\d+ (benign|malignant)) (image|lesion)\.bmp"):
        if match[3] == "lesion":
            yield Entry(file, status=Status.OUTLINED)
        else:
            yield Entry(file, match[2], masks=files.existing(file.parent, f"{match[1]} Mask.tif"))


DATASET = Dataset(
    name="qamebi",
    read=read,
    published=(109, 123, 0),
    citation="Abbasian Ardakani et al., doi:10.1016/j.compbiomed.2022.106438",
    licence="CC BY-NC 4.0",
    homepage="https://qamebi.com",
    downloads=(Download(f"{UPLOADS}/Benign.zip", None), Download(f"{UPLOADS}/Malignant.zip", None)),
)
