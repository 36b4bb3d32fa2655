"""The encoder paper's GCN (its equations 2 to 5)."""

import torch
from torch import Tensor
from torch_geometric.utils import add_self_loops, degree, dropout_edge, spmm

from bus_core.graphs.construction import Graph, adjacency
from bus_core.heads.base import GraphBatch
from bus_core.heads.builtin.mlp import Mlp
from bus_core.heads.catalogue import GcnSettings


class Gcn(Mlp):
    """Z = Dropout(ReLU(LayerNorm(Â (X W0 + b0)))) W1 + b1.

    PyG's `GCNConv` would add the bias after aggregating, and its `LayerNorm` would span the whole graph.
    """

    Settings = GcnSettings

    def forward(self, batch: GraphBatch) -> Tensor:
        # Edges are stored once, so dropping one drops both its directions.
        edges, _ = dropout_edge(batch.graph.edges, self.settings.edge_dropout, training=self.training)
        matrix = normalised_adjacency(Graph(batch.graph.size, edges, batch.graph.links))
        return self.output(spmm(matrix, self.input(batch.x))[batch.rows])


def normalised_adjacency(graph: Graph) -> Tensor:
    """Â = D^-1/2 (A + I) D^-1/2. A new scan's row is what it would be had that scan alone joined the graph."""
    within, _ = add_self_loops(Graph(graph.size, graph.edges).messages(), num_nodes=graph.size)
    messages = torch.cat([within, graph.links], 1)
    degrees = degree(messages[1], graph.size)
    senders = torch.cat([degrees[within[0]], degrees[graph.links[0]] + 1])
    return adjacency(messages, (senders * degrees[messages[1]]).rsqrt(), graph.size)
