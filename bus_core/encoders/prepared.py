"""Reads scans from their files into the cache. After this, no step of a study needs a file or its name."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from bus_core.cache.arrays import ArrayCache
from bus_core.cache.bucket import Bucket
from bus_core.data.cohort import Cohort, Scan
from bus_core.data.io.images import pixel_digest
from bus_core.encoders.spec import Part, view_folder
from bus_core.encoders.views import VIEWS
from bus_core.errors import BusError
from bus_core.utils.progress import track


def scan_table(cohort: Cohort, parts: Collection[Part] = ()) -> pd.DataFrame:
    """The cohort's public table, with the digests that key the cache."""
    return cohort.table().assign(
        content=[scan.content for scan in cohort.scans], mask_content=[scan.mask_content for scan in cohort.scans]
    )


def view_keys(view: str, scans: pd.DataFrame) -> list[str]:
    keys = scans["content"] + "-" + scans["mask_content"] if VIEWS[view].needs_mask else scans["content"]
    return keys.tolist()


def prepare_scans(cohort: Cohort, parts: Collection[Part], bucket: Bucket | None = None) -> None:
    """Put into the cache all that these parts need of the user's files."""
    prepare_views(cohort, {view for part in parts for view in part.training_views}, bucket)


def prepare_views(cohort: Cohort, views: set[str], bucket: Bucket | None = None) -> None:
    """Each file is decoded once, for all the views that the cache lacks."""
    table = scan_table(cohort)
    stores = {view: ArrayCache(view_folder(view), bucket) for view in views}
    wanted: dict[Scan, dict[str, str]] = {}
    for view, store in stores.items():
        scans = {
            key: scan
            for key, scan in zip(view_keys(view, table), cohort.scans, strict=True)
            if scan.masks or not VIEWS[view].needs_mask
        }
        for key in store.gather(scans):
            wanted.setdefault(scans[key], {})[view] = key

    def prepare(scan: Scan) -> None:
        pixels = scan.pixels()
        if pixel_digest(pixels) != scan.content:
            raise BusError(f"{scan.file} changed while it was being read. Repeat the command.")
        mask = scan.mask() if any(VIEWS[view].needs_mask for view in wanted[scan]) else None
        for view, key in wanted[scan].items():
            stores[view].write(key, {"view": VIEWS[view](pixels, mask)})

    with ThreadPoolExecutor(4) as pool:
        for _ in track(pool.map(prepare, wanted), "Preparing scans", total=len(wanted)):
            pass
