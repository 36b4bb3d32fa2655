"""The audit's pictures: the sets of duplicates, and every image that is left out."""

import os
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from PIL import Image

from bus_core.cache.files import cached_json, digest, file_signature
from bus_core.data.cohort import Cohort
from bus_core.data.identity.groups import sets_of
from bus_core.data.images.reading import UnreadableImage, decode
from bus_core.data.listed import ListedFile, Status
from bus_core.data.quality.facts import decoding_key
from bus_core.data.scan import Scan
from bus_core.reporting.pages.audit.findings import all_images
from bus_core.reporting.pages.pictures import thumbnail

MAX_SETS = 300
MAX_THUMBNAILS = 1000
"""Further pictures are not part of the page: the browser loads their files as they come into view."""
THUMBNAIL = 220
BROWSER_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp"}
NO_PICTURE = (Status.MISSING, Status.UNREADABLE, Status.VIDEO)


@dataclass(frozen=True)
class Gallery:
    sets: dict[int, list[ListedFile]]
    """The largest sets of duplicates, by their number. Sets with opposite labels come first."""
    left_out: dict[Status, list[ListedFile]]
    """The left-out images that no set shows."""
    pictures: dict[Path, tuple[str, str]]
    """The address of each file's small picture and of its full-size one; empty if it cannot be shown."""


def make_gallery(cohort: Cohort, out: Path, draft: Path) -> Gallery:
    """Formats that browsers cannot show are written into `draft`, which will become `out`."""
    found = sets_of(cohort.everyone, "duplicate_set")
    found.sort(key=lambda members: (members[0].listed.status != Status.CONFLICT, -len(members)))
    sets = {members[0].identity.duplicate_set: _rarer_label_first(members) for members in found[:MAX_SETS]}
    in_sets = dict.fromkeys(listed for members in sets.values() for listed in members)
    left_out: dict[Status, list[ListedFile]] = defaultdict(list)
    for listed in sorted(all_images(cohort), key=lambda one: (one.status == Status.NORMAL, one.status, one.file)):
        if listed.status != Status.OK and listed not in in_sets:
            left_out[listed.status].append(listed)
    entries = [*in_sets, *(listed for entries in left_out.values() for listed in entries)]
    files = list(dict.fromkeys(listed.file for listed in entries if listed.status not in NO_PICTURE))
    embedded = set(files[:MAX_THUMBNAILS])

    def addresses(file: Path) -> tuple[str, str]:
        try:
            full = _full_size(file, out, draft)
            return _thumbnail(file) if file in embedded else full, full
        except UnreadableImage:
            return "", ""

    with ThreadPoolExecutor(4) as pool:
        pictures = dict(zip(files, pool.map(addresses, files), strict=True))
    return Gallery(sets, dict(left_out), pictures)


def _rarer_label_first(members: list[Scan]) -> list[ListedFile]:
    """In a set with opposite labels, the rarer label is the likely mistake."""
    labels = Counter(scan.label for scan in members)
    return [scan.listed for scan in sorted(members, key=lambda s: (labels[s.label], s.label, bool(s.left_out)))]


def _full_size(file: Path, out: Path, draft: Path) -> str:
    if file.suffix.lower() not in BROWSER_SUFFIXES:
        picture, name = Image.fromarray(decode(file).colours()), f"pictures/{digest(str(file))}.png"
        (draft / "pictures").mkdir(exist_ok=True)
        picture.save(draft / name, compress_level=1)
        return name
    if file.anchor != out.resolve().anchor:
        return file.as_uri()
    # A relative address still works when the audit and the data are moved together.
    return quote(os.fsencode(Path(os.path.relpath(file, out.resolve())).as_posix()))


def _thumbnail(file: Path) -> str:
    key = decoding_key(), file_signature(file), THUMBNAIL
    return cached_json("thumbnails", key, lambda: thumbnail(decode(file).colours(), THUMBNAIL))
