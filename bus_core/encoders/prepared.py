"""Reads scans from their files into the cache. After this, no step of a study needs a file or its name."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from bus_core.bucket import Bucket
from bus_core.data.cohort import Cohort, Scan
from bus_core.data.images import pixel_digest
from bus_core.encoders.spec import view_shelf
from bus_core.encoders.views import VIEWS
from bus_core.errors import BusError
from bus_core.progress import track
from bus_core.shelf import Shelf


def scan_table(cohort: Cohort) -> pd.DataFrame:
    """The cohort's public table, with the digests that key the cache."""
    return cohort.table().assign(
        content=[scan.content for scan in cohort.scans], mask_content=[scan.mask_content for scan in cohort.scans]
    )


def view_keys(view: str, scans: pd.DataFrame) -> list[str]:
    keys = scans["content"] + "-" + scans["mask_content"] if VIEWS[view].needs_mask else scans["content"]
    return keys.tolist()


def prepare_views(cohort: Cohort, views: set[str], bucket: Bucket | None = None) -> None:
    """Each file is decoded once, for all the views that the cache lacks."""
    table = scan_table(cohort)
    shelves = {view: Shelf(view_shelf(view), bucket) for view in views}
    wanted: dict[Scan, dict[str, str]] = {}
    for view, shelf in shelves.items():
        scans = {
            key: scan
            for key, scan in zip(view_keys(view, table), cohort.scans, strict=True)
            if scan.masks or not VIEWS[view].needs_mask
        }
        for key in shelf.gather(scans):
            wanted.setdefault(scans[key], {})[view] = key

    def prepare(scan: Scan) -> None:
        pixels = scan.pixels()
        if pixel_digest(pixels) != scan.content:
            raise BusError(f"{scan.file} changed while it was being read. Repeat the command.")
        mask = scan.mask() if any(VIEWS[view].needs_mask for view in wanted[scan]) else None
        for view, key in wanted[scan].items():
            shelves[view].write(key, {"view": VIEWS[view](pixels, mask)})

    with ThreadPoolExecutor(4) as pool:
        for _ in track(pool.map(prepare, wanted), "Preparing scans", total=len(wanted)):
            pass
