"""A column of the sheet as an embedding. All that it needs is learned from the training scans."""

import torch
from torch import Tensor

from bus_core.config import FineTuning
from bus_core.encoders.base import Encoder, Features
from bus_core.encoders.tops import Frozen, TrainValSplit
from bus_core.encoders.trunks import Trunk
from bus_core.utils.training import Epoch


class Column(Frozen):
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

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        for name in ("categories", "usual", "spread"):
            self.register_buffer(name, torch.zeros(0))
        self.register_buffer("limits", torch.tensor([-2.0, 2.0]))

    @property
    def is_numeric(self) -> bool:
        return not len(self.categories)

    def forward(self, features: Features) -> Tensor:
        numbers, codes = self.body(features).split(1, dim=1)
        if self.is_numeric:
            return ((numbers - self.usual) / self.spread).nan_to_num(0)
        matches = codes == self.categories
        return torch.where(matches.any(1, keepdim=True), matches.float(), self.usual)

    def is_unfamiliar(self, features: Features) -> bool:
        """Whether one scan has a new category, or a number over one standard deviation outside the training range."""
        if self.is_numeric:
            number = self(features)
            return bool(number < self.limits[0] - 1 or number > self.limits[1] + 1)
        code = self.body(features)[0, 1]
        return not code.isnan() and code not in self.categories

    def fit(self, trunk: Trunk, split: TrainValSplit, recipe: FineTuning) -> list[Epoch]:
        rows = self.body(trunk.features(range(len(trunk.scans))))
        width = len(_present(rows[:, 1]).unique())
        numbers, codes = map(_present, rows[split.train].T)
        known, counts = codes.unique(return_counts=True)
        self.categories = torch.cat([known, known.new_full((width - len(known),), -1)])
        if width:
            self.usual = torch.cat([counts / counts.sum(), known.new_zeros(width - len(known))])
        else:
            self.usual, spread = numbers.nanmedian()[None], numbers.std(correction=0)[None]
            self.spread = spread.where(spread > 0, 1)
            self.limits = torch.stack(self({"values": rows[split.train]}).aminmax())
        return []

    def learned(self) -> dict[str, Tensor]:
        return self.state_dict()

    def restore(self, learned: dict[str, Tensor]) -> None:
        for name, value in learned.items():
            setattr(self, name, value.to(self.usual.device))


def _present(values: Tensor) -> Tensor:
    return values[~values.isnan()]
