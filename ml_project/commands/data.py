"""The commands that read data, or look after the cache."""

from pathlib import Path
from typing import Any

import bus_core
from bus_core.config import DataOptions, listed
from ml_project.options import options_of


@options_of(DataOptions)
def inspect(*data: str, out: Path = Path("reports/inspection"), **options: Any) -> None:
    """
    Args:
        data: demo (the default), a dataset's name, a folder or a label sheet.
        out: The folder for scans.csv and audit.html; reports/inspection by default.
    """
    print(bus_core.inspect(listed(*data) or "demo", out, **options))


def fetch(name: str, /) -> None:
    """
    Args:
        name: busi, breast-lesions-usg, bus-uclm, bus-uc, bus-bra, us3m, qamebi, hover-trans or breast-bus.
    """
    print(bus_core.fetch(name))


@options_of(DataOptions)
def features(*data: str, out: Path = Path("reports/features"), **options: Any) -> None:
    """
    Args:
        data: demo (the default), a dataset's name, a folder or a label sheet, with masks.
        out: The folder for features.csv, statistics.csv and index.html; reports/features by default.
    """
    print(bus_core.features(listed(*data) or "demo", out, **options))


def cache(*, clear: list[str] | None = None) -> None:
    """
    Args:
        clear: A section that this command lists, or all. Downloaded datasets stay.
    """
    from bus_core.cache.clearing import SECTIONS
    from bus_core.cache.files import cache_dir

    bus_core.clear_cache(*listed(*clear or ()))
    print(cache_dir())
    for section, size in bus_core.cache_usage().items():
        print(f"  {section:<11}{size / 1e6:>10,.1f} MB  {SECTIONS.get(section, 'downloaded datasets and the demo')}")
