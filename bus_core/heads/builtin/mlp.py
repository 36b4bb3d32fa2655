"""The GCN without its graph: what the same layers achieve on a scan's own embedding."""

from typing import ClassVar

from torch import Tensor, nn

from bus_core.heads.base import Dropout, GraphBatch, Head
from bus_core.heads.catalogue import MlpSettings


class Mlp(Head):
    Settings: ClassVar[type] = MlpSettings

    def __init__(self, settings: MlpSettings, widths: list[int]) -> None:
        super().__init__(settings, widths)
        self.input = nn.Linear(sum(widths), settings.width)
        self.output = nn.Sequential(
            nn.LayerNorm(settings.width),
            nn.ReLU(),
            Dropout(settings.dropout),
            nn.Linear(settings.width, self.class_count),
        )

    def forward(self, batch: GraphBatch) -> Tensor:
        return self.output(self.input(batch.x[batch.rows]))
