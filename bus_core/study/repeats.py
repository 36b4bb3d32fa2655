"""Further seeds and the points of a sweep. Each is a copy of a head, trained and cached like any other head."""

import numpy as np

from bus_core.config import SWEEPS, Repeat, StudyConfig
from bus_core.errors import BusError
from bus_core.heads.spec import HeadSpec
from bus_core.targets import UNLABELLED

MAX_HEADS = 200
"""Of one job. Their keys must fit into one of MLflow's tags."""


def with_repeats(heads: list[HeadSpec], config: StudyConfig, seed: int) -> list[HeadSpec]:
    """All that is trained on the folds of one seed. A head that reads test labels is not repeated."""
    is_first = seed == config.seeds[0]
    points = [(sweep, value) for sweep, values in config.sweep.items() for value in values if value != SWEEPS[sweep]]
    trained = list(heads) if is_first else []
    for head in (head for head in heads if not head.leaks):
        for sweep, value in points if is_first else [("", 0.0), *points]:
            name = head.name + ("" if is_first else f".seed-{seed}") + (f".{sweep}-{value}" if sweep else "")
            if any(name == other.name for other in heads):
                raise BusError(f"The name {name!r} is needed for a seed or a sweep. Give that head another `name`.")
            repeat = Repeat(head=head.name, seed=seed, sweep=sweep, value=value)
            trained.append(head.model_copy(update={"name": name, "repeat": repeat}))
    if len(trained) > MAX_HEADS:
        raise BusError(
            f"Each fold would train {len(trained)} heads, and the limit is {MAX_HEADS}. Use fewer points or heads."
        )
    return trained


def swept_labels(labels: np.ndarray, groups: np.ndarray, point: Repeat, class_count: int, fold: int) -> np.ndarray:
    """The training scans' labels at a point of a sweep. `labels` and `groups` have a value for each training scan.

    The groups are put in one random order, so a larger share contains each smaller one. The first group of each class
    always keeps its labels, because no head can learn a class without them.
    """
    random = np.random.default_rng([point.seed, fold])
    names, group = np.unique(groups, return_inverse=True)
    place, shift = random.permutation(len(names))[group], random.integers(1, class_count, len(names))[group]
    is_kept = np.isin(place, [place[labels == label].min() for label in np.unique(labels)])
    # The groups that are kept in any case go to the front, so that the share is exact.
    place = np.unique(np.where(is_kept, place - len(names), place), return_inverse=True)[1]
    count = round(point.value * len(names))
    if point.sweep == "labels":
        return np.where(is_kept | (place < count), labels, UNLABELLED)
    return np.where(is_kept | (place < len(names) - count), labels, (labels + shift) % class_count)
