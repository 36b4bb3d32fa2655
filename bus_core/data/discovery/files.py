"""Finding the files of a folder, without litter and our own output; and finding the file that a cell means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from bus_core.data.images.reading import DICOM_HEAD, IMAGE_SUFFIXES, is_dicom
from bus_core.errors import BusError
from bus_core.utils.folders import expanded
from bus_core.utils.outputs import MANIFESTS, written_files

LITTER = {"__macosx", "$recycle.bin", "@eadir", "desktop.ini", "dicomdir", "system volume information", "thumbs.db"}
MLFLOW_FOLDERS = {"mlruns", "mlartifacts"}
is_file, is_folder = os.path.isfile, os.path.isdir
"""The methods of Path raise an error on an overlong name, which a cell may hold."""


def find_files(folder: Path) -> list[Path]:
    """Every file at any depth, sorted. Links are followed, each folder once."""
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
    """The files directly in a folder; none if it cannot be listed."""
    _, _, names = next(os.walk(folder), ("", [], []))
    files, ours = [folder / name for name in sorted(names) if not is_litter(name)], _our_output(folder, names)
    return [file for file in files if file not in ours] if ours else files


def absolute(path: Path | str) -> Path:
    """Unlike `resolve`, this lets a link keep the name that it was given."""
    return Path(os.path.abspath(expanded(path)))  # noqa: PTH100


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


class Locator:
    """Finds files whose paths are cut short at the front, lack their extension, or are from another machine."""

    def __init__(self, root: Path, files: Callable[[], Iterable[Path]]) -> None:
        """`files` gives the candidates, all under `root`. It is called once, when a cell needs it."""
        self.root, self._files = root, files

    def find(self, cell: str, place: str, prefer: Callable[[Path], bool] = bool) -> Path | None:
        """The file that fits, or None. Of several, `prefer` must pick one: else an error starts with `place`."""
        path = PureWindowsPath(_folded(without_address(cell)))
        written = tuple(part for part in path.parts if part != "..")
        if not written:
            return None
        named = self._by_name.get(written[-1]) or self._by_name.get("/" + loose_name(written[-1]), [])
        fits = [
            file
            for file, folders, depth in named
            if _ends_with(folders, written[:-1]) or (path.anchor and _ends_with(written[:-1], folders[depth:]))
        ]
        if not fits and "/upload/" in cell and without_address(cell) != cell:  # the files may have kept their hash
            return self.find(cell.rpartition("/")[2], place, prefer)
        if len(fits) > 1:
            fits = list(filter(prefer, fits)) or fits
        if len(fits) > 1:
            raise BusError(f"{place}: '{cell}' fits both {fits[0]} and {fits[1]}. Write its path with its folders.")
        return fits[0] if fits else None

    @cached_property
    def _by_name(self) -> dict[str, list[tuple[Path, tuple[str, ...], int]]]:
        index = defaultdict(list)
        for file in dict.fromkeys(self._files()):
            *folders, name = map(_folded, file.parts)
            stem = name.removesuffix(file.suffix.casefold())
            for key in {name, stem, "/" + loose_name(name), "/" + loose_name(stem)}:
                index[key].append((file, tuple(folders), len(self.root.parts)))
        return index


def as_written(folder: Path, cell: str) -> Path:
    """The path in a cell, taken from a folder."""
    return Path(os.path.normpath(folder / cell.replace("\\", "/")))


def without_address(cell: str) -> str:
    """The path in an address of Label Studio; any other cell as it is.

    >>> without_address("/data/local-files/?d=scans/us%201.jpg"), without_address("/data/upload/3/cfcd2084-us_1.jpg")
    ('scans/us 1.jpg', 'us_1.jpg')
    """
    match = re.fullmatch(r"(?:https?://[^/]+)?/data/(?:local-files/?\?d=|upload/\d+/[0-9a-f]{8}-)(.+)", cell)
    return unquote(match[1]) if match else cell


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def loose_name(name: str) -> str:
    """A spreadsheet turns the name `00012` into `12.0`, and Label Studio turns `us 1.jpg` into `us_1.jpg`."""
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", _folded(name).replace(" ", "_"))


def _ends_with(parts: tuple[str, ...], end: tuple[str, ...]) -> bool:
    return not end or parts[-len(end) :] == end
