"""A column of the sheet as an embedding. All that it needs is learned from the training scans."""

import numpy as np
import torch
from torch import Tensor

from bus_core.encoders.feature_cache import FeatureCache
from bus_core.encoders.job import EncoderJob
from bus_core.encoders.networks.base import Features, Network
from bus_core.encoders.readouts.base import Readout


class Column(Readout):
    """A number is standardised, and a category is one-hot encoded.

    A gap, or a category that no training scan has, gets the median or the categories' frequencies. There is no flag
    for a gap, because a value is often recorded only for one class.
    """

    categories: Tensor
    """The training scans' codes, then -1 up to the column's number of categories, so all folds have one width."""
    usual: Tensor
    spread: Tensor
    limits: Tensor
    """The lowest and the highest training number, once standardised. Models of formats 1 and 2 keep the default."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        for name in ("categories", "usual", "spread"):
            self.register_buffer(name, torch.zeros(0))
        self.register_buffer("limits", torch.tensor([-2.0, 2.0]))

    @property
    def is_numeric(self) -> bool:
        return not len(self.categories)

    def forward(self, features: Features) -> Tensor:
        numbers, codes = features["values"].split(1, dim=1)
        if self.is_numeric:
            return ((numbers - self.usual) / self.spread).nan_to_num(0)
        matches = codes == self.categories
        return torch.where(matches.any(1, keepdim=True), matches.float(), self.usual)

    def fit(self, cache: FeatureCache, job: EncoderJob) -> None:
        rows = cache.read(range(len(job.scans)))["values"]
        width = len(rows[rows[:, 1].isfinite(), 1].unique())
        numbers, codes = (values[values.isfinite()] for values in rows[job.fold.train].T)
        known, counts = codes.unique(return_counts=True)
        self.categories = torch.cat([known, known.new_full((width - len(known),), -1)])
        if width:
            self.usual = torch.cat([counts / counts.sum(), known.new_zeros(width - len(known))])
        else:
            self.usual, spread = numbers.nanmedian()[None], numbers.std(correction=0)[None]
            self.spread = spread.where(spread > 0, 1)
            self.limits = torch.stack(self({"values": rows[job.fold.train]}).aminmax())

    def remark(self, header: str, cell: str, row: np.ndarray) -> str:
        """A sentence on a new category, or on a number over one standard deviation outside the training range."""
        number, code = row.tolist()
        low, high = self.limits
        if self.is_numeric and not np.isnan(number) and not low - 1 <= (number - self.usual) / self.spread <= high + 1:
            return (
                f"The value {cell} of `{header}` is far outside the range of the training scans, so the score may be "
                "wrong. Check the value and its unit."
            )
        if np.isnan(code) or code in self.categories:
            return ""
        return f"No training scan had the value {cell!r} of `{header}`, so it counts as unknown. Check its spelling."

    def learned(self) -> dict[str, Tensor]:
        return self.state_dict()

    def restore(self, learned: dict[str, Tensor]) -> None:
        for name, value in learned.items():
            setattr(self, name, value.to(self.usual.device))
