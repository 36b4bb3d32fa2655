"""The encoder paper's GCN (its equations 2 to 5)."""

from dataclasses import replace

from torch import Tensor
from torch_geometric.utils import dropout_edge, spmm

from bus_core.graphs.construction import adjacency
from bus_core.heads.base import GraphBatch
from bus_core.heads.builtin.mlp import Mlp
from bus_core.heads.catalogue import GcnSettings


class Gcn(Mlp):
    """Z = Dropout(ReLU(LayerNorm(Â (X W0 + b0)))) W1 + b1, where Â = D^-1/2 (A + I) D^-1/2.

    PyG's `GCNConv` would add the bias after aggregating, and its `LayerNorm` would span the whole graph.
    """

    Settings = GcnSettings

    def forward(self, batch: GraphBatch) -> Tensor:
        # Edges are stored once, so dropping one drops both its directions.
        graph = batch.graph
        edges, kept = dropout_edge(graph.edges, self.settings.edge_dropout, training=self.training)
        matrix = adjacency(*replace(graph, edges=edges, weights=graph.weights[kept]).normalised(loops=True), graph.size)
        return self.output(spmm(matrix, self.input(batch.x))[batch.rows])
