"""The usual ways to write headers, labels and BI-RADS categories."""

import re
from collections.abc import Mapping

from bus_core.data.entry import LABELS
from bus_core.data.io.sheets import spelling
from bus_core.errors import BusError

HEADERS = {
    "file": ["file", "file name", "file path", "path", "image", "image name", "image file",
             "image filename", "image path", "img", "scan"],
    "label": ["label", "class", "classification", "diagnosis", "pathology", "target", "ground truth"],
    "patient": ["patient", "patient id", "patient no", "patient nr", "patient number", "patient code",
                "patient key", "patient uid", "patient identifier", "pat id", "pid", "subject", "subject id",
                "subject code", "participant", "participant id", "case", "case id", "mrn"],
    "mask": ["mask", "masks", "mask file", "mask filename", "mask path", "segmentation"],
    "source": ["source", "site", "hospital", "centre", "center", "institution", "dataset"],
    "birads": ["birads", "birads category", "birads score"],
    "device": ["device", "scanner", "machine"],
}  # fmt: skip

WORDS = {
    "benign": ["benign", "benigne", "benigno", "benigna", "b"],
    "malignant": ["malignant", "malign", "maligne", "maligno", "maligna", "cancer", "m"],
    "normal": ["normal"],
}
NUMBERS = {"0": "benign", "1": "malignant"}


def label_spellings(labels: Mapping[str, str]) -> dict[str, str]:
    """The usual spellings and the user's own, each with its label."""
    own = {spelling(theirs): spelling(ours) for theirs, ours in labels.items()}
    for label in set(own.values()) - set(LABELS):
        raise BusError(f"A label cannot be mapped to '{label}'. Choose from: {', '.join(LABELS)}.")
    # Whoever maps 2 counts in another way: 1 may then be benign, so no number is assumed.
    numbers = NUMBERS if all(own[key] == NUMBERS.get(key) for key in own if key.isdecimal()) else {}
    return {word: label for label, words in WORDS.items() for word in words} | numbers | own


def birads_category(cell: str) -> str:
    """`BI-RADS 4A` is `4a`. Anything else is unknown: categories are published, and free text must not be."""
    match = re.fullmatch(r"(?:bi-? ?rads)?\W*([0-6]) ?([abc]?)", spelling(cell))
    return match[1] + match[2] if match else ""
