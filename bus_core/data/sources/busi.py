"""BUSI: `benign/benign (4).png`, with `benign (4)_mask.png` and `benign (4)_mask_1.png` beside it."""

from collections.abc import Iterator

from bus_core.data.entry import Entry
from bus_core.data.sources.dataset import Dataset, Download, Files

SCAN = r"(benign|malignant|normal)/\1 \(\d+\)"


def read(files: Files) -> Iterator[Entry]:
    # Windows names any renamed batch `benign (1).png`: only the masks tell BUSI from a user's folder.
    roots = {mask.parent.parent for mask, _ in files.matching(SCAN + r"_mask\.png")}
    for file, match in files.matching(SCAN + r"\.png"):
        if file.parent.parent in roots:
            names = (f"{file.stem}_mask{number}.png" for number in ("", "_1", "_2"))
            yield Entry(file, match[1], masks=files.existing(file.parent, *names))


DATASET = Dataset(
    name="busi",
    read=read,
    published=(437, 210, 133),
    citation="Al-Dhabyani et al., doi:10.1016/j.dib.2019.104863",
    licence="None stated; the authors ask for a citation",
    homepage="https://doi.org/10.1016/j.dib.2019.104863",
    downloads=(
        Download(
            "https://scholar.cu.edu.eg/Dataset_BUSI.zip",
            "b2ce09f6063a31a73f628b6a6ee1245187cbaec225e93e563735691d68654de7",
        ),
    ),
    mirror="https://www.kaggle.com/datasets/aryashah2k/breast-ultrasound-images-dataset",
)
