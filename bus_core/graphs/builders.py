"""What a graph is built from, and the graphs that ship. They have the same interface as a plug-in."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from bus_core.errors import BusError
from bus_core.graphs import construction
from bus_core.graphs.construction import ROUNDING, cosine_points, similarities, spearman_points, top_k

Links = tuple[Tensor, Tensor]
"""Pairs of the shape (2, E), each a row of `known` and then a row of `scans`; and their weights, of the shape (E,)."""


@dataclass(frozen=True, eq=False)
class Nodes:
    """Scans to be linked. No label is here."""

    x: Tensor
    """Shape (scans, width): the embeddings, z-scored unless the head's `scaled` is false."""
    codes: Mapping[str, Tensor]

    def __len__(self) -> int:
        return len(self.x)

    def code(self, name: str) -> Tensor:
        """Shape (scans,): equal numbers for scans with the same value. A scan without a value has a number of its own.

        `name` is `scan`, `lesion`, `patient`, `source`, or one of the head's `columns`.
        """
        if not self.codes:
            raise BusError(
                f"The head's graph needs each scan's `{name}` code, which exists only within a study. So it cannot "
                "score a new scan, and cannot be promoted. Choose another head with --head."
            )
        if name not in self.codes:
            raise BusError(f"The graph reads `{name}`. Add that column to the head's setting `columns`.")
        return self.codes[name]


class GraphBuilder(ABC):
    """The base of built-in graphs and of plug-ins."""

    def __init__(self, settings: Any) -> None:
        """`settings` are those of the head, with `k` and `threshold`."""
        self.settings = settings

    @abstractmethod
    def link(self, scans: Nodes, known: Nodes) -> Links:
        """Choose neighbours among `known` for each of `scans`, without regard to the other `scans`.

        For a graph within one set, both are the same object. Loops are then dropped, and edges become undirected.
        """


class Cosine(GraphBuilder):
    """The `k` most similar scans."""

    def link(self, scans: Nodes, known: Nodes) -> Links:
        among = None if known is scans else self.points(known)
        return _unweighted(self.pairs(self.points(scans), among))

    def points(self, nodes: Nodes) -> Tensor:
        return cosine_points(nodes.x)

    def pairs(self, points: Tensor, among: Tensor | None) -> Tensor:
        return top_k(points, self.settings.k, among)


class Spearman(Cosine):
    """All scans whose rank correlation reaches `threshold`."""

    def points(self, nodes: Nodes) -> Tensor:
        return spearman_points(nodes.x)

    def pairs(self, points: Tensor, among: Tensor | None) -> Tensor:
        return construction.above(points, self.settings.threshold, among)


class Mutual(Cosine):
    """Those of the `k` most similar scans that have, or would have, the scan among their own `k` most similar."""

    def pairs(self, points: Tensor, among: Tensor | None) -> Tensor:
        known, k = points if among is None else among, self.settings.k
        pairs = top_k(points, k, among)
        if len(known) <= k:
            return pairs
        least = similarities(top_k(known, k), known, known).view(-1, k).amin(1)
        return pairs[:, similarities(pairs, known, points) >= least[pairs[0]] - ROUNDING]


class Random(Cosine):
    """The control: the `k` nearest scans by random points, which have nothing to do with the embeddings."""

    def points(self, nodes: Nodes) -> Tensor:
        # A scan gets the same point in any company. The study's seed has shuffled the codes.
        codes = nodes.code("scan")
        points = np.random.default_rng(0).standard_normal((int(codes.max()) + 1, 64), np.float32)
        return cosine_points(torch.from_numpy(points)[codes])


class SameLesion(GraphBuilder):
    """The other views of a lesion."""

    unit: ClassVar[str] = "lesion"

    def link(self, scans: Nodes, known: Nodes) -> Links:
        return _unweighted(construction.equal(scans.code(self.unit), known.code(self.unit)))


class SamePatient(SameLesion):
    """The other scans of a patient."""

    unit = "patient"


GRAPHS: dict[str, type[GraphBuilder]] = {
    "cosine": Cosine,
    "spearman": Spearman,
    "mutual": Mutual,
    "random": Random,
    "lesion": SameLesion,
    "patient": SamePatient,
}


def checked_links(builder: GraphBuilder, scans: Nodes, known: Nodes) -> Links:
    """The builder's links, each once with its largest weight. Within one set, they are undirected edges."""
    links, name = builder.link(scans, known), type(builder).__name__
    if not (isinstance(links, tuple) and len(links) == 2):
        raise BusError(f"{name}.link must return two tensors: the pairs, and their weights.")
    pairs, weights = torch.as_tensor(links[0]), torch.as_tensor(links[1]).detach().float()
    if weights.ndim != 1 or pairs.shape != (2, len(weights)) or pairs.dtype not in (torch.int32, torch.int64):
        raise BusError(
            f"{name}.link gave the shapes {tuple(pairs.shape)} and {tuple(weights.shape)}. Return whole numbers of "
            "the shape (2, E), and weights of the shape (E,)."
        )
    if ((pairs < 0) | (pairs >= torch.tensor([[len(known)], [len(scans)]]))).any():
        raise BusError(f"{name}.link gave a row that does not exist. A pair is a row of `known`, then one of `scans`.")
    if not (weights.isfinite() & (weights >= 0)).all():
        raise BusError(f"{name}.link gave a weight that is negative or not finite. Use 0 to leave an edge out.")
    pairs, kept = pairs.long(), weights > 0
    if known is scans:
        pairs, kept = torch.stack(pairs.aminmax(dim=0)), kept & (pairs[0] != pairs[1])
    return construction.distinct(pairs[:, kept], weights[kept])


def _unweighted(pairs: Tensor) -> Links:
    return pairs, torch.ones(pairs.shape[1])
