"""What an adapted model keeps of its local scans."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from bus_core.heads.classifier import Classifier

LOCAL = "local.safetensors"


@dataclass(frozen=True, eq=False)
class LocalScans:
    embeddings: Tensor
    """Shape (folds, scans, width). A picture that is near one of them is not flagged as unfamiliar."""
    centre: Tensor
    """Shape (folds, 1, width): their mean."""
    weight: Tensor
    """Shape (folds * width,): the local probe on `directions`. All zero if it did not help."""

    def correction(self, classifiers: Sequence[Classifier], embeddings: Sequence[Tensor]) -> float:
        """What the probe adds to the logit of one scan."""
        return float(directions(classifiers, embeddings, self.centre)[0] @ self.weight)


def directions(classifiers: Sequence[Classifier], embeddings: Sequence[Tensor] | Tensor, centre: Tensor) -> Tensor:
    """Unit vectors of shape (scans, folds * width): where each scan lies from the centre, in each fold's z-scores."""
    parts = [
        normalize((classifier.standardise(rows) - classifier.standardise(mean)).double())
        for classifier, rows, mean in zip(classifiers, embeddings, centre, strict=True)
    ]
    return torch.cat(parts, 1) / len(parts) ** 0.5
