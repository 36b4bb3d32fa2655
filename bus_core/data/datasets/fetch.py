"""Downloads of public datasets into the cache."""

import shutil
import zipfile
from pathlib import Path, PurePosixPath

from bus_core import __version__
from bus_core.cache.files import cache_dir, lock
from bus_core.data.datasets.catalogue import DATASETS
from bus_core.data.datasets.dataset import Download
from bus_core.errors import BusError, explaining_os_errors, public_errors
from bus_core.utils.progress import console, say


@public_errors()
@explaining_os_errors()
def fetch(name: str) -> Path:
    """Download a public dataset, unless it is in the cache already.

    Args:
        name: Such as `busi`. For a dataset without a direct download, the `BusError` says how to get it.

    Returns:
        The dataset's folder.

    Example:
        folder = fetch("breast-lesions-usg")
    """
    if name not in DATASETS:
        raise BusError(f"There is no dataset '{name}'. Choose from: {', '.join(DATASETS)}.")
    dataset, folder = DATASETS[name], cache_dir() / "datasets" / name
    say(f"{name}. Licence: {dataset.licence}. Please cite {dataset.citation}", public=True)
    with lock("fetch", name):
        if folder.is_dir() and any(folder.iterdir()):
            return folder
        places = " or ".join(filter(None, (dataset.mirror, dataset.homepage)))
        by_hand = f"It is at {places}. Unpack it into {folder}, or give its folder as the data."
        if not dataset.downloads:
            access = dataset.access and f"{dataset.access.rstrip('.')}. "
            raise BusError(f"{name} has no direct download. {access}{by_hand}")

        # The folder appears only when it is whole. Finished downloads outlive a failed attempt.
        work = folder.with_name(f".{name}.partial")
        shutil.rmtree(work / "unpacked", ignore_errors=True)
        for download in dataset.downloads:
            try:
                _unpack(_retrieve(download, work), work / "unpacked")
            except (OSError, ValueError, zipfile.BadZipFile) as error:
                raise BusError(
                    f"Could not fetch {download.url}: {_cause(error)}. Try again, or download it yourself. {by_hand}"
                ) from error
        (work / "unpacked").replace(folder)
        shutil.rmtree(work)
    return folder


def _retrieve(download: Download, folder: Path) -> Path:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    say(f"Downloading {download.url}" + ("" if download.sha256 else " (no checksum is known for it)"), public=True)
    name = PurePosixPath(download.url).name
    # Zenodo refuses the name under which `requests` asks by default.
    downloader = pooch.HTTPDownloader(console.is_terminal, headers={"User-Agent": f"bus-graph/{__version__}"})
    return Path(pooch.retrieve(download.url, download.sha256, name, folder, downloader=downloader))


def _unpack(file: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    if file.suffix == ".xlsx":
        shutil.copy(file, folder)
        return
    try:
        with zipfile.ZipFile(file) as archive:
            archive.extractall(folder)
    except zipfile.BadZipFile:
        file.unlink()  # It may be a login page, which the next attempt would take for a finished download.
        raise


def _cause(error: Exception) -> str:
    import requests

    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code}"
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate is not valid"
    if isinstance(error, requests.RequestException):
        return "the connection failed"
    if isinstance(error, zipfile.BadZipFile):
        return "what came is not a zip archive"
    return "its checksum is not the expected one" if isinstance(error, ValueError) else str(error)
