"""A user's own cohort, sorted into a folder for each class."""

from dataclasses import replace
from pathlib import Path

from bus_core.config import DataOptions
from bus_core.data.discovery.pairing import IMAGE_FOLDER, pair_files
from bus_core.data.listed import ListedFile, Status
from bus_core.data.sheets.spellings import label_meanings, split_name


def read_class_folders(top: Path, files: list[Path], options: DataOptions) -> list[ListedFile]:
    """The nearest folder named after a class gives the label; without one, the scan's annotation may."""
    paired = pair_files(files, top)
    scans = [listed for listed in paired if listed.status == Status.OK]
    folders = Folders(top, {listed.file.parent for listed in scans}, options)
    annotated = label_meanings((listed.label for listed in scans), options, short=False)

    def described(listed: ListedFile) -> ListedFile:
        folder = listed.file.parent
        label = folders.label(folder) or (listed.label if listed.label in annotated else "")
        return replace(listed, label=label, patient=folders.patient(folder))

    return [described(listed) if listed.status == Status.OK else listed for listed in paired]


class Folders:
    """What the folders from `top` down say about the scans in them."""

    def __init__(self, top: Path, leaves: set[Path], options: DataOptions) -> None:
        self._top, self._wants_patients = top, options.patient_folders
        self._chains = {leaf: [f for f in (*leaf.parents[::-1], leaf) if f.is_relative_to(top)] for leaf in leaves}
        folders = {folder for chain in self._chains.values() for folder in chain}
        # A folder called `1` or `m` is more often a patient than a class, so those need a mapping.
        meanings = label_meanings((folder.name for folder in folders), options, short=False)
        named = {folder: meanings[folder.name] for folder in folders if folder.name in meanings}
        # A folder such as `cancer/` that has `benign/` beneath it names a project, not a class.
        of_task = {folder: label for folder, label in named.items() if label in options.classes}
        projects = {above for f, label in of_task.items() for above in f.parents if named.get(above, label) != label}
        self.classes = named.keys() - projects

    def label(self, leaf: Path) -> str:
        return next((folder.name for folder in reversed(self._chains[leaf]) if folder in self.classes), "")

    def patient(self, leaf: Path) -> str:
        """The first folder below the class, since deeper folders are visits; or else the nearest folder above."""
        if not self._wants_patients:
            return ""
        chain = self._chains[leaf] or [leaf]
        depth = max((number for number, folder in enumerate(chain) if folder in self.classes), default=len(chain))
        for folder in (*chain[depth + 1 :], *reversed(chain[:depth])):
            if folder != self._top and not IMAGE_FOLDER.fullmatch(folder.name.lower()) and not split_name(folder.name):
                return folder.name
        return ""
