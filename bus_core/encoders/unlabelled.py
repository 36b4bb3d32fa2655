"""Work on scans that need no label: their embeddings as a table, and the choice of the scans to label first."""

import filecmp
import os
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale

from bus_core.cache.files import atomic_write
from bus_core.config import CLASSES, DataOptions, StudyConfig
from bus_core.data.cohort import Cohort, read_cohort
from bus_core.data.discovery.listing import Data
from bus_core.data.scan import Scan, by_file
from bus_core.data.splits.folds import Fold
from bus_core.encoders import embedding
from bus_core.encoders.inputs.prepared import prepare_inputs, scan_table
from bus_core.encoders.inputs.sheets import SheetInput
from bus_core.encoders.job import EncoderJob
from bus_core.encoders.names import resolve_encoder
from bus_core.errors import BusError
from bus_core.runtime import Device
from bus_core.utils.outputs import set_aside
from bus_core.utils.safe_csv import FORMULA, write_csv
from bus_core.utils.text import count as counted

NO_FOLD = Fold(1, "all scans", *np.zeros((3, 0), int))


def embed(data: Data, encoder: str, out: Path, options: DataOptions, device: str = "") -> str:
    """Write a table that `table:FILE` reads, with a row for each file, and return a summary."""
    if out.suffix.lower() not in (".csv", ".parquet"):
        raise BusError(f"The table {out.name} must end in .csv or .parquet. Choose another --out.")
    cohort = read_cohort(data, options, need_labels=False)
    # A later study may keep a scan that is left out now, once its label or that of its copy has changed.
    files = by_file([*cohort.everyone, *cohort.normal, *cohort.unlabelled, *cohort.copies])
    values = embed_files(cohort, files, encoder, device)
    table = pd.DataFrame(values).add_prefix("e")
    table.insert(0, "file", [_path(frames[0].file, out) for frames in files])
    _write(table, out)
    return (
        f"Wrote {counted(len(files), 'embedding')} of {values.shape[1]} numbers to {out}. The encoder {encoder} "
        f"learned nothing from these scans. Use the table in a study with `--encoder table:{out}`."
    )


def suggest(data: Data, count: int, out: Path, options: DataOptions, encoder: str = "dinov2", device: str = "") -> str:
    """Write a sheet of the `count` scans to label first and a sheet of all other scans, and return a summary."""
    if out.suffix.lower() != ".csv":
        raise BusError(f"The sheet {out.name} must end in .csv. Choose another --out.")
    cohort = read_cohort(data, options, need_labels=False)
    files = by_file([*cohort.everyone, *cohort.normal, *cohort.unlabelled])
    scans, unlabelled = [frames[0] for frames in files], {scan.file for scan in cohort.unlabelled}
    groups = np.array([scan.group for scan in scans])
    is_labelled = np.array([scan.file not in unlabelled for scan in scans])
    available = len(set(groups[~is_labelled]))
    if not 1 <= count <= available:
        cure = f"Give a --count from 1 to {available}." if available else "Add scans without a label."
        raise BusError(f"The scans without a label form {counted(available, 'group')}, and one of each is used. {cure}")
    chosen = spread_over(embed_files(cohort, files, encoder, device), groups, count, is_labelled)
    sheet, rest = _label_sheet(scans, out), out.with_stem(f"{out.stem}-rest")
    _write(sheet.loc[chosen], out)
    _write(sheet.drop(index=chosen), rest)
    command = ["bus", "run", "--data", f"{out},{rest}"]
    if options.classes != CLASSES:
        command += ["--classes", ",".join(options.classes)]
    return (
        f"Wrote the {counted(count, 'scan')} to label first to {out}, and the other {len(scans) - count} to {rest}. "
        f"Fill in the column `label` of {out.name}, and run `{shlex.join(command)}`."
    )


def embed_files(cohort: Cohort, files: list[list[Scan]], encoder: str, device: str = "") -> np.ndarray:
    """Shape (files, width): the embedding of each still, and the mean embedding of each clip's frames."""
    config = StudyConfig(frozen=True)
    spec = resolve_encoder(encoder, config)
    if spec.is_fine_tuned or spec.learns_from_masks or any(isinstance(step, SheetInput) for step in spec.inputs):
        raise BusError(
            f"The encoder {spec.name} learns from a study's training scans or reads a sheet, so it cannot embed scans "
            "on its own. Choose a pretrained one, such as dinov2."
        )
    pool = replace(cohort, scans=[scan for frames in files for scan in frames])
    if spec.needs_mask and (bare := [scan.file for scan in pool.scans if not scan.has_outline]):
        raise BusError(f"The encoder {spec.name} needs masks, and {bare[0].name} has none. Choose another encoder.")
    prepare_inputs(pool, spec.inputs)
    job = EncoderJob(spec, NO_FOLD, scan_table(pool), config.fine_tuning, 0, Device.choose(device), pool.facts.target)
    ends = np.cumsum([len(frames) for frames in files])
    return np.stack([frames.mean(0) for frames in np.split(embedding.embed(job).values, ends[:-1])])


def spread_over(
    embeddings: np.ndarray, groups: np.ndarray, count: int, is_labelled: np.ndarray, seed: int = 0
) -> list[int]:
    """The rows of `count` unlabelled scans, of as many groups: those nearest to the centres of k-means clusters.

    Each labelled group adds a cluster. The clusters without a labelled scan come first, and the largest among them.

    >>> points = np.array([[9, 0], [8, 1], [9, 1], [0, 9], [1, 9], [1, 8]])
    >>> [row // 3 for row in spread_over(points, np.arange(6), 1, is_labelled=np.arange(6) == 0)]
    [1]
    """
    points = scale(embeddings.astype(float))
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    weights = 1 / sizes[group]  # A patient with many views counts once.
    clusters = min(count + len(set(group[is_labelled])), len(points))
    k_means = KMeans(clusters, n_init=3, random_state=seed).fit(points, sample_weight=weights)
    labelled, size = (np.bincount(k_means.labels_, values, clusters) for values in (is_labelled, weights))
    distances, is_free, chosen = k_means.transform(points), ~is_labelled, []
    for cluster in np.lexsort((-size, labelled))[:count]:
        chosen.append(int(np.where(is_free, distances[:, cluster], np.inf).argmin()))
        is_free = is_free & (group != group[chosen[-1]])
    return chosen


def _label_sheet(scans: list[Scan], out: Path) -> pd.DataFrame:
    """What a study needs to know of each scan. Columns that no scan has are left out."""
    has_split = any(scan.listed.split_in_sheet and scan.split for scan in scans)
    sheet = pd.DataFrame([scan.listed.cells(has_split, lambda file: _path(file, out)) for scan in scans])
    return sheet.loc[:, sheet.ne("").any() | (sheet.columns == "label")]


def _path(file: Path, out: Path) -> str:
    """The path from the sheet's folder, so that the two can move together."""
    folder = out.resolve().parent
    path = Path(os.path.relpath(file, folder) if file.anchor == folder.anchor else file).as_posix()
    return f"./{path}" if FORMULA.match(path) else path


def _write(table: pd.DataFrame, out: Path) -> None:
    """A file that is in the way is kept under another name: it may hold labels."""
    with atomic_write(out) as scratch:
        if out.suffix.lower() == ".parquet":
            table.to_parquet(scratch, index=False)
        else:
            write_csv(table, scratch)
        if out.is_file() and not filecmp.cmp(scratch, out, shallow=False):
            set_aside(out)
