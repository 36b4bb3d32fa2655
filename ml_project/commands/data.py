from pathlib import Path

from bus_core.utils.folders import expanded
from ml_project.options import SheetOptions, listed


def inspect(*data: str, out: Path = Path("reports/inspection"), sheet: SheetOptions | None = None) -> None:
    """Read and audit data without training: duplicates, conflicting labels, bad files and masks.

    Parameters
    ----------
    data
        demo (the default), a dataset's name, a folder or a label sheet.
    out
        The folder for scans.csv and the page of duplicates; reports/inspection by default.
    """
    from bus_core.audit import page as audit

    print(audit.inspect(listed(list(data)) or ["demo"], expanded(out), (sheet or SheetOptions()).checked()))


def fetch(name: str, /) -> None:
    """Download a public dataset, or say how to get it.

    Parameters
    ----------
    name
        busi, breast-lesions-usg, bus-uclm, bus-uc, bus-bra, us3m, qamebi, hover-trans or breast-bus.
    """
    from bus_core.data import fetch as fetching

    print(fetching.fetch(name))


def features(*data: str, out: Path = Path("reports/features"), sheet: SheetOptions | None = None) -> None:
    """Measure the ten clinical features, and test how each differs between the classes.

    Parameters
    ----------
    data
        demo (the default), a dataset's name, a folder or a label sheet, with masks.
    out
        The folder for features.csv, statistics.csv and index.html; reports/features by default.
    """
    from bus_core.data.cohort import read_cohort
    from bus_core.reporting.features import write_features
    from bus_core.study.features import measure_cohort

    cohort, values = measure_cohort(read_cohort(listed(list(data)) or ["demo"], (sheet or SheetOptions()).checked()))
    print(write_features(cohort, values, expanded(out)))
