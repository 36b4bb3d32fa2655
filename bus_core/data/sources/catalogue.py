"""The public datasets. A new one is a file beside this one, and a line here."""

from dataclasses import replace
from pathlib import Path

from bus_core.data.entry import Entry
from bus_core.data.sources import (
    breast_bus,
    breast_lesions_usg,
    bus_bra,
    bus_uc,
    bus_uclm,
    busi,
    hover_trans,
    qamebi,
    us3m,
)
from bus_core.data.sources.dataset import Files

DATASETS = {
    dataset.name: dataset
    for dataset in (
        breast_bus.DATASET,
        breast_lesions_usg.DATASET,
        bus_bra.DATASET,
        bus_uc.DATASET,
        bus_uclm.DATASET,
        busi.DATASET,
        hover_trans.DATASET,
        qamebi.DATASET,
        us3m.DATASET,
    )
}


def read_public(paths: list[Path]) -> list[Entry]:
    """The entries of every public dataset that lies among these files."""
    files = Files(paths)
    return [
        replace(entry, source=name, dataset=name) for name, dataset in DATASETS.items() for entry in dataset.read(files)
    ]
