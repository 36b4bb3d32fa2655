"""Reads the user's files into the cache. After this, no step of a study needs a file or its name."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from bus_core.cache.arrays import ArrayCache
from bus_core.cache.bucket import Bucket
from bus_core.cache.files import digest
from bus_core.data.cohort import Cohort
from bus_core.data.images.reading import pixel_digest
from bus_core.data.scan import Scan, by_file, decoded
from bus_core.encoders.inputs.sheets import SheetInput
from bus_core.encoders.inputs.steps import Input, preprocess
from bus_core.errors import BusError
from bus_core.utils.progress import track


def scan_table(cohort: Cohort, inputs: Iterable[Input] = (), checked: bool = True) -> pd.DataFrame:
    """The cohort's public table, with the digests that key the cache. It holds no value of a table or column.

    With `checked`, a table or a column among `inputs` that gives the label away is refused.
    """
    contents = [scan.content for scan in cohort.scans]
    # One digest for all scans, because the digest of a single age could be guessed.
    digests = {
        step.tag: digest(contents, hashlib.sha256(step.read(cohort, checked).tobytes()).hexdigest())
        for step in dict.fromkeys(inputs)
        if isinstance(step, SheetInput)
    }
    masks, outlines = [scan.mask_content for scan in cohort.scans], [scan.has_outline for scan in cohort.scans]
    return cohort.table().assign(content=contents, mask_content=masks, has_outline=outlines, **digests)


def prepare_inputs(cohort: Cohort, inputs: Iterable[Input], bucket: Bucket | None = None) -> None:
    """Put these inputs of all scans into the cache. Each file is decoded once, for all that the cache lacks."""
    stores = {step: ArrayCache(step.folder, bucket) for step in inputs}
    table = scan_table(cohort, stores, checked=False)
    wanted: dict[tuple[Path, str], dict[Input, str]] = {}
    for step, store in stores.items():
        rows = {key: row for row, key in enumerate(step.keys(table)) if cohort.scans[row].masks or not step.needs_mask}
        sheet = step.read(cohort) if isinstance(step, SheetInput) else None
        for key in store.gather(rows):
            if sheet is not None:
                store.write(key, {"input": sheet[rows[key]]})
            else:
                scan = cohort.scans[rows[key]]
                wanted.setdefault((scan.file, scan.id), {})[step] = key

    def prepare(frames: list[Scan]) -> None:
        for scan, frame in decoded(frames):
            keys, pixels = wanted[scan.file, scan.id], frame.pixels()
            if pixel_digest(pixels) != scan.content:
                raise BusError(f"{scan.file} changed while it was being read. Repeat the command.")
            mask = scan.mask(frame) if any(step.needs_mask for step in keys) else None
            for (step, key), arrays in zip(keys.items(), preprocess(list(keys), pixels, mask), strict=True):
                stores[step].write(key, arrays)

    files = by_file([scan for scan in cohort.scans if (scan.file, scan.id) in wanted])
    with ThreadPoolExecutor(4) as pool:
        list(track(pool.map(prepare, files), "Preparing scans", total=len(files)))


def prepared(step: Input, keys: list[str], bucket: Bucket | None = None) -> ArrayCache:
    """The cache of one input, which holds at least `keys`."""
    store = ArrayCache(step.folder, bucket)
    if store.gather(keys):
        raise BusError("Prepared scans vanished from the cache during the study. Repeat the command.", public=True)
    return store
