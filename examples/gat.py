"""A head of your own. In this folder, run: bus run --encoder clinical --head gat:Gat,linear"""

from typing import ClassVar

from torch import Tensor, nn
from torch_geometric.nn import GATConv

from bus_core.heads import GraphBatch, GraphSettings, Head, TrainingSettings


class Gat(Head):
    """One graph attention layer with a skip connection."""

    class Settings(TrainingSettings, GraphSettings):
        width: int = 16
        attention_heads: int = 4
        dropout: float = 0.3
        learning_rate: float = 0.005

        space: ClassVar = {"k": [3, 7, 15], "width": [8, 16, 32]}  # What `bus tune` searches.

    def __init__(self, settings: Settings, widths: list[int]) -> None:
        super().__init__(settings, widths)
        self.attention = GATConv(sum(widths), settings.width, settings.attention_heads, residual=True)
        hidden = settings.width * settings.attention_heads
        self.output = nn.Sequential(nn.ELU(), nn.Dropout(settings.dropout), nn.Linear(hidden, self.class_count))

    def forward(self, batch: GraphBatch) -> Tensor:
        return self.output(self.attention(batch.x, batch.edge_index)[batch.rows])
