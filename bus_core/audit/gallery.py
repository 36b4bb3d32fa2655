"""The audit's pictures: the sets of duplicates, and every image that is left out."""

import os
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from urllib.parse import quote

from PIL import Image

from bus_core.audit.pictures import thumbnail
from bus_core.cache.files import digest
from bus_core.cache.json_cache import cached_json, file_signature
from bus_core.cache.keys import code_digest
from bus_core.data.entry import Entry, Status
from bus_core.data.inspection import InspectedScan, Inspection
from bus_core.data.io.images import UnreadableImage, read_colours
from bus_core.data.probe import CODE

MAX_SETS = 300
MAX_PER_SET = 12
MAX_THUMBNAILS = 1000
"""Further pictures are not part of the page: the browser loads their files as they come into view."""
THUMBNAIL = 220
BROWSER_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp"}
NO_PICTURE = (Status.MISSING, Status.UNREADABLE, Status.VIDEO)


@dataclass(frozen=True)
class DuplicateSet:
    number: int
    size: int
    opposed: bool
    shown: list[Entry]


@dataclass(frozen=True)
class Gallery:
    sets: list[DuplicateSet]
    hidden_sets: int
    left_out: dict[Status, list[Entry]]
    """Those that no set shows."""
    pictures: dict[Path, tuple[str, str]]
    """The address of each file's small picture and of its full-size one; empty if it cannot be shown."""


def make_gallery(found: Inspection, out: Path, draft: Path) -> Gallery:
    """Formats that browsers cannot show are written into `draft`, which will become `out`."""
    sets = sorted(map(_duplicate_set, found.duplicate_sets), key=lambda group: (not group.opposed, -group.size))
    shown = sets[: max(MAX_SETS, sum(group.opposed for group in sets))]
    in_sets = dict.fromkeys(entry for group in shown for entry in group.shown)
    left_out: dict[Status, list[Entry]] = defaultdict(list)
    for entry in sorted(found.entries, key=lambda entry: (entry.status == Status.NORMAL, entry.status, entry.file)):
        if entry.status != Status.OK and entry not in in_sets:
            left_out[entry.status].append(entry)
    entries = [*in_sets, *(entry for entries in left_out.values() for entry in entries)]
    files = list(dict.fromkeys(entry.file for entry in entries if entry.status not in NO_PICTURE))
    embedded = set(islice(files, MAX_THUMBNAILS))

    def addresses(file: Path) -> tuple[str, str]:
        try:
            full = _full_size(file, out, draft)
            return _thumbnail(file) if file in embedded else full, full
        except UnreadableImage:
            return "", ""

    with ThreadPoolExecutor(4) as pool:
        pictures = dict(zip(files, pool.map(addresses, files), strict=True))
    return Gallery(shown, len(sets) - len(shown), dict(left_out), pictures)


def _duplicate_set(members: list[InspectedScan]) -> DuplicateSet:
    """A set with opposite labels is shown whole, with the rarer label first: that one is the likely mistake."""
    entries = [member.entry for member in members]
    labels = Counter(entry.label for entry in entries)
    entries.sort(key=lambda entry: (labels[entry.label], entry.label, entry.status != Status.OK))
    opposed = len(labels) > 1
    return DuplicateSet(members[0].duplicates, len(entries), opposed, entries if opposed else entries[:MAX_PER_SET])


def _full_size(file: Path, out: Path, draft: Path) -> str:
    if file.suffix.lower() not in BROWSER_SUFFIXES:
        picture, name = Image.fromarray(read_colours(file)), f"pictures/{digest(str(file))}.png"
        (draft / "pictures").mkdir(exist_ok=True)
        picture.save(draft / name, compress_level=1)
        return name
    if file.anchor != out.resolve().anchor:
        return file.as_uri()
    # A relative address still works when the audit and the data are moved together.
    return quote(os.fsencode(Path(os.path.relpath(file, out.resolve())).as_posix()))


def _thumbnail(file: Path) -> str:
    key = code_digest(*CODE), file_signature(file), THUMBNAIL
    return cached_json("thumbnails", key, lambda: thumbnail(read_colours(file), THUMBNAIL))
