"""The work of `bus predict`: from files, folders and sheets to a table, and to masks on disk."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path

import pandas as pd

from bus_core.config import DataOptions
from bus_core.data.entry import Entry, Status
from bus_core.data.io.sheets import positions
from bus_core.data.unlabelled import find_scans
from bus_core.errors import BusError
from bus_core.model.prediction import Prediction
from bus_core.model.predictor import Predictor
from bus_core.model.reading import parse_box
from bus_core.model.scoring import Case, Result, by_lesion, score_all, to_table
from bus_core.utils.folders import expanded
from bus_core.utils.progress import say, track
from bus_core.utils.text import series


class Batch:
    """`masks` and `box` are for a single scan. `values` fill the model's input columns where no sheet does."""

    def __init__(
        self,
        predictor: Predictor,
        paths: Sequence[Path],
        masks: Sequence[Path] = (),
        box: str = "",
        values: Mapping[str, str] = {},
    ) -> None:
        self.predictor, columns = predictor, predictor.manifest.encoder.columns
        self.paths = {expanded(path) for path in paths}
        self.entries = _scans(paths, DataOptions(classes=predictor.classes))
        if masks and len(self.entries) > 1:
            raise BusError("--mask is for a single scan. For several, put NAME_mask.png beside each NAME.png.")
        if box and len(self.entries) > 1:
            raise BusError("--box is for a single scan. Score the scans one by one.")
        if unknown := sorted(values.keys() - set(columns)):
            raise BusError(f"This model takes no value `{unknown[0]}`. It takes {series(columns) or 'none'}.")
        corners = parse_box(box) if box else None
        self.cases = [
            Case(entry.file, masks or entry.masks, corners, {**_cells(entry, columns), **values})
            for entry in self.entries
        ]

    def score(self, explain: bool = False, mask_folder: Path | None = None) -> list[Result]:
        """A result for each entry. Without `explain` it keeps no arrays, which would fill the memory."""
        if mask_folder and not self.predictor.finds_lesion:
            encoder = self.predictor.manifest.encoder.name
            raise BusError(f"The encoder {encoder} does not look for the lesion, so there are no masks to save.")
        results = []
        for result in score_all(self.predictor, track(self.cases, "Scoring"), explain):
            if isinstance(result, Prediction):
                if mask_folder and result.file:
                    _save_mask(result, mask_folder, result.file.stem)
                result = result if explain else replace(result, lesion=None, embeddings=[])
            results.append(result)
        return results

    def table(self, results: Sequence[Result], together: bool = False) -> pd.DataFrame:
        """A row for each scan or, with `together`, for each lesion and each file that has no score."""
        lesions = self.lesions() if together else [None] * len(results)
        results = by_lesion(self.predictor, results, lesions)
        rows: dict[int, list[int]] = {}
        for number, result in enumerate(results):
            rows.setdefault(id(result), []).append(number)
        table = to_table(self.predictor, [results[numbers[0]] for numbers in rows.values()])
        views = [[self.entries[number] for number in numbers] for numbers in rows.values()]
        table.insert(0, "file", ["; ".join(str(view.file) for view in own) for own in views])
        if together:
            table["views"] = [len(own) for own in views]
        if any(entry.label for entry in self.entries):
            table["label"] = ["; ".join(sorted({view.label for view in own} - {""})) for own in views]
        if self.predictor.manifest.simulated:
            table["simulated"] = True
        return table.astype({name: float for name, kind in self.predictor.manifest.outputs.items() if kind == "double"})

    def lesions(self) -> list[Hashable]:
        """As a sheet or a dataset names patients and lesions. Otherwise all scans show one lesion."""
        if all(entry.file in self.paths for entry in self.entries) or not any(
            entry.patient or entry.lesion for entry in self.entries
        ):
            return [""] * len(self.entries)
        return [(entry.patient_key, entry.lesion) if entry.patient or entry.lesion else None for entry in self.entries]


def _scans(paths: Sequence[Path], options: DataOptions) -> list[Entry]:
    """A missing file is kept, so that it gets a row that says so."""
    entries, kept = find_scans(paths, options), (Status.OK, Status.MISSING)
    for status in Status:
        if status not in kept and (skipped := [entry.file.name for entry in entries if entry.status == status]):
            say(f"Not scored, {status}: {series(skipped)}. To score one all the same, name it.")
    if not (scans := [entry for entry in entries if entry.status in kept]):
        raise BusError("There is no PNG, JPEG, BMP, TIFF or DICOM scan there. Check the path.")
    return scans


def _cells(entry: Entry, columns: Sequence[str]) -> dict[str, str]:
    row = entry.row
    return {name: row[name] for name in columns if positions(row.headers, name)} if row else {}


def _save_mask(prediction: Prediction, folder: Path, stem: str) -> None:
    """As NAME_found.png, or NAME_found-2.png if that exists. NAME_mask.png would pass for a person's outline."""
    folder.mkdir(parents=True, exist_ok=True)
    names = (folder / f"{stem}_found{f'-{number}' if number > 1 else ''}.png" for number in count(1))
    with next(file for file in names if not file.exists()).open("xb") as stream:
        prediction.mask_picture().save(stream, "PNG")
