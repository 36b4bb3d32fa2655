"""From what the user typed after `--data` to files: the demo, a dataset's name, a folder or a sheet."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path

from bus_core.config import DataOptions, as_list
from bus_core.data.datasets.catalogue import DATASETS, read_public
from bus_core.data.datasets.fetch import fetch
from bus_core.data.demo import DEMO, demo_sheet
from bus_core.data.discovery.advice import advise, label_cure, unread_formats
from bus_core.data.discovery.class_folders import read_class_folders
from bus_core.data.discovery.files import absolute, files_in, find_files, folders_in, is_file, is_folder
from bus_core.data.discovery.label_sheet import join_rows, read_sheet, sheets_among
from bus_core.data.discovery.pairing import files_beside
from bus_core.data.discovery.side_files import SPLIT_FOLDER, check_side_files
from bus_core.data.listed import ListedFile, Status, files_of
from bus_core.data.sheets.cells import plain, spelling
from bus_core.data.sheets.columns import Columns, ask
from bus_core.data.sheets.spellings import (
    NO_CLASS,
    TEST,
    TRAIN,
    VALIDATION,
    label_meanings,
    name_of_test_set,
    split_in_title,
    split_name,
)
from bus_core.data.sheets.tables import SHEET_SUFFIXES, positions
from bus_core.errors import BusError
from bus_core.utils.text import series

Data = str | PathLike[str] | Sequence[str | PathLike[str]]
OWN_DATA = "own data"
UNDESCRIBED = (Status.NOT_LISTED, Status.NOT_AN_IMAGE, Status.LONE_MASK)


@dataclass(frozen=True)
class Listing:
    images: list[ListedFile]
    """Each has a class of the task or the reason that it is left out."""
    other_files: list[ListedFile]
    """Files that hold no picture, and that no sheet or scan refers to."""
    lines: list[str]
    """How columns and labels were read. For this machine only."""
    advice: list[str]
    """The lines that say how files without a label or a scan can be put to use."""


def list_data(
    data: Data, options: DataOptions, need_labels: bool = True, to_score: bool = False, inputs: Collection[str] = ()
) -> Listing:
    """List the files of `demo`, a dataset's name, a folder or a label sheet, or of a list of those.

    Without `need_labels`, a sheet needs no label column. A folder that is listed `to_score` may be empty, may hold
    a faulty sheet, or may be only the `images/` of a dataset, and nothing is asked about it. `inputs` are the
    headers that the user has named as an input or a subgroup.

    >>> len(list_data("demo", DataOptions()).images)
    120
    """
    items = as_list(data)
    if not all(isinstance(item, str) for item in items):
        raise BusError(f"The data must be a name, a path or a list of them, not a {type(data).__name__}.")
    if not items:
        raise BusError("No data was given. Name a dataset, a folder or a sheet, or use demo.", public=True)
    reader = _Reader(options, need_labels, to_score)
    for item in items:
        reader.read(item)
    found = _one_spelling_per_source(list(dict.fromkeys(reader.finish())))
    # One sheet's unlisted image may well be in another.
    described = files_of(listed for listed in found if listed.status not in UNDESCRIBED)
    rest = {listed.file: listed for listed in found if listed.status in UNDESCRIBED and listed.file not in described}
    found = [listed for listed in found if listed.status not in UNDESCRIBED]
    if not to_score:
        ask(reader.tables, inputs)
        found = check_side_files(found, dict.fromkeys(reader.beside), [c.table for c in reader.tables], options)
    found += rest.values()
    advice = [] if to_score else list(advise(found, options))
    return Listing(
        [listed for listed in found if listed.status != Status.NOT_AN_IMAGE],
        [listed for listed in found if listed.status == Status.NOT_AN_IMAGE],
        reader.lines + advice,
        advice,
    )


@dataclass
class _Reader:
    options: DataOptions
    need_labels: bool
    to_score: bool
    own: list[ListedFile] = field(default_factory=list)
    titles: list[tuple[str, str]] = field(default_factory=list)
    """For each of `own`, what `_titles` gives."""
    public: dict[str, list[ListedFile]] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    unnamed: dict[Path, str] = field(default_factory=dict)
    tables: list[Columns] = field(default_factory=list)
    beside: list[Path] = field(default_factory=list)
    """The files in the user's folders, and beside the user's sheets."""

    def read(self, item: str) -> None:
        path = absolute(item)
        if item == DEMO:
            self.public[DEMO] = [replace(listed, dataset=DEMO) for listed in read_sheet(demo_sheet(), DataOptions())[0]]
        elif item and is_folder(path):
            self._read_folder(path, item)
        elif item.lower() in DATASETS:
            self._read_folder(fetch(item.lower()), item.lower())
        elif not is_file(path) or path.suffix.lower() not in {*SHEET_SUFFIXES, ".txt"}:
            cure = f"Check the path, unpack an archive first, or choose from: {', '.join([DEMO, *DATASETS])}."
            cure = next(unread_formats([path]), cure)
            raise BusError(f"'{item}' is not a folder, a sheet or a dataset. {cure}", public=True)
        else:
            found, lines, tables = read_sheet(path, self.options, None, self.need_labels)
            if not found:
                raise BusError(f"{item} has no rows under its header. Add a row for each scan.", public=True)
            self._add(found, lines, item, path.parent)
            self.tables += tables
            lists = [folder for folder in folders_in(path.parent) if SPLIT_FOLDER.fullmatch(folder.name.lower())]
            self.beside += [*files_in(path.parent), *(file for folder in lists for file in find_files(folder))]
            self.beside += [listed.file for listed in found if listed.status == Status.NOT_AN_IMAGE]

    def finish(self) -> list[ListedFile]:
        """All files. A public dataset takes its labels from a mapped column too, such as its BI-RADS."""
        found, header = self._split_by_titles(), self.options.columns.get("label", "")
        for name, public in self.public.items():
            rows = [listed.row for listed in public if listed.row]
            has_header = bool(header and rows and positions(rows[0].headers, header))
            if any(listed.sheet for listed in self.own):  # the mapping may be meant for that sheet alone
                has_header = has_header and bool(label_meanings({row[header] for row in rows}, self.options))
            elif header and not has_header and not self.to_score:
                headers = f"its headers: {', '.join(rows[0].headers)}" if rows else "it has no table"
                raise BusError(f"{name} has no column '{header}' to take labels from ({headers}). Check --column.")
            if has_header:
                public = [replace(listed, label=listed.row[header] if listed.row else "") for listed in public]
            if has_header and "birads" in plain(header):  # as the label, it is nothing to compare a model with
                public = [replace(listed, birads="") for listed in public]
            labelled, line = read_labels(public, self.options)
            found += labelled
            if any(before.label != after.label for before, after in zip(public, labelled, strict=True)):
                self.lines.append(f"Labels of {name}: {line}.")
        return found

    def _split_by_titles(self) -> list[ListedFile]:
        """Sheets and folders such as `train.csv` and `test/` give the split, where a `split` column does not."""
        # A folder such as `Test Patient` or `bus_test` is a test set only beside one for training.
        has_training = any(split_in_title(clear or loose) == TRAIN for clear, loose in self.titles)
        titles = [(clear or loose) if has_training else clear for clear, loose in self.titles]
        pairs = list(zip(self.own, titles, strict=True))
        parts = {split_in_title(title) for listed, title in pairs if listed.status == Status.OK}
        if "split" in self.options.columns or not (parts > {TEST} or parts >= {TRAIN, VALIDATION}):
            return list(self.own)
        if names := sorted({title for listed, title in pairs if title and not listed.split}):
            self.lines.append(f"The names {series(names)} give the split. If they are no split, add `--column split=`.")

        def placed(listed: ListedFile, title: str) -> ListedFile:
            test_set = name_of_test_set(title) if split_in_title(title) == TEST else ""
            return replace(listed, split=split_in_title(title), test_set=test_set, split_in_sheet=True)

        return [placed(listed, title) if title and not listed.split else listed for listed, title in pairs]

    def _read_folder(self, folder: Path, item: str) -> None:
        """Public datasets take their files first; the rest is the user's own."""
        files = find_files(folder)
        public = read_public([*files, *files_beside(folder)] if self.to_score else files)
        for listed in public:
            self.public.setdefault(listed.dataset, []).append(listed)
        taken = files_of(public)
        files = [file for file in files if file not in taken]
        self.beside += files
        tables = [file for file in files if file.suffix.lower() in SHEET_SUFFIXES]
        ranks = sheets_among([] if public else tables, files, self.options)
        best = max(ranks.values(), default=0)
        # A label sheet wins over the names of folders, since it may know the patients.
        found = [] if best else read_class_folders(folder, files, self.options)
        by_folders = any(listed.label for listed in found) and not any(self.options.columns.values())
        sheets = [sheet for sheet, rank in ranks.items() if rank == best and not by_folders]
        unused = [table for table in (ranks if sheets else tables) if table not in sheets]
        self.lines += [f"{table} is not used. If it is the label sheet, give it as the data." for table in unused[:3]]
        if sheets:
            try:
                self._read_sheets(sheets, files, item, folder)
                return
            except BusError:
                if not self.to_score:
                    raise
                found = read_class_folders(folder, files, self.options)
        if not (self.to_score or public) and all(listed.status == Status.NOT_AN_IMAGE for listed in found):
            cure = "Check the path; unpack an archive first."
            raise BusError(f"{item} holds no PNG, JPEG, DICOM or other image. {cure}", public=True)
        is_class = bool(label_meanings([folder.name], self.options, short=False)) and all(
            listed.label in ("", folder.name) for listed in found
        )
        self._add(found, [], item, folder.parent if is_class else folder)

    def _read_sheets(self, sheets: list[Path], files: list[Path], item: str, folder: Path) -> None:
        """Several sheets are parts of one if they lie together, or in `train/` and `test/`, and share no scan."""
        readings = [read_sheet(sheet, self.options, files, self.need_labels) for sheet in sheets]
        scans = [{listed.file for listed in found if listed.row} for found, *_ in readings]
        if len({_above_parts(sheet.parent) for sheet in sheets}) > 1 or sum(map(len, scans)) > len(set.union(*scans)):
            names = ", ".join(str(sheet.relative_to(folder)) for sheet in sheets)
            raise BusError(f"{folder} holds several label sheets ({names}). Give each one that you mean.")
        for found, lines, tables in readings:
            self._add(found, lines, item, folder)
            self.tables += tables

    def _add(self, found: list[ListedFile], lines: list[str], item: str, top: Path) -> None:
        labelled, line = read_labels(found, self.options)
        source = self._source(item, _above_parts(top))
        for listed in labelled if self.to_score else join_rows(labelled):
            # A public dataset's patient ids stay its own when a sheet, such as `scans.csv`, lists its scans.
            dataset = listed.source if listed.source in DATASETS else ""
            self.own.append(replace(listed, source=listed.source or source, dataset=dataset))
            self.titles.append(_titles(listed, top))
        self.lines += lines
        if any(listed.label for listed in found):
            self.lines.append(f"Labels: {line}.")

    def _source(self, item: str, folder: Path) -> str:
        """Sources are published, and a folder may be named after a person: only a name that was typed is used."""
        if folder.name in Path(item).parts:
            return folder.name.encode(errors="replace").decode()
        return self.unnamed.setdefault(folder, f"{OWN_DATA} {len(self.unnamed) + 1}" if self.unnamed else OWN_DATA)


def read_labels(found: list[ListedFile], options: DataOptions) -> tuple[list[ListedFile], str]:
    """One source's files with the labels of the task, and a line that says how each label was read."""
    written = Counter(listed.label for listed in found if listed.label and listed.status == Status.OK)
    meanings = label_meanings((listed.label for listed in found), options)
    said = {text: meanings.get(text, "unknown") for text in written}
    unknown = sorted(text for text in said if text not in meanings)

    def read(listed: ListedFile) -> ListedFile:
        text, label = listed.label, meanings.get(listed.label, "")
        label = "" if label == NO_CLASS and label not in options.classes else label
        if listed.status != Status.OK or label in options.classes:
            return listed if label == text else replace(listed, label=label)
        if text in meanings or not text:
            return replace(listed, label=label, status=Status.NORMAL if label else Status.NO_LABEL)
        detail = f"{listed.row.place if listed.row else listed.dataset}: unknown label '{text}'. {cure}"
        return replace(listed, label="", status=Status.UNKNOWN_LABEL, detail=detail)

    cure = label_cure(unknown, [name for name in options.classes if name in said.values()], options)
    parts = [
        f"{text} ({number:,})" if said[text] == text else f"'{text}' as {said[text]} ({number:,})"
        for text, number in sorted(written.most_common(20))
    ]
    return list(map(read, found)), ", ".join([*parts, "..."] if len(written) > 20 else parts) or "none"


def _titles(listed: ListedFile, top: Path) -> tuple[str, str]:
    """The scan's worksheet, sheet or folder that is named after a part of a split, and a folder with such a word."""
    below = listed.file.parts[len(top.parts) : -1] if listed.file.is_relative_to(top) else ()
    clear = list(filter(split_name, [*reversed(below), top.name]))
    if listed.row and listed.sheet:
        clear = [listed.row.place.partition(", sheet '")[2].rpartition("'")[0], listed.sheet.stem, *clear]
    return next(filter(split_in_title, clear), ""), next(filter(split_in_title, [*below, top.name]), "")


def _above_parts(folder: Path) -> Path:
    """`export/train/` and `export/test/` are parts of one source. An external test set is a source of its own."""
    return folder.parent if split_in_title(split_name(folder.name)) and "ext" not in folder.name.lower() else folder


def _one_spelling_per_source(found: list[ListedFile]) -> list[ListedFile]:
    """`Oslo` and `OSLO` are one hospital; as two, each would be tested on a model that knows the other."""
    names = {spelling(name): name for name in sorted({listed.source for listed in found})}
    return [f if f.source in names.values() else replace(f, source=names[spelling(f.source)]) for f in found]
