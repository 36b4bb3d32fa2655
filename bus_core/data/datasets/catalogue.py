"""The public datasets. A new dataset is a reader in `layouts.py` and a record here."""

from dataclasses import replace
from pathlib import Path

from bus_core.data.datasets import layouts
from bus_core.data.datasets.dataset import Dataset, Download, Files
from bus_core.data.listed import ListedFile

TCIA = "https://www.cancerimagingarchive.net/wp-content/uploads"
QAMEBI = "https://qamebi.com/wp-content/uploads/2022/11"
_RECORDS = (
    Dataset(
        name="breast-bus",
        read=layouts.breast_bus,
        published=(109, 54, 0),
        citation="Yap et al., doi:10.1109/JBHI.2017.2731873",
        licence="By signed agreement",
        homepage="https://helward.mmu.ac.uk/STAFF/M.Yap/dataset.php",
        access="Sign the authors' agreement and download it",
    ),
    Dataset(
        name="breast-lesions-usg",
        read=layouts.breast_lesions_usg,
        published=(154, 98, 4),
        citation="Pawłowska et al., doi:10.1038/s41597-024-02984-z",
        licence="CC BY 4.0",
        homepage="https://doi.org/10.1038/s41597-024-02984-z",
        downloads=(
            Download(
                f"{TCIA}/BrEaST-Lesions_USG-images_and_masks-Dec-15-2023.zip",
                "c32e49cdfa54042e065582d0cb35978b5fc5e5b5e461b33bf773fb50cfdad355",
            ),
            Download(
                f"{TCIA}/BrEaST-Lesions-USG-clinical-data-Dec-15-2023.xlsx",
                "89a8874496a6f1f93960390b963f7369b90f7e72ee08a738f2d17e37f5eff8bf",
            ),
        ),
    ),
    Dataset(
        name="bus-bra",
        read=layouts.bus_bra,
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
    ),
    Dataset(
        name="bus-uc",
        read=layouts.bus_uc,
        published=(358, 453, 0),
        citation="Iqbal and Sharif, Engineering Applications of Artificial Intelligence, 2023",
        licence="CC BY 4.0 by secondary sources; the rights to its pictures are unverified",
        homepage="https://data.mendeley.com/datasets/3ksd7w7jkx/1",
        downloads=(Download("https://data.mendeley.com/public-api/zip/3ksd7w7jkx/download/1", None),),
    ),
    Dataset(
        name="bus-uclm",
        read=layouts.bus_uclm,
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
    ),
    Dataset(
        name="busi",
        read=layouts.busi,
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
    ),
    Dataset(
        name="hover-trans",
        read=layouts.hover_trans,
        published=(886, 1519, 0),
        citation="Mo et al., doi:10.1109/TMI.2023.3236011",
        licence="None stated",
        homepage="https://github.com/yuhaomo/HoVerTrans",
        access="Follow the link to GDPH&SYSUCC in the README",
    ),
    Dataset(
        name="qamebi",
        read=layouts.qamebi,
        published=(109, 123, 0),
        citation="Abbasian Ardakani et al., doi:10.1016/j.compbiomed.2022.106438",
        licence="CC BY-NC 4.0",
        homepage="https://qamebi.com",
        downloads=(Download(f"{QAMEBI}/Benign.zip", None), Download(f"{QAMEBI}/Malignant.zip", None)),
    ),
    Dataset(
        name="us3m",
        read=layouts.us3m,
        published=(453, 328, 0),
        citation="Yan et al., doi:10.1016/j.inffus.2024.102592",
        licence="Non-commercial use",
        homepage="https://www.kaggle.com/datasets/timesxy/multimodal-breast-ultrasound-dataset-us3m",
        access="Sign in to Kaggle and download it",
    ),
)
DATASETS = {dataset.name: dataset for dataset in _RECORDS}


def read_public(paths: list[Path]) -> list[ListedFile]:
    """The files of every public dataset that lies among these files."""
    files = Files(paths)
    return [
        replace(listed, source=name, dataset=name)
        for name, dataset in DATASETS.items()
        for listed in dataset.read(files)
    ]
