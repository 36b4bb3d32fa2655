"""A readout turns a network's features into an embedding. Importing this table loads no deep-learning library.

A new pooling is a class in `pooling.py` and a row here. The row's key is then a setting, as in `dinov2@found`.
"""

from typing import NamedTuple


class ReadoutKind(NamedTuple):
    readout: str
    """`module:Class`, within this package."""
    description: str = ""
    learns: bool = False
    """Whether each fold fits weights of its own."""
    uses_labels: bool = False
    finder: str = ""
    """The class of `segmentation/finder.py` whose mask the readout pools with."""
    reads_patches: bool = False
    """Whether it pools the patch tokens of a transformer's middle layers, in place of running the final block."""


_FOUND = "the lesion that a small network finds, which is trained on the training scans' masks"

READOUTS = {
    "tuned": ReadoutKind(
        "base:FineTuned", "with its last block and a 512-wide projection fine-tuned", learns=True, uses_labels=True
    ),
    "frozen": ReadoutKind("base:Frozen", "frozen"),
    "lesion": ReadoutKind(
        "pooling:LesionPooling",
        f"frozen, joined with the mean token inside and around {_FOUND}",
        learns=True,
        finder="LocalFinder",
    ),
    "found": ReadoutKind(
        "pooling:FoundPooling",
        f"frozen, with its tokens averaged inside, around and on the rim of {_FOUND}",
        learns=True,
        finder="GlobalFinder",
        reads_patches=True,
    ),
}
COLUMN = ReadoutKind("column:Column", learns=True)
