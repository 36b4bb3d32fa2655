"""How unlike the training scans a picture is: the Mahalanobis distance of its mean token.

It tells ultrasound from photographs, CT and MR, but not one organ from another. It stores no training embedding.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

MIN_VARIANCE = 1e-8
"""Keeps the stored matrix within the range of half precision."""


def fit(tokens: Tensor) -> dict[str, Tensor]:
    """The mean and the whitening matrix of `scan_tokens` of shape (scans, width), with Ledoit and Wolf's shrinkage.

    The fitted scans lie closer than new scans of the same kind, so set a limit on scans that were left out.

    >>> tokens = torch.randn(200, 8, generator=torch.Generator().manual_seed(0)) + 5
    >>> (distance(fit(tokens), torch.stack([3 * tokens[0], tokens[0] - 5])) > 3).tolist()
    [False, True]
    """
    from sklearn.covariance import ledoit_wolf

    centre = tokens.float().mean(0)
    covariance, _ = ledoit_wolf(_offsets(tokens, centre).double().numpy(), assume_centered=True)
    variances, axes = torch.linalg.eigh(torch.from_numpy(covariance))
    whitening = axes / variances.clamp(min=MIN_VARIANCE).sqrt()
    return {"centre": centre, "whitening": whitening.half().contiguous()}


def distance(state: dict[str, Tensor], tokens: Tensor) -> Tensor:
    """Shape (scans,): the root mean square of the whitened tokens, which is about 1 for a familiar scan."""
    return (_offsets(tokens, state["centre"]) @ state["whitening"].float()).square().mean(1).sqrt()


def _offsets(tokens: Tensor, centre: Tensor) -> Tensor:
    """Only a token's direction counts. That tells other scanners from CT and MR better than the token itself does."""
    return normalize(tokens) * centre.norm() - centre
