"""The work of `bus predict`: from files, folders and sheets to a table, and to masks on disk."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bus_core.config import DataOptions
from bus_core.data.entry import Entry, Status
from bus_core.data.io.sheets import positions
from bus_core.data.unlabelled import find_scans
from bus_core.errors import BusError
from bus_core.model.predict_options import PredictOptions
from bus_core.model.prediction import Prediction, Result
from bus_core.model.predictor import Predictor
from bus_core.model.reading import parse_box
from bus_core.model.scoring import Case, score, to_table
from bus_core.model.views import Answer, join_views
from bus_core.utils.folders import expanded
from bus_core.utils.progress import say, track
from bus_core.utils.text import count, series

UNUSED_BOX = "This model does not look for the lesion, so the sheet's box did not change the score."


class Batch:
    """The scans under some paths, with the mask, box and values of each."""

    def __init__(self, predictor: Predictor, paths: Sequence[Path], options: PredictOptions | None = None) -> None:
        options = options or PredictOptions()
        masks, values = [expanded(mask) for mask in options.masks], options.values
        box = parse_box(options.box) if len(options.box) else None
        self.predictor, columns = predictor, predictor.manifest.encoder.columns
        self.paths = {expanded(path) for path in paths}
        self.entries = _scans(paths, options.model_copy(update={"classes": predictor.classes}))
        if masks and len(self.entries) > 1:
            raise BusError("--mask is for a single scan. For several, put NAME_mask.png beside each NAME.png.")
        if box and len(self.entries) > 1:
            raise BusError("--box is for a single scan. For several, give a sheet with the columns `file` and `box`.")
        if box and self.entries[0].box:
            raise BusError("The sheet gives a box for this scan. Leave out --box, or name the scan and not the sheet.")
        if unknown := sorted(values.keys() - set(columns)):
            raise BusError(f"This model takes no value `{unknown[0]}`. It takes {series(columns) or 'none'}.")
        for name in values:
            if overruled := sum(name in _cells(entry, columns) for entry in self.entries):
                say(f"The sheet has the column `{name}`, so --value {name} is not used for {count(overruled, 'scan')}.")
        self.masks = [tuple(masks) or entry.masks for entry in self.entries]
        """Of each entry, whether or not the model uses them."""
        self._masks, self._box, self._values = masks, box, values

    def score(self, explain: bool = False, mask_folder: Path | None = None) -> list[Result]:
        """A result for each entry. Without `explain` it keeps no arrays, which would fill the memory."""
        if mask_folder and not self.predictor.finds_lesion:
            encoder = self.predictor.manifest.encoder.name
            raise BusError(f"The encoder {encoder} does not look for the lesion, so there are no masks to save.")
        results = []
        for entry in track(self.entries, "Scoring"):
            result = self._score(entry, explain)
            if isinstance(result, Prediction):
                if mask_folder and result.file:
                    _save_mask(result, mask_folder, result.file.stem)
                result = result if explain else replace(result, lesion=None, embeddings=[])
            results.append(result)
        return results

    def answers(self, results: Sequence[Result], together: bool = False) -> list[Answer]:
        """One for each scan or, with `together`, for each lesion and each file that has no score."""
        if together:
            return join_views(self.entries, results, self.paths)
        return [Answer([number], result) for number, result in enumerate(results)]

    def table(self, answers: Sequence[Answer], count_views: bool = False) -> pd.DataFrame:
        """A row for each answer."""
        table = to_table(self.predictor, [answer.result for answer in answers])
        views = [[self.entries[number] for number in answer.scans] for answer in answers]
        table.insert(0, "file", ["; ".join(str(view.file) for view in own) for own in views])
        if count_views:
            table["views"] = [len(own) for own in views]
        if any(entry.label for entry in self.entries):
            table["label"] = ["; ".join(sorted({view.label for view in own} - {""})) for own in views]
        if self.predictor.manifest.simulated:
            table["simulated"] = True
        return table.astype({name: float for name, kind in self.predictor.manifest.outputs.items() if kind == "double"})

    def _score(self, entry: Entry, explain: bool) -> Result:
        """What the user gave for the scan is used, or the result says that it was not."""
        encoder = self.predictor.manifest.encoder
        if encoder.finds_lesion and not self._box and "box" in entry.faults:
            return BusError(f"{entry.faults['box']} Correct the cell, or empty it to let the model find the lesion.")
        is_in_own_sheet = entry.row and not entry.dataset and entry.masks != (entry.box,)
        masks = self._masks or (entry.masks if encoder.needs_mask or is_in_own_sheet else ())
        box = self._box or (entry.box if encoder.finds_lesion else None)
        values = {**self._values, **_cells(entry, encoder.columns)}
        result = score(self.predictor, Case(entry.file, masks, box, values), explain)
        return result.with_remark(UNUSED_BOX) if entry.box and not box and isinstance(result, Prediction) else result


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
    names = (folder / f"{stem}_found{f'-{number}' if number > 1 else ''}.png" for number in itertools.count(1))
    with next(file for file in names if not file.exists()).open("xb") as stream:
        prediction.mask_picture().save(stream, "PNG")
