"""The audit's pictures: the sets of duplicates, the clips, and every image that a study does not use."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image, ImageOps

from bus_core.cache.files import cached_json, digest, file_signature
from bus_core.data.cohort import Cohort
from bus_core.data.identity.groups import sets_of
from bus_core.data.images.reading import VIDEO_SUFFIXES, UnreadableImage, decode, read_frames
from bus_core.data.listed import ListedFile, Status
from bus_core.data.quality.facts import decoding_key
from bus_core.data.scan import Scan
from bus_core.reporting.pages.audit.files import all_scans, unused_images, usable_scans
from bus_core.reporting.pages.audit.findings import is_opposed
from bus_core.reporting.pages.pictures import thumbnail

MAX_SETS = MAX_CLIPS = 300
MAX_THUMBNAILS = 1000
"""Further pictures are not part of the page: the browser loads their files as they come into view."""
THUMBNAIL = 220
STRIP_FRAMES, STRIP_HEIGHT = 8, 110
BROWSER_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", *VIDEO_SUFFIXES}
NO_PICTURE = (Status.MISSING, Status.UNREADABLE)


@dataclass(frozen=True)
class Gallery:
    sets: dict[int, list[Scan]]
    """The largest sets of duplicates, by their number. Sets with opposite labels come first."""
    clips: list[tuple[Scan, str]]
    """Each clip, with the address of a strip of its frames."""
    left_out: dict[str, list[ListedFile]]
    """The left-out images that no set shows."""
    pictures: dict[Path, tuple[str, str]]
    """The address of each file's small picture and of its full-size one; empty if it cannot be shown."""


def make_gallery(cohort: Cohort, out: Path, draft: Path) -> Gallery:
    """Formats that browsers cannot show are written into `draft`, which will become `out`."""
    found = sets_of(all_scans(cohort), "duplicate_set")
    found.sort(key=lambda members: (not is_opposed(members), -len(members)))
    sets = {members[0].identity.duplicate_set: _rarer_label_first(members) for members in found[:MAX_SETS]}
    in_sets = dict.fromkeys(scan.listed for members in sets.values() for scan in members)
    clips = sorted((scan for scan in usable_scans(cohort) if scan.clip), key=lambda scan: scan.file)[:MAX_CLIPS]
    rest = {why: [one for one in left if one not in in_sets] for why, left in unused_images(cohort).items()}
    left_out = {why: left for why, left in rest.items() if left}
    entries = [*in_sets, *(listed for entries in left_out.values() for listed in entries)]
    files = list(dict.fromkeys(listed.file for listed in entries if listed.status not in NO_PICTURE))
    embedded = set(files[:MAX_THUMBNAILS])

    def addresses(file: Path) -> tuple[str, str]:
        try:
            full = _full_size(file, out, draft)
            is_video = file.suffix.lower() in VIDEO_SUFFIXES
            return _thumbnail(file) if file in embedded or is_video else full, full
        except UnreadableImage:
            return "", ""

    with ThreadPoolExecutor(4) as pool:
        pictures = dict(zip(files, pool.map(addresses, files), strict=True))
        strips = list(pool.map(lambda scan: _strip(scan.file, cohort.facts.frames), clips))
    return Gallery(sets, list(zip(clips, strips, strict=True)), left_out, pictures)


def _rarer_label_first(members: list[Scan]) -> list[Scan]:
    """In a set with opposite labels, the rarer label is the likely mistake."""
    labels = Counter(scan.listed.label for scan in members)
    return sorted(members, key=lambda s: (not s.listed.label, labels[s.listed.label], s.label, bool(s.left_out)))


def _strip(file: Path, count: int) -> str:
    def draw() -> str:
        frames = [Image.fromarray(frame.colours()) for frame in read_frames(file, min(count, STRIP_FRAMES))]
        small = [ImageOps.contain(frame, (2 * STRIP_HEIGHT, STRIP_HEIGHT)) for frame in frames]
        strip = np.hstack([np.asarray(ImageOps.expand(frame, (0, 0, 2, 0), "white")) for frame in small])
        return thumbnail(strip, max(strip.shape))

    return cached_json("thumbnails", [decoding_key(), file_signature(file), count, STRIP_HEIGHT], draw)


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
