"""How files that a listing could not use can be put to use."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from bus_core.config import DataOptions
from bus_core.data.discovery.pairing import IMAGE_FOLDER
from bus_core.data.listed import ListedFile, Status
from bus_core.data.sheets.spellings import NORMAL, label_meanings, split_name
from bus_core.utils.text import count, series

MOST_CLASSES = 20
MASK_CURE = "Name the mask of `a.png` as `a_mask.png` or `masks/a.png`, or give its path in a sheet's `mask` column."
UNREAD_FORMATS = {
    "YOLO": rb"\A\d+( +0\.\d+){2}( +[01](\.\d+)?){2}|(^|\n)(nc|names):",
    "Pascal VOC": rb"<annotation[ >]",
    "CVAT": rb"<annotations>",
    "Label Studio": rb'"(from_name|annotation_id":|(rectangle|polygon|brush)labels)',
    "VGG Image Annotator": rb"shape_attributes",
}


def advise(found: Sequence[ListedFile], options: DataOptions) -> Iterator[str]:
    """A sentence with the cure for each kind of file that is left without a label, a scan or a use."""
    unused = [listed.file for listed in found if listed.status == Status.NOT_AN_IMAGE]
    yield from unread_formats([*unused, *{f.sheet for f in found if f.sheet and f.status == Status.UNKNOWN_LABEL}])
    if masks := [listed.file for listed in found if listed.status == Status.LONE_MASK]:
        folders = series(sorted({str(mask.parent) for mask in masks}), most=3)
        yield f"No scan was found for {count(len(masks), 'mask')} in {folders}, such as {masks[0].name}. {MASK_CURE}"
    chains = [
        [name for name in folder.parts if not split_name(name) and not IMAGE_FOLDER.fullmatch(name.lower())]
        for folder in {f.file.parent for f in found if f.status == Status.NO_LABEL and not (f.row or f.dataset)}
    ]
    # The classes are at the depth with the fewest different names: other depths hold patients or visits.
    depths = [sorted(set(names)) for names in zip(*chains, strict=False)]
    classes = sorted({listed.label for listed in found} & set(options.classes))
    names = min(
        (names for names in depths if len(names) > 1), key=len, default=depths[-1] if depths and classes else []
    )
    if 0 < len(names := [name for name in names if not label_meanings([name], options, short=False)]) <= MOST_CLASSES:
        yield f"Folders named {series(names, MOST_CLASSES)} give no label. {label_cure(names, classes, options)}"


def label_cure(unknown: Sequence[str], known: Sequence[str], options: DataOptions) -> str:
    """The options that give labels a meaning. It fills in no class, since a pasted guess could invert the labels."""
    pairs = " ".join(f'--label "{name[:40]}=CLASS"' for name in unknown[:8])
    choices = ", ".join(dict.fromkeys([*options.classes, NORMAL]))
    cure, names = f"Correct each name, or map it: {pairs} (CLASS is one of {choices}).", [*known, *unknown]
    if not 1 < len(names) <= MOST_CLASSES or any(name.lstrip("-").isdecimal() or "," in name for name in unknown):
        return cure
    classes = f'"{",".join(names)}"' if len(names) > 2 else "NEGATIVE,POSITIVE"
    return f"{cure} If your classes are {series(names, MOST_CLASSES)}, pass --classes {classes}."


def unread_formats(files: Iterable[Path]) -> Iterator[str]:
    """A sentence for each format of annotations among these files that is not read. A few files of a kind tell."""
    by_suffix, examples = defaultdict(list), dict[str, Path]()
    for file in files:
        by_suffix[file.suffix.lower()].append(file)
    for file in (file for suffix in (".yaml", ".txt", ".xml", ".json", ".csv") for file in by_suffix[suffix][:20]):
        with suppress(OSError), file.open("rb") as stream:
            head = stream.read(4096)
            examples |= {name: file for name, pattern in UNREAD_FORMATS.items() if re.search(pattern, head)}
    for name, file in examples.items():
        yield (
            f"{name} annotations, such as {file.name}, are not read. Export them as COCO, or write a sheet with the "
            "columns file, label and box."
        )
