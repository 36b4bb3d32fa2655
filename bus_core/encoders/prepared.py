"""Reads the user's files into the cache. After this, no step of a study needs a file or its name."""

import hashlib
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from bus_core.cache.arrays import ArrayCache
from bus_core.cache.bucket import Bucket
from bus_core.cache.files import digest
from bus_core.data.cohort import Cohort
from bus_core.data.io.images import pixel_digest
from bus_core.encoders.preprocessing import Preprocessing, preprocess
from bus_core.encoders.sheet_inputs import read_input
from bus_core.encoders.spec import Part
from bus_core.errors import BusError
from bus_core.utils.progress import track


def scan_table(cohort: Cohort, parts: Collection[Part] = ()) -> pd.DataFrame:
    """The cohort's public table, with the digests that key the cache. It holds no value of a table or column.

    A table or a column that gives the label away is refused here.
    """
    sheets = {step for part in parts for step in part.inputs if step.source}
    return _table(cohort, {step: read_input(step, cohort, checked=True) for step in sheets})


def input_keys(step: Preprocessing, scans: pd.DataFrame) -> list[str]:
    """Each scan's key in the cache of this input."""
    if step.source:
        return (scans["content"] + "-" + scans[_header(step)]).tolist()
    return (scans["content"] + "-" + scans["mask_content"] if step.needs_mask else scans["content"]).tolist()


def prepare_scans(cohort: Cohort, parts: Collection[Part], bucket: Bucket | None = None) -> None:
    """Put into the cache all that these parts need of the user's files."""
    prepare_inputs(cohort, {step for part in parts for step in part.training_inputs}, bucket)


def prepare_inputs(cohort: Cohort, steps: Collection[Preprocessing], bucket: Bucket | None = None) -> None:
    """Each file is decoded once, for all the inputs that the cache lacks."""
    sheets = {step: read_input(step, cohort) for step in steps if step.source}
    table = _table(cohort, sheets)
    stores = {step: ArrayCache(step.folder, bucket) for step in steps}
    wanted: dict[int, dict[Preprocessing, str]] = {}
    for step, store in stores.items():
        keys = enumerate(input_keys(step, table))
        rows = {key: row for row, key in keys if cohort.scans[row].masks or not step.needs_mask}
        for key in store.gather(rows):
            if step.source:
                store.write(key, {"input": sheets[step][rows[key]]})
            else:
                wanted.setdefault(rows[key], {})[step] = key

    def prepare(row: int) -> None:
        scan, keys = cohort.scans[row], wanted[row]
        pixels = scan.pixels()
        if pixel_digest(pixels) != scan.content:
            raise BusError(f"{scan.file} changed while it was being read. Repeat the command.")
        mask = scan.mask() if any(step.needs_mask for step in keys) else None
        for (step, key), arrays in zip(keys.items(), preprocess(list(keys), pixels, mask), strict=True):
            stores[step].write(key, arrays)

    with ThreadPoolExecutor(4) as pool:
        for _ in track(pool.map(prepare, wanted), "Preparing scans", total=len(wanted)):
            pass


def _table(cohort: Cohort, sheets: dict[Preprocessing, np.ndarray]) -> pd.DataFrame:
    contents = [scan.content for scan in cohort.scans]
    # One digest for all scans: that of a single age could be guessed.
    digests = {
        _header(step): digest(contents, hashlib.sha256(rows.tobytes()).hexdigest()) for step, rows in sheets.items()
    }
    return cohort.table().assign(
        content=contents,
        mask_content=[scan.mask_content for scan in cohort.scans],
        has_outline=[scan.has_outline for scan in cohort.scans],
        **digests,
    )


def _header(step: Preprocessing) -> str:
    return f"{step.name}-{digest(step.source)}"
