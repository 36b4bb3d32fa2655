"""From what the user typed after `--data` to entries: the demo, a dataset's name, a folder or a sheet."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath

from bus_core.config import DataOptions
from bus_core.data.cells import plain, spelling
from bus_core.data.demo import DEMO, demo_sheet
from bus_core.data.entry import TEST, TRAIN, VALIDATION, Entry, Status, files_of
from bus_core.data.fetch import fetch
from bus_core.data.io.files import absolute, find_files, is_file, is_folder
from bus_core.data.io.sheets import SHEET_SUFFIXES, NoHeader, UnreadableSheet, cells_under, positions
from bus_core.data.sources.catalogue import DATASETS, read_public
from bus_core.data.sources.class_folders import read_class_folders
from bus_core.data.sources.labels import label_meanings, read_labels
from bus_core.data.sources.sheet import read_sheet
from bus_core.data.sources.spellings import HEADERS, split_in_title, split_name
from bus_core.errors import BusError

OWN_DATA = "own data"
RESULTS = {"predictions": b"probability", "features": b"glcm_entropy"}
UNDESCRIBED = (Status.NOT_LISTED, Status.NOT_AN_IMAGE, Status.LONE_MASK)


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    """The images, each with a class of the task or the reason that it is left out."""
    other_files: list[Entry]
    """Files that hold no picture, and that no sheet or scan refers to."""
    lines: list[str]
    """How columns and labels were read. For this machine only."""


def list_data(data: Sequence[str], options: DataOptions) -> Listing:
    if not data:
        raise BusError("No data was given. Name a dataset, a folder or a sheet, or use demo.", public=True)
    reader = _Reader(options)
    for item in data:
        reader.read(item)
    entries = _one_spelling_per_source(list(dict.fromkeys(reader.finish())))
    # One sheet's unlisted image may well be in another.
    described = files_of(entry for entry in entries if entry.status not in UNDESCRIBED)
    rest = {entry.file: entry for entry in entries if entry.status in UNDESCRIBED and entry.file not in described}
    entries = [entry for entry in entries if entry.status not in UNDESCRIBED] + list(rest.values())
    return Listing(
        [entry for entry in entries if entry.status != Status.NOT_AN_IMAGE],
        [entry for entry in entries if entry.status == Status.NOT_AN_IMAGE],
        reader.lines,
    )


@dataclass
class _Reader:
    options: DataOptions
    own: list[Entry] = field(default_factory=list)
    public: dict[str, list[Entry]] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    unnamed: dict[Path, str] = field(default_factory=dict)

    def read(self, item: str) -> None:
        path = absolute(item)
        if item == DEMO:
            self.public[DEMO] = [replace(entry, dataset=DEMO) for entry in read_sheet(demo_sheet(), DataOptions())[0]]
        elif item and is_folder(path):
            self._read_folder(path, item)
        elif item.lower() in DATASETS:
            self._read_folder(fetch(item.lower()), item.lower())
        elif not is_file(path):
            choices = ", ".join([DEMO, *DATASETS])
            raise BusError(
                f"'{item}' is not a folder, a sheet or a dataset. Check the path, or choose from: {choices}.",
                public=True,
            )
        elif path.suffix.lower() not in {*SHEET_SUFFIXES, ".txt"}:
            raise BusError(
                f"{item} is not a CSV or Excel sheet. Give a sheet or a folder; unpack an archive first.", public=True
            )
        else:
            entries, lines = read_sheet(path, self.options)
            if not entries:
                raise BusError(f"{item} has no rows under its header. Add a row for each scan.", public=True)
            self._add(entries, lines, self._source(item, path.parent))

    def finish(self) -> list[Entry]:
        """All entries. A public dataset takes its labels from a mapped column too, such as its BI-RADS."""
        entries, header = self._split_by_titles(), self.options.columns.get("label", "")
        for name, public in self.public.items():
            rows = [entry.row for entry in public if entry.row]
            has_header = bool(header and rows and positions(rows[0].headers, header))
            if any(entry.sheet for entry in self.own):  # the mapping may be meant for that sheet alone
                has_header = has_header and bool(label_meanings({row[header] for row in rows}, self.options))
            elif header and not has_header:
                headers = f"its headers: {', '.join(rows[0].headers)}" if rows else "it has no table"
                raise BusError(f"{name} has no column '{header}' to take labels from ({headers}). Check --column.")
            if has_header:
                public = [_labelled_by(entry, header) for entry in public]
            labelled, line = read_labels(public, self.options)
            entries += labelled
            if any(before.label != after.label for before, after in zip(public, labelled, strict=True)):
                self.lines.append(f"Labels of {name}: {line}.")
        return entries

    def _split_by_titles(self) -> list[Entry]:
        """Tables such as `train.csv` and `test.csv` give the split, where a `split` column does not."""
        parts = [_titled_part(entry) for entry in self.own]
        found = {part for entry, part in zip(self.own, parts, strict=True) if entry.row}
        is_split = (TEST in found and len(found) > 1) or found >= {TRAIN, VALIDATION}
        if not is_split or "split" in self.options.columns:
            return list(self.own)
        self.lines.append("The names of the sheets give the split. To ignore them, add `--column split=`.")
        return [
            replace(entry, split=part, split_in_sheet=True)
            if part and not (entry.split_in_sheet and entry.split)
            else entry
            for entry, part in zip(self.own, parts, strict=True)
        ]

    def _read_folder(self, folder: Path, item: str) -> None:
        """Public datasets take their files first; the rest is the user's own."""
        files = find_files(folder)
        public = read_public(files)
        for entry in public:
            self.public.setdefault(entry.dataset, []).append(entry)
        taken = files_of(public)
        files = [file for file in files if file not in taken]
        # A label sheet wins over the names of folders, since it may know the patients.
        reading, refusals = (None, []) if public else _read_sheet_in(folder, files, self.options)
        if reading:
            self._add(*reading, self._source(item, folder))
            return
        entries = read_class_folders(folder, files, self.options)
        if not public and all(entry.status == Status.NOT_AN_IMAGE for entry in entries):
            raise BusError(
                f"{item} holds no PNG, JPEG, DICOM or other image. Check the path; unpack an archive first.",
                public=True,
            )
        if refusals and (self.options.columns or not any(entry.label for entry in entries)):
            raise min(refusals, key=lambda refusal: len(getattr(refusal, "missing", ())))
        lines = [f"Not used as a label sheet: {refusal}" for refusal in refusals if _lists_files(refusal)]
        is_class = bool(label_meanings([folder.name], self.options, short=False)) and all(
            entry.label in ("", folder.name) for entry in entries
        )
        self._add(entries, lines, self._source(item, folder.parent if is_class else folder))

    def _add(self, entries: list[Entry], lines: list[str], source: str) -> None:
        labelled, line = read_labels(entries, self.options)
        self.own += [entry if entry.source else replace(entry, source=source) for entry in labelled]
        self.lines += lines + [f"Labels: {line}."] * any(entry.label for entry in entries)

    def _source(self, item: str, folder: Path) -> str:
        """Sources are published, and a folder may be named after a person: only a name that was typed is used."""
        if folder.name in Path(item).parts:
            return folder.name.encode(errors="replace").decode()
        return self.unnamed.setdefault(folder, f"{OWN_DATA} {len(self.unnamed) + 1}" if self.unnamed else OWN_DATA)


def _read_sheet_in(
    folder: Path, files: list[Path], options: DataOptions
) -> tuple[tuple[list[Entry], list[str]] | None, list[BusError]]:
    """What the folder's label sheet holds, if there is one, and why each other table in it is none."""
    readings, refusals = {}, list[BusError]()
    for sheet in (file for file in files if file.suffix.lower() in SHEET_SUFFIXES and not _is_result(file)):
        try:
            entries, lines = read_sheet(sheet, options, files)
        except (NoHeader, UnreadableSheet) as refusal:
            refusals.append(refusal)
            continue
        except BusError as fault:
            if _names_any(sheet, files, options):
                raise
            refusals.append(fault)
            continue
        rows = [entry for entry in entries if entry.row]
        if any(entry.status != Status.MISSING for entry in rows):
            readings[sheet] = entries, lines
        else:
            refusals.append(BusError(rows[0].detail if rows else f"{sheet} has no rows. Add one for each scan."))
    for sheet, (entries, _) in list(readings.items()):
        if _is_about_something_else(entries, options) and (
            len(readings) > 1 or any(entry.label for entry in read_class_folders(folder, files, options))
        ):
            del readings[sheet]
            refusals.append(BusError(f"None of the labels in {sheet} is a class. Map them with --label."))
    if len(readings) > 1:
        names = ", ".join(str(sheet.relative_to(folder)) for sheet in readings)
        raise BusError(f"{folder} holds several label sheets ({names}). Give each one that you mean, not the folder.")
    return next(iter(readings.values()), None), refusals


def _names_any(sheet: Path, files: list[Path], options: DataOptions) -> bool:
    """Whether a table that cannot be read lists any of these files."""
    cells = cells_under(sheet, [options.columns["file"]] if "file" in options.columns else HEADERS["file"])
    names = {spelling(name).lstrip("0") for file in files for name in (file.name, file.stem)}
    return any(spelling(PureWindowsPath(cell).name).lstrip("0") in names for cell in cells if cell)


def _is_about_something_else(entries: list[Entry], options: DataOptions) -> bool:
    """Such as the quality of the scans. A sheet with patients or a split is never skipped: that could cause a leak."""
    rows = [entry for entry in entries if entry.row]
    needed = any(entry.patient or entry.lesion or entry.split_in_sheet for entry in rows)
    return not (needed or options.columns or label_meanings((entry.label for entry in rows), options))


def _titled_part(entry: Entry) -> str:
    """The part of the split that a row's worksheet, file or folder is named after."""
    if not (entry.row and entry.sheet):
        return ""
    folder = entry.sheet.parent.name
    titles = (entry.row.worksheet, entry.sheet.stem, folder if split_name(folder) else "")
    return next(filter(None, map(split_in_title, titles)), "")


def _labelled_by(entry: Entry, header: str) -> Entry:
    """BI-RADS that has become the label is no longer something to compare a model with."""
    label = entry.row[header] if entry.row else ""
    return replace(entry, label=label, birads="" if "birads" in plain(header) else entry.birads)


def _lists_files(refusal: BusError) -> bool:
    return not isinstance(refusal, NoHeader) or "file" not in refusal.missing


def _one_spelling_per_source(entries: list[Entry]) -> list[Entry]:
    """`Oslo` and `OSLO` are one hospital; as two, each would be tested on a model that knows the other."""
    written = sorted({entry.source for entry in entries})
    names = {spelling(name): name for name in written}
    if len(names) == len(written):
        return entries
    return [replace(entry, source=names[spelling(entry.source)]) for entry in entries]


def _is_result(sheet: Path) -> bool:
    """These tables have `file` and `label` too, and are no label sheets even after someone has edited them."""
    if not (header := RESULTS.get(sheet.name.partition(".")[0])):
        return False
    with sheet.open("rb") as stream:
        return header in stream.readline()
