"""The GCN without its graph: what the same layers achieve on a scan's own embedding."""

from torch import Tensor, nn

from bus_core.heads.base import Dropout, GraphBatch, Network
from bus_core.heads.catalogue import Settings


class Mlp(Network):
    def __init__(self, settings: Settings, widths: list[int], train_count: int) -> None:
        super().__init__(settings, widths, train_count)
        self.input = nn.Linear(sum(widths), settings.width)
        self.output = nn.Sequential(
            nn.LayerNorm(settings.width), nn.ReLU(), Dropout(settings.dropout), nn.Linear(settings.width, 2)
        )

    def forward(self, scene: GraphBatch) -> Tensor:
        return self.output(self.input(scene.x[scene.rows]))


NETWORK = Mlp
