"""Is there a lesion? The finder outlines its best candidate in normal scans too, and this check judges the candidate.

Its evidence is the mean tokens at the candidate, followed by one number: the logit of the peak of the finder's map.
"""

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

from bus_core.targets import MIN_CLASS_SIZE

PEAK_CELLS = 5
INVERSE_PENALTY = 0.003
PEAK_WEIGHT = 0.5
"""It is fixed, because the finder's peak is far higher on the lesions that it learned from than on new ones."""
MIN_GROUPS = 3
"""Of normal scans, and of lesions."""


def peaks(maps: Tensor) -> Tensor:
    """Shape (scans,): the highest mean of 5 x 5 cells in each of the finder's maps."""
    return avg_pool2d(maps, PEAK_CELLS, 1, PEAK_CELLS // 2).amax((1, 2))


def can_learn(scans: pd.DataFrame) -> bool:
    """Whether training scans, with the columns `normal` and `group`, have enough patients of both kinds."""
    return all(scans.loc[scans["normal"] == kind, "group"].nunique() >= MIN_GROUPS for kind in (False, True))


def fit(evidence: Tensor, scans: pd.DataFrame) -> Tensor:
    """A logistic probe's weights, then the peak's weight, then the bias. `scans` has `normal` and `source`."""
    from sklearn.linear_model import LogisticRegression

    tokens = evidence[:, :-1].double().numpy()
    mean, spread = tokens.mean(0), tokens.std(0) + 1e-6
    tokens = (tokens - mean) / spread
    # Normal scans and lesions weigh the same, and so do the sources of each.
    sizes = scans.groupby(["normal", "source"])["source"].transform("size")
    weights = 1 / sizes.clip(lower=MIN_CLASS_SIZE)
    weights *= len(scans) / (2 * weights.groupby(scans["normal"]).transform("sum"))
    # Normal scans often come from one source, and the probe would learn that any other scanner means a lesion.
    # So it is not shown the directions in which the sources' mean lesions differ.
    lesions = pd.DataFrame(tokens, scans.index)[~scans["normal"] & (sizes >= MIN_CLASS_SIZE)]
    shifts = np.diff(lesions.groupby(scans["source"]).mean(), axis=0)
    tokens -= tokens @ np.linalg.pinv(shifts) @ shifts
    probe = LogisticRegression(C=INVERSE_PENALTY, max_iter=1000).fit(tokens, ~scans["normal"], weights)
    slopes = probe.coef_[0] / spread
    return torch.from_numpy(np.r_[slopes, PEAK_WEIGHT, probe.intercept_[0] - slopes @ mean]).float()


def score(weights: Tensor, evidence: Tensor) -> Tensor:
    """Shape (scans,): from 0 for a normal scan to 1 for a lesion."""
    return (evidence @ weights[:-1] + weights[-1]).sigmoid()
