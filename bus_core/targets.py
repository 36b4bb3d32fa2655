"""What a study predicts. Only this object knows the classes and how many there are."""

from dataclasses import dataclass
from typing import Any

from bus_core.errors import BusError

UNLABELLED = -1
"""The label of a scan whose class is unknown, or hidden from training."""
MIN_CLASS_SIZE = 10
"""Where sources are balanced, a class with fewer scans in a source weighs as if it had this many."""

Labels = Any
"""One label, or a NumPy array, pandas column or tensor of labels."""


@dataclass(frozen=True)
class Target:
    """The classes of a task. A label is the position of a class in `classes`, or `UNLABELLED`.

    >>> target = Target(("benign", "malignant"))
    >>> target.label_of("malignant"), target.name_of(0), target.positive
    (1, 'benign', 'malignant')
    """

    classes: tuple[str, ...]
    named_positive: str = ""
    """The class that the user chose with `--positive`."""

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def is_binary(self) -> bool:
        return len(self) == 2

    @property
    def labels(self) -> range:
        return range(len(self))

    @property
    def positive(self) -> str:
        """The class that sensitivity and the other clinical statistics are about, or "" if there is none.

        >>> Target(("malignant", "benign", "normal")).positive, Target(("brain", "femur", "thorax")).positive
        ('malignant', '')
        """
        if self.is_binary:
            return self.classes[1]
        return self.named_positive or next((name for name in self.classes if name.casefold() == "malignant"), "")

    @property
    def positive_label(self) -> int | None:
        return self.classes.index(self.positive) if self.positive else None

    def label_of(self, name: str) -> int:
        """The label of a class. An empty name gives `UNLABELLED`."""
        if name and name not in self.classes:
            raise BusError(f"There is no class {name!r}. Choose from: {', '.join(self.classes)}.")
        return self.classes.index(name) if name else UNLABELLED

    def name_of(self, label: int) -> str:
        """The class of a label. `UNLABELLED` gives an empty name."""
        return "" if label == UNLABELLED else self.classes[label]

    def strata(self, labels: Labels, sources: Labels) -> Labels:
        """One number for each pair of a source and a class. Sources are numbers from 0, and no label may be missing.

        >>> Target(("normal", "benign", "malignant")).strata(labels=2, sources=1)
        5
        """
        return len(self) * sources + labels

    def binary_view(self) -> "BinaryView":
        """The positive class against all others, for statistics that need two classes. There must be a positive class.

        >>> view = Target(("normal", "benign", "malignant")).binary_view()
        >>> view.classes, [view.labels(label) for label in (0, 1, 2)]
        (('not malignant', 'malignant'), [0, 0, 1])
        """
        negative = self.classes[0] if self.is_binary else f"not {self.positive}"
        return BinaryView(negative, self.positive, self.classes.index(self.positive))


@dataclass(frozen=True)
class BinaryView:
    """One class of a target, against the rest."""

    negative: str
    positive: str
    positive_label: int

    @property
    def classes(self) -> tuple[str, str]:
        return self.negative, self.positive

    def labels(self, labels: Labels) -> Labels:
        """1 for the positive class and 0 for every other class. No label may be missing."""
        return 1 * (labels == self.positive_label)
