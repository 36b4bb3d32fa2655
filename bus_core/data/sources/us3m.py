"""US3M: `BD3M.xlsx` and a folder for each case, where `BUS_1.jpg` is B-mode and `DUS_` and `EUS_` are not."""

from collections.abc import Iterator

from bus_core.data.entry import Entry, Status
from bus_core.data.io.sheets import read_worksheets
from bus_core.data.sources.dataset import Dataset, Files

LABELS = {"0": "benign", "1": "malignant"}


def read(files: Files) -> Iterator[Entry]:
    for table, _ in files.matching(r"bd3m\.xlsx"):
        # The headers are long and in Chinese: the case number comes first, then its label.
        _, grid = read_worksheets(table)[0]
        labels = {int(row[0]): LABELS.get(row[1].strip(), "") for row in grid if row[1:] and row[0].strip().isdecimal()}
        for file, match in files.matching(r"(\d+)/([bde])us_[^/]*\.(?:jpe?g|png|bmp)"):
            if file.is_relative_to(table.parent):
                case = int(match[1])
                status = Status.OK if match[2] == "b" else Status.NOT_B_MODE
                yield Entry(file, labels.get(case, ""), sheet=table, patient=str(case), status=status)


DATASET = Dataset(
    name="us3m",
    read=read,
    published=(453, 328, 0),
    citation="Yan et al., doi:10.1016/j.inffus.2024.102592",
    licence="Non-commercial use",
    homepage="https://www.kaggle.com/datasets/timesxy/multimodal-breast-ultrasound-dataset-us3m",
    access="Sign in to Kaggle and download it",
)
