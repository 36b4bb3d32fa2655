"""Tells whether a picture is like the scans that a model was trained on."""

import numpy as np
import torch
from torch import Tensor

from bus_core.heads.classifier import Classifier

FAMILIAR_SHARE = 0.99
TIMES_MEDIAN = 1.6
BLANK_SHARE = 0.98


def distances(classifier: Classifier, embeddings: Tensor, others: Tensor | None = None) -> Tensor:
    """The root mean square difference from each training scan, or each of `others`, in z-scores."""
    own, known = (
        classifier.standardise(embeddings),
        classifier.standardise(classifier.reference if others is None else others),
    )
    return torch.cdist(own, known) / own.shape[1] ** 0.5


def familiar_distance(nearest: np.ndarray) -> float:
    """The limit, from the validation scans' distances to their nearest training scans."""
    # In a wide embedding these hardly vary, and the quantile alone would flag ordinary scans of another scanner.
    return float(max(np.quantile(nearest, FAMILIAR_SHARE), TIMES_MEDIAN * np.median(nearest)))


def is_blank(pixels: np.ndarray) -> bool:
    """Nearly all of the frame is one grey. Scans have black margins, so no distance can be trusted to see this."""
    return bool(np.bincount(pixels.ravel()).max() > BLANK_SHARE * pixels.size or pixels.std() < 2)
