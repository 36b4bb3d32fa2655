"""A graph of your own. In this folder, run: bus run --study other-patients.yaml"""

import torch
from torch.nn.functional import normalize

from bus_core.graphs import GraphBuilder, Nodes


class OtherPatients(GraphBuilder):
    """Links a scan to its k most similar scans of other patients, weighted by their similarity."""

    def link(self, scans: Nodes, known: Nodes) -> tuple[torch.Tensor, torch.Tensor]:
        similarity = normalize(scans.x) @ normalize(known.x).T
        similarity[scans.code("patient")[:, None] == known.code("patient")] = 0
        weights, neighbours = similarity.clamp(min=0).topk(min(self.settings.k, len(known)))
        owners = torch.arange(len(scans))[:, None].expand_as(neighbours)
        return torch.stack([neighbours.flatten(), owners.flatten()]), weights.flatten()
