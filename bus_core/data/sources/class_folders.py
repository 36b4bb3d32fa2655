"""A user's own cohort, sorted into `benign/` and `malignant/` folders."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from bus_core.config import CLASSES
from bus_core.data.entry import Entry, Status
from bus_core.data.io.sheets import spelling
from bus_core.data.sources.spellings import WORDS, label_spellings

MASK_WORD = r"(?:masks?|seg|segmentations?|gt|ground[ _-]?truth)"
MASK_NAME = re.compile(rf"{MASK_WORD}[ _.-]+(.+)|(.+?)(?:[ _.-]+{MASK_WORD}|mask)(?:[ _-]*\d+)?")
MASK_FOLDER = re.compile(rf"(?:(.+)[ _-])?{MASK_WORD}")
IMAGE_FOLDER = re.compile(r"images?|imgs?|scans?|originals?")


def read_class_folders(folder: Path, images: list[Path], labels: Mapping[str, str]) -> Iterator[Entry]:
    """The nearest folder named after a class gives the label. Masks are `a_mask.png`, or `masks/a.png`."""
    # A folder called `1` or `m` is more often a patient than a class, so those need a mapping.
    asked = set(map(spelling, labels)) | {word for words in WORDS.values() for word in words if len(word) > 1}
    known = {word: label for word, label in label_spellings(labels).items() if word in asked}

    scans, masks = [], defaultdict(list)
    for file in images:
        key, is_mask = _identify(file.relative_to(folder))
        if is_mask:
            masks[key].append(file)
        else:
            scans.append((key, file))

    classes = _class_folders(folder, {file.parent for _, file in scans}, known)
    source = folder.parent.name if folder in classes else folder.name
    for key, file in scans:
        label = next((classes[parent] for parent in file.parents if parent in classes), "")
        yield Entry(file, label, source, masks=tuple(masks.get(key, ())))
    for key in sorted(masks.keys() - {key for key, _ in scans}):
        yield from (Entry(file, source=folder.name, status=Status.LONE_MASK) for file in masks[key])


def _class_folders(top: Path, leaves: set[Path], known: Mapping[str, str]) -> dict[Path, str]:
    """A folder such as `cancer/` that has `benign/` beneath it names a project, not a class."""
    folders = {folder for leaf in leaves for folder in (leaf, *leaf.parents) if folder.is_relative_to(top)}
    named = {folder: label for folder in folders if (label := known.get(spelling(folder.name)))}
    projects = {
        parent
        for folder, label in named.items()
        for parent in folder.parents
        if label in CLASSES and named.get(parent, label) != label
    }
    return {folder: label for folder, label in named.items() if folder not in projects}


def _identify(file: Path) -> tuple[tuple[str, ...], bool]:
    """A key that a scan shares with its masks, and whether this file is one of the masks."""
    key, is_mask = [], False
    for name in map(str.casefold, file.parts[:-1]):
        if match := MASK_FOLDER.fullmatch(name):
            is_mask, name = True, match[1]
        if name and not IMAGE_FOLDER.fullmatch(name):
            key.append(name)
    if match := MASK_NAME.fullmatch(file.stem.casefold()):
        return (*key, match[1] or match[2]), True
    return (*key, file.stem.casefold()), is_mask
