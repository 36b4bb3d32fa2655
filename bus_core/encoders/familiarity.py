"""How unlike the training scans a picture is: the Mahalanobis distance of its mean token.

It tells ultrasound from photographs, CT and MR, but not one organ from another. It stores no training embedding.
"""

import torch
from torch import Tensor

MIN_VARIANCE = 1e-8
"""Keeps the stored matrix within the range of half precision."""


def fit(tokens: Tensor) -> dict[str, Tensor]:
    """The mean and the whitening matrix of `scan_tokens` of shape (scans, width), with Ledoit and Wolf's shrinkage.

    The fitted scans lie closer than new scans of the same kind, so set a limit on scans that were left out.

    >>> tokens = torch.randn(200, 8, generator=torch.Generator().manual_seed(0))
    >>> (distance(fit(tokens), torch.stack([tokens[0], tokens[0] + 9])) > 3).tolist()
    [False, True]
    """
    from sklearn.covariance import ledoit_wolf

    variances, axes = torch.linalg.eigh(torch.from_numpy(ledoit_wolf(tokens.double().numpy())[0]))
    whitening = axes / variances.clamp(min=MIN_VARIANCE).sqrt()
    return {"centre": tokens.float().mean(0), "whitening": whitening.half().contiguous()}


def distance(state: dict[str, Tensor], tokens: Tensor) -> Tensor:
    """Shape (scans,): the root mean square of the whitened tokens, which is about 1 for a familiar scan."""
    return ((tokens - state["centre"]) @ state["whitening"].float()).square().mean(1).sqrt()
