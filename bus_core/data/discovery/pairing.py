"""Tells scans from masks, overlays and other files by their names, and gives each scan its masks."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from bus_core.data.discovery.files import Locator, as_written, files_in, folders_in, is_image
from bus_core.data.listed import ListedFile, Status
from bus_core.data.masks.annotations import annotated_images
from bus_core.data.masks.volumes import is_volume, mask_stem
from bus_core.errors import BusError

IMAGE_FOLDER = re.compile(r"(jpeg|png)?images?|imgs?|scans?|originals?")
IMAGE_WORD = re.compile(r"^(images?|imgs?|scans?)[ _-]+|[ _-]+(images?|imgs?|scans?)$")
"""`test-image/` shares the rest of its name with `test-mask/`, and `image_7.jpg` with `mask_7.png`."""
FOUND = re.compile(r".*_found(-\d+)?")
"""A mask that `bus predict --save-masks` wrote."""
ROBOFLOW = re.compile(r"(.+?)(?:_(?:png|jpe?g|bmp|tiff?|webp))?\.rf\.[0-9a-z]+")
"""Roboflow names each version of `a.png` as `a_png.rf.HASH.jpg`."""
OTHER_IMAGE_SUFFIXES = {".heic", ".heif", ".avif", ".jxl", ".psd", ".svg", ".mha", ".mhd"}


class Role(Enum):
    """What a file is, by its name. A file is a `LABEL` or an `OVERLAY` only beside a scan of the same name."""

    SCAN = auto()
    OVERLAY = auto()
    MASK = auto()
    LABEL = auto()


WORDS = {
    Role.OVERLAY: r"(?:overla(?:ys?|id|yed)|label_viz|vi[sz]|outlined|annotated|marked"
    r"|(?:annotations?|segmentation(?:class|object)?)?visuali[sz](?:ations?|ed))",
    Role.MASK: r"(?:masks?|seg|segmentations?|gt|ground[ _-]?truth|segmentationclass(?:png)?)",
    Role.LABEL: r"(?:labels?|labelmaps?|annotations?|found)",
}
WITH = r"(?!(?:.*[ _-])?(?:with|without|and|no)[ _-])"
"""`scans_with_masks` is no folder of masks."""
FOLDERS = {
    role: re.compile(rf"{WITH}(?:(.+)[ _-])?{word}|{word}[ _-]((?:train|val|test)[a-z]*)")
    for role, word in WORDS.items()
}
NAMES = {
    role: re.compile(rf"{word}(?:[ _.-]+{word})?|{word}[ _.-]+(.+)|(.+?)(?:[ _.-]+{word}{glued})(?:[ _-]*\d+)?")
    for (role, word), glued in zip(WORDS.items(), ("", "|mask", ""), strict=True)
}

Key = tuple[tuple[str, ...], str]
"""The folders and the name that a scan shares with its masks. A mask that is called only `mask` has no name."""


def pair_files(files: Iterable[Path], top: Path, known_scans: Collection[Path] = ()) -> list[ListedFile]:
    """A listed file for each scan, with its masks, and one for each other file, with the reason that it is no scan.

    Only the folders below `top` count. A scan's label is the class that its annotation gives, if any.
    """
    scan_folders = {folder for scan in {scan.parent for scan in known_scans} for folder in (scan, *scan.parents)}
    named, others = {}, []
    for file in files:
        if file in known_scans or is_volume(file) or is_image(file):
            named[file] = _identify(file, top, scan_folders, file in known_scans)
        else:
            others.append(file)
    if all(role != Role.SCAN for _, role in named.values()):  # then `Breast segmentation/` names a project
        scan_folders = {top / file.parts[len(top.parts)] for file in named}
        named = {file: _identify(file, top, scan_folders, False) for file in named}
    scans = {file: key for file, (key, role) in named.items() if role == Role.SCAN}
    exact, loose = defaultdict(list), defaultdict(list)
    for file, (folders, name) in scans.items():
        exact[folders, name].append(file)
        loose[folders, ""].append(file)
        if (short := match[1] if (match := ROBOFLOW.fullmatch(name)) else IMAGE_WORD.sub("", name)) != name:
            loose[folders, short].append(file)
    # Versions of a picture may be turned, so a mask fits a name without its hash only if there is one version.
    partners = {key: fits for key, fits in loose.items() if len(fits) == 1} | exact

    masks, paired = defaultdict(list), []
    for file, (key, role) in named.items():
        if role == Role.SCAN:
            continue
        owners = partners.get(key, [])
        if role == Role.OVERLAY and (owners or file.stem == "label_viz"):
            paired.append(ListedFile(file, status=Status.OUTLINED))
        elif role == Role.MASK and not owners:
            paired.append(ListedFile(file, status=Status.LONE_MASK))
        elif not owners:
            scans[file] = key
        for scan in owners if role != Role.OVERLAY else ():
            masks[scan].append(file)

    labels: dict[Path, set[str]] = defaultdict(set)
    locator = Locator(top, lambda: scans)
    places = {part for folder in {scan.parent for scan in scans} for part in folder.parts}
    for file in others:
        same_name = partners.get(_identify(file, top, scan_folders, False)[0], [])
        annotated = list(_annotated(file, scans, same_name, locator, places))
        for scan, classes in annotated:
            masks[scan].append(file)
            labels[scan].update(classes)
        if not annotated:
            is_picture = file.suffix.lower() in OTHER_IMAGE_SUFFIXES
            paired.append(ListedFile(file, status=Status.UNREADABLE if is_picture else Status.NOT_AN_IMAGE))
    for file in scans:
        label = min(labels[file]) if len(labels[file]) == 1 else ""
        # A person's outline wins over a model's, and of a model's the latest.
        drawn = [mask for mask in dict.fromkeys(masks[file]) if not FOUND.fullmatch(mask.stem)]
        latest = sorted(masks[file], key=lambda mask: (len(mask.stem), mask.stem))[-1:]
        paired.append(ListedFile(file, label, masks=tuple(drawn or latest)))
    return sorted(paired, key=lambda listed: listed.file)


def pair_nearby(scans: Collection[Path], files: Collection[Path]) -> list[ListedFile]:
    """As `pair_files`, for scans that the user has named one by one."""
    tops = defaultdict(list)
    for file in dict.fromkeys([*scans, *files]):
        tops[file.anchor].append(file)
    return [
        listed
        for on_disk in tops.values()
        for listed in pair_files(on_disk, Path(os.path.commonpath({file.parent for file in on_disk})), set(scans))
    ]


def files_near(folders: Iterable[Path]) -> list[Path]:
    """The files of these folders and of their mask folders, and the tables and annotations one folder above."""
    folders = set(folders)
    places, above = set(folders), {folder.parent for folder in folders}
    ancestors = {ancestor for folder in folders for ancestor in (folder, *folder.parents[:3])}
    mask_folders = {
        ancestor: [
            child
            for child in folders_in(ancestor)
            if child not in ancestors and any(pattern.fullmatch(child.name.casefold()) for pattern in FOLDERS.values())
        ]
        for ancestor in ancestors
    }
    for folder in folders:
        for ancestor in (folder, *folder.parents[:3]):
            below = folder.relative_to(ancestor).parts
            places |= {child.joinpath(*below[start:]) for child in mask_folders[ancestor] for start in (0, 1)}
    tables = [file for folder in sorted(above - places) for file in files_in(folder)]
    files = [file for place in sorted(places) for file in files_in(place)]
    return files + [file for file in tables if file.suffix.lower() in (".csv", ".xlsx", ".json")]


def files_beside(folder: Path) -> list[Path]:
    """The masks and tables outside a folder that may belong to its scans."""
    return [file for file in files_near([folder]) if not file.is_relative_to(folder)]


def is_named_as_scan(file: Path, top: Path) -> bool:
    return _identify(file, top, set(), False)[1] == Role.SCAN


def _identify(file: Path, top: Path, scan_folders: set[Path], is_scan: bool) -> tuple[Key, Role]:
    folders, role, here = [], Role.SCAN, top
    for part in file.parts[len(top.parts) : -1]:
        here, name = here / part, part.casefold()
        if here not in scan_folders and (said := _match(FOLDERS, name)):
            role, name = said
        if name and not IMAGE_FOLDER.fullmatch(name):
            folders.append(IMAGE_WORD.sub("", name))
    name = (mask_stem(file) if is_volume(file) else file.stem).casefold()
    original = match[1] if (match := ROBOFLOW.fullmatch(name)) else name
    if not is_scan and (said := _match(NAMES, original)):
        role, name = (role if role == Role.MASK and said[0] == Role.LABEL else said[0]), said[1]
    return (tuple(folders), name), Role.MASK if is_volume(file) and not is_scan else role


def _match(patterns: dict[Role, re.Pattern[str]], name: str) -> tuple[Role, str] | None:
    """The role that a name tells, and the rest of the name."""
    for role, pattern in patterns.items():
        if match := pattern.fullmatch(name):
            return role, next(filter(None, match.groups()), "")
    return None


def _annotated(
    file: Path, scans: Collection[Path], same_name: list[Path], locator: Locator, places: set[str]
) -> Iterator[tuple[Path, Iterable[str]]]:
    """The scans that a LabelMe or COCO file outlines, each with the classes of its outlines.

    `places` are the names of the folders that hold scans: a file in `benign/` outlines no scan in `malignant/`.
    """
    own = places.intersection(file.parent.parts)

    def is_near(scan: Path) -> bool:
        return own <= set(scan.parts)

    images = annotated_images(file) if file.suffix.lower() == ".json" else []
    for image in (image for image in images if image.shapes):
        written = as_written(file.parent, image.name)
        found = same_name if len(images) == 1 and same_name else [written] if written in scans else []
        for name in (image.name, written.name):
            with suppress(BusError):  # it fits several
                found = found or [scan for scan in [locator.find(name, file.name, is_near)] if scan and is_near(scan)]
        yield from ((scan, image.labels) for scan in found)
