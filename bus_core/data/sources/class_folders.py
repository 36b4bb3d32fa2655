"""A user's own cohort, sorted into `benign/` and `malignant/` folders."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from bus_core.data.entry import Entry, Status
from bus_core.data.sources.spellings import WORDS, label_spellings
from bus_core.data.tables import spelling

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

    for key, file in scans:
        folders = (folder.name, *file.relative_to(folder).parts[:-1])
        label = next((known[name] for name in map(spelling, reversed(folders)) if name in known), "")
        source = folder.parent.name if spelling(folder.name) in known else folder.name
        yield Entry(file, label, source, masks=tuple(masks.get(key, ())))
    for key in sorted(masks.keys() - {key for key, _ in scans}):
        yield from (Entry(file, source=folder.name, status=Status.LONE_MASK) for file in masks[key])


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
