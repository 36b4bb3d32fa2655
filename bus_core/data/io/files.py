"""Finding files in a folder, without the litter that systems leave there, and without our own output."""

import os
from pathlib import Path

from bus_core.data.io.formats import DICOM_HEAD, IMAGE_SUFFIXES, is_dicom
from bus_core.errors import BusError
from bus_core.utils.folders import expanded
from bus_core.utils.outputs import MANIFESTS, written_files

LITTER = {"__macosx", "$recycle.bin", "@eadir", "desktop.ini", "dicomdir", "system volume information", "thumbs.db"}
MLFLOW_FOLDERS = {"mlruns", "mlartifacts"}


def find_files(folder: Path) -> list[Path]:
    """Every file at any depth, sorted. Links are followed, each folder once."""
    if not folder.is_dir():
        raise BusError(f"{folder} is not a folder. Check the path.")
    files: list[Path] = []
    visited, ours = set(), set()
    for parent, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        here = Path(parent)
        visited.add(here.resolve())
        folders[:] = sorted(n for n in folders if not is_litter(n) and (here / n).resolve() not in visited)
        files += [here / name for name in names if not is_litter(name)]
        ours |= _our_output(here, names)
    return sorted(file for file in files if file not in ours)


def folders_in(folder: Path) -> list[Path]:
    """The folders directly in a folder; none if it cannot be listed."""
    _, names, _ = next(os.walk(folder), ("", [], []))
    return [folder / name for name in sorted(names) if not is_litter(name)]


def files_in(folder: Path) -> list[Path]:
    """Likewise its files."""
    _, _, names = next(os.walk(folder), ("", [], []))
    files, ours = [folder / name for name in sorted(names) if not is_litter(name)], _our_output(folder, names)
    return [file for file in files if file not in ours] if ours else files


def absolute(path: Path | str) -> Path:
    """Unlike `resolve`, this lets a link keep the name that it was given."""
    return Path(os.path.abspath(expanded(path)))  # noqa: PTH100


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises on an overlong name)


def is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in LITTER or name in MLFLOW_FOLDERS


def is_image(file: Path) -> bool:
    """Scanners name DICOM files `IM0001` or `1.2.840.7`, so an unknown suffix means a look inside."""
    if file.suffix.lower() in IMAGE_SUFFIXES:
        return True
    if not file.is_file() or not os.access(file, os.R_OK):
        return False
    with file.open("rb") as stream:
        return is_dicom(stream.read(DICOM_HEAD))


def _our_output(folder: Path, names: list[str]) -> set[Path]:
    return {file for kind, name in MANIFESTS.items() if name in names for file in written_files(folder, kind)}


def _refuse(error: OSError) -> None:
    raise BusError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")
