"""Scores many scans, where one bad file does not stop the rest: from paths, or from the records of a request."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bus_core.config import DataOptions
from bus_core.data.discovery.unlabelled import find_scans
from bus_core.data.listed import ListedFile, Status
from bus_core.data.sheets.tables import positions
from bus_core.encoders.networks.cpu import on_all_cores, worker_count
from bus_core.errors import BusError
from bus_core.model.inference.ensemble import Ensemble
from bus_core.model.inference.prediction import Prediction, Result
from bus_core.model.inference.reading import Case, parse_box
from bus_core.model.inference.views import Answer, join_views, share_answers
from bus_core.model.request import PredictOptions
from bus_core.utils.folders import expanded
from bus_core.utils.progress import say, track
from bus_core.utils.text import count, series

AnyPath = str | os.PathLike[str]
UNUSED_BOX = "This model does not look for the lesion, so the sheet's box did not change the score."


def score_cases(
    model: Ensemble, cases: Sequence[Case | BusError], explain: bool = False, progress: bool = False
) -> Iterator[Result]:
    """A result for each case. Every command scores its scans through here. An error in place of a case is passed on."""
    size = max(min(model.networks.batch_size, len(cases) // worker_count()), 1)
    batches = [cases[start : start + size] for start in range(0, len(cases), size)]
    # On a GPU the threads take turns, and read their next scans while they wait.
    in_threads = model.networks.is_parallel or not model.device.is_cpu
    scored = on_all_cores(lambda batch: _score_batch(model, batch, explain), batches, in_threads)
    results = itertools.chain.from_iterable(scored)
    return track(results, "Scoring", len(cases)) if progress else results


def _score_batch(model: Ensemble, cases: Sequence[Case | BusError], explain: bool) -> list[Result]:
    """A batch that fails is halved, until each bad scan is alone."""
    try:
        answers = iter(model.predict_cases([case for case in cases if isinstance(case, Case)], explain))
        return [next(answers) if isinstance(case, Case) else case for case in cases]
    except BusError as error:
        if len(cases) == 1:
            return [copy(error)]  # The copy has no traceback, which would keep the pixels in memory.
    half = len(cases) // 2
    return _score_batch(model, cases[:half], explain) + _score_batch(model, cases[half:], explain)


def score_records(model: Ensemble, records: pd.DataFrame) -> list[Result]:
    """`image` and `mask` are the bytes of files. The records of one `lesion` share their answer."""
    rows = records.astype(object).where(records.notna(), None).to_dict("records")

    def text(row: dict[str, Any], name: str) -> str | None:
        return None if row.get(name) is None else str(row[name]) or None

    cases = [Case(row["image"], [row["mask"]] if row.get("mask") else [], text(row, "box"), row) for row in rows]
    # A lesion's id counts within its patient, and a patient's within its source.
    lesions = [text(row, "lesion") and (text(row, "source"), text(row, "patient"), text(row, "lesion")) for row in rows]
    return share_answers(list(score_cases(model, cases)), lesions)


class Batch:
    """The scans in files, folders or sheets, with the mask, box and values of each."""

    def __init__(self, model: Ensemble, paths: AnyPath | Iterable[AnyPath], options: PredictOptions) -> None:
        self.model, self.options, columns = model, options, model.encoder.columns
        self.paths = [expanded(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
        self._box = parse_box(options.box) if len(options.box) else None
        self._masks = tuple(map(expanded, options.masks))
        self.entries = _scans(self.paths, options.model_copy(update={"classes": model.classes}))
        if self._masks and len(self.entries) > 1:
            raise BusError("--mask is for a single scan. For several, put NAME_mask.png beside each NAME.png.")
        if self._box and len(self.entries) > 1:
            raise BusError("--box is for a single scan. For several, give a sheet with the columns `file` and `box`.")
        if self._box and self.entries[0].box:
            raise BusError("The sheet gives a box for this scan. Leave out --box, or name the scan and not the sheet.")
        if options.save_masks and not model.encoder.finds_lesion:
            name = model.encoder.name
            raise BusError(f"The encoder {name} does not look for the lesion, so there are no masks to save.")
        if unknown := sorted(options.values.keys() - set(columns)):
            raise BusError(f"This model takes no value `{unknown[0]}`. It takes {series(columns) or 'none'}.")
        for name in options.values:
            if overruled := sum(name in _cells(entry, columns) for entry in self.entries):
                say(f"The sheet has the column `{name}`, so --value {name} is not used for {count(overruled, 'scan')}.")
        self.masks = [self._masks or entry.masks for entry in self.entries]
        """The masks of each entry, whether or not the model uses them."""

    def score(self) -> list[Result]:
        """A result for each entry. Only a page needs their arrays, which would otherwise fill the memory."""
        results, explain, cases = [], bool(self.options.page), list(map(self._case, self.entries))
        for entry, result in zip(self.entries, score_cases(self.model, cases, explain, progress=True), strict=True):
            if isinstance(result, Prediction):
                if folder := self.options.save_masks:
                    _save_mask(result, expanded(folder), entry.file.stem)
                if entry.box and not self.model.encoder.finds_lesion:
                    result = result.with_remark(UNUSED_BOX)
                result = result if explain else replace(result, lesion=None, embeddings=[])
            results.append(result)
        return results

    def answers(self, results: Sequence[Result]) -> list[Answer]:
        """One for each scan or, with `together`, for each lesion and each file that has no score."""
        if self.options.together:
            return join_views(self.entries, results, set(self.paths))
        return [Answer([number], result) for number, result in enumerate(results)]

    def table(self, answers: Sequence[Answer]) -> pd.DataFrame:
        """A row for each answer."""
        views, more = [[self.entries[number] for number in answer.scans] for answer in answers], dict[str, object]()
        if self.options.together:
            more["views"] = [len(own) for own in views]
        if any(entry.label for entry in self.entries):
            more["label"] = ["; ".join(sorted({view.label for view in own} - {""})) for own in views]
        if self.model.manifest.simulated:
            more["simulated"] = True
        table = self.model.table((answer.result for answer in answers), **more)
        table.insert(0, "file", ["; ".join(str(view.file) for view in own) for own in views])
        table["patient"] = [own[0].patient or in_file for own, in_file in zip(views, table["patient"], strict=True)]
        types = {"double": float, "long": "Int64"}
        return table.astype({name: types[kind] for name, kind in self.model.outputs.items() if kind in types})

    def _case(self, entry: ListedFile) -> Case | BusError:
        """What the user gave for the scan is used, or its result says that it was not."""
        encoder = self.model.encoder
        if encoder.finds_lesion and not self._box and "box" in entry.faults:
            return BusError(f"{entry.faults['box']} Correct the cell, or empty it to let the model find the lesion.")
        is_in_own_sheet = entry.row and not entry.dataset and entry.masks != (entry.box,)
        masks = self._masks or (entry.masks if encoder.needs_mask or is_in_own_sheet else ())
        box = self._box or (entry.box if encoder.finds_lesion else None)
        frames = self.options.frames if "frames" in self.options.model_fields_set else None
        values = {**self.options.values, **_cells(entry, encoder.columns)}
        return Case(entry.file, masks, box, values, frames=frames, pixel_size_mm=entry.pixel_size_mm)


def _scans(paths: Sequence[Path], options: DataOptions) -> list[ListedFile]:
    """A missing file is kept, so that it gets a row that says so."""
    entries, kept = find_scans(paths, options), (Status.OK, Status.MISSING)
    for status in Status:
        if status not in kept and (skipped := [entry.file.name for entry in entries if entry.status == status]):
            say(f"Not scored, {status}: {series(skipped)}. To score one all the same, name it.")
    if not (scans := [entry for entry in entries if entry.status in kept]):
        raise BusError("There is no picture, DICOM file or video there. Check the path.")
    return scans


def _cells(entry: ListedFile, columns: Sequence[str]) -> dict[str, str]:
    row = entry.row
    return {name: row[name] for name in columns if positions(row.headers, name)} if row else {}


def _save_mask(prediction: Prediction, folder: Path, stem: str) -> None:
    """As NAME_found.png, or NAME_found-2.png if that exists. The name shows that no person drew it."""
    folder.mkdir(parents=True, exist_ok=True)
    names = (folder / f"{stem}_found{f'-{number}' if number > 1 else ''}.png" for number in itertools.count(1))
    with next(file for file in names if not file.exists()).open("xb") as stream:
        prediction.mask_picture().save(stream, "PNG")
