"""The public datasets. A new one is a file beside this one, and a line here."""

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
