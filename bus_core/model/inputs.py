"""From the files and folders given to `bus predict` to scans, each with its masks."""

from collections.abc import Sequence
from pathlib import Path

from bus_core.data.entry import Status
from bus_core.data.io.files import find_files, is_image
from bus_core.data.sources.catalogue import DATASETS
from bus_core.data.sources.class_folders import read_class_folders
from bus_core.data.sources.dataset import Files
from bus_core.errors import BusError
from bus_core.utils.progress import say
from bus_core.utils.text import series

NOT_SCANS = (Status.LONE_MASK, Status.OUTLINED, Status.NOT_B_MODE, Status.MISSING)


def scans_in(paths: Sequence[Path], masks: Sequence[Path] = ()) -> dict[Path, tuple[Path, ...]]:
    """Masks are found as in training. A path that is no image is kept, so that it gets a row that says so."""
    if masks:
        if len(paths) != 1 or paths[0].is_dir():
            raise BusError("--mask is for a single scan. For several, put NAME_mask.png beside each NAME.png.")
        return {paths[0]: tuple(masks)}
    scans: dict[Path, tuple[Path, ...]] = {}
    for path in paths:
        scans |= _in_folder(path) if path.is_dir() else {path: _masks_beside(path)}
    if not scans:
        raise BusError("There is no PNG, JPEG, BMP, TIFF or DICOM scan there. Check the path.")
    return scans


def _in_folder(folder: Path) -> dict[Path, tuple[Path, ...]]:
    files = Files(find_files(folder))
    entries = [entry for dataset in DATASETS.values() for entry in dataset.read(files)]
    taken = {file for entry in entries for file in (entry.file, *entry.masks, *entry.companions)}
    entries += read_class_folders(folder, [file for file in files.paths if file not in taken and is_image(file)], {})
    for status in NOT_SCANS:
        if skipped := [entry.file.name for entry in entries if entry.status == status]:
            say(f"Not scored, {status}: {series(skipped)}. To score one all the same, name it.")
    return {entry.file: entry.masks for entry in sorted(entries, key=lambda e: e.file) if entry.status not in NOT_SCANS}


def _masks_beside(file: Path) -> tuple[Path, ...]:
    if not file.is_file():
        return ()
    kin = [other for other in file.parent.iterdir() if file.stem in other.stem and is_image(other)]
    return next((entry.masks for entry in read_class_folders(file.parent, kin, {}) if entry.file == file), ())
