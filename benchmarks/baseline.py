"""The encoder paper's recipe as a plain PyTorch script: timm, a frozen trunk, DataLoader and PyG.

    python -m benchmarks.baseline ENCODER DATA...

It shares only scans, folds and weights with bus-graph. It draws its random numbers in the same order, so the two
learning curves can be laid side by side.
"""

import copy
import sys
from collections.abc import Iterator

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import kneighbors_graph
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm
from torch.utils.data import DataLoader, Dataset
from torch_geometric.nn import GCNConv
from torch_geometric.utils import dropout_edge, from_scipy_sparse_matrix, to_undirected

from bus_core.data.cohort import Scan, load_cohort
from bus_core.data.splits.folds import Fold, split_cohort
from bus_core.encoders.catalogue import BACKBONES
from bus_core.encoders.inputs.pictures import whole
from bus_core.encoders.weights.files import locate
from bus_core.encoders.weights.models import pretrained_model

MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


class Scans(Dataset):
    def __init__(self, scans: list[Scan]) -> None:
        self.scans = scans

    def __getitem__(self, row: int) -> tuple[Tensor, int]:
        return (torch.from_numpy(whole(self.scans[row].pixels())) / 255 - MEAN) / STD, self.scans[row].label

    def loader(self, rows: np.ndarray) -> DataLoader:
        return DataLoader(self, batch_size=32, sampler=rows.tolist(), num_workers=1, generator=torch.Generator())


def pretrained(name: str) -> nn.Module:
    return pretrained_model(BACKBONES[name].architecture, locate(BACKBONES[name], name))


class Encoder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.is_vit = model, hasattr(model, "blocks")
        self.last = nn.ModuleList([model.blocks[-1], model.norm] if self.is_vit else [model.layer4]).requires_grad_()
        self.projection = nn.Linear(model.num_features, 512)
        self.classifier = nn.Linear(512, 2)

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_vit:
            return self.projection(self.model(x))
        tokens, taps = self.model.forward_intermediates(x, indices=[2, 5, 8], output_fmt="NLC")
        return self.projection((sum(layer_norm(t, t.shape[-1:]).mean(1) for t in taps) + tokens[:, 0]) / 4)


def fine_tune(encoder: Encoder, scans: Scans, fold: Fold) -> Iterator[tuple[float, float, float]]:
    """Yield training loss, validation loss and validation accuracy after each epoch."""
    optimiser = torch.optim.Adam([p for p in encoder.parameters() if p.requires_grad], lr=1e-4, weight_decay=1e-4)
    while True:
        encoder.last.train()
        total = 0.0
        for x, y in scans.loader(fold.train[torch.randperm(len(fold.train))]):
            optimiser.zero_grad()
            loss = cross_entropy(encoder.classifier(encoder(x)), y)
            loss.backward()
            optimiser.step()
            total += loss.item() * len(y)
        encoder.eval()
        embeddings, labels = embed(encoder, scans, fold.validation)
        yield total / len(fold.train), *judge(encoder.classifier(embeddings), labels)


@torch.no_grad()
def embed(encoder: Encoder, scans: Scans, rows: np.ndarray) -> tuple[Tensor, Tensor]:
    embeddings, labels = zip(*[(encoder(x), y) for x, y in scans.loader(rows)], strict=True)
    return torch.cat(embeddings), torch.cat(labels)


def judge(logits: Tensor, labels: Tensor) -> tuple[float, float]:
    return cross_entropy(logits, labels).item(), (logits.argmax(1) == labels).float().mean().item()


def stop_early(model: nn.Module, epochs: Iterator[tuple[float, ...]], most: int, patience: int) -> None:
    best, best_epoch = (-1.0, 0.0), 0
    for epoch, (*_, loss, accuracy) in zip(range(most), epochs, strict=False):
        if (accuracy, -loss) > best:
            best, best_epoch, state = (accuracy, -loss), epoch, copy.deepcopy(model.state_dict())
        elif epoch - best_epoch >= patience:
            break
    model.load_state_dict(state)


def gcn_test_auc(splits: list[tuple[Tensor, Tensor]]) -> float:
    def with_graph(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        z = (x - splits[0][0].mean(0)) / splits[0][0].std(0)
        return z, to_undirected(from_scipy_sparse_matrix(kneighbors_graph(z, 7, metric="cosine"))[0]), y

    train, validation, test = (with_graph(*split) for split in splits)
    gcn = nn.ModuleList(
        [GCNConv(512, 256), nn.Sequential(nn.LayerNorm(256), nn.ReLU(), nn.Dropout(), nn.Linear(256, 2))]
    )
    optimiser = torch.optim.Adam(gcn.parameters(), lr=1e-3, weight_decay=1e-4)

    def logits(x: Tensor, edges: Tensor, _: Tensor) -> Tensor:
        return gcn[1](gcn[0](x, dropout_edge(edges, 0.2, force_undirected=True, training=gcn.training)[0]))

    def epochs() -> Iterator[tuple[float, float]]:
        while True:
            gcn.train().zero_grad()
            cross_entropy(logits(*train), train[2]).backward()
            optimiser.step()
            gcn.eval()
            yield judge(logits(*validation), validation[2])

    stop_early(gcn, epochs(), 125, 50)
    return roc_auc_score(test[2], logits(*test).diff()[:, 0].detach())


def new_encoder(name: str) -> Encoder:
    model = pretrained(name)
    torch.manual_seed(0)
    return Encoder(model)


def main(name: str, data: list[str]) -> None:
    cohort = load_cohort(data)
    scans = Scans(cohort.scans)
    for fold in split_cohort(cohort, "cv", 3, 0).folds:
        encoder = new_encoder(name)
        stop_early(encoder, fine_tune(encoder, scans, fold), 50, 10)
        splits = [embed(encoder, scans, rows) for rows in (fold.train, fold.validation, fold.test)]
        print(f"{fold.name}: test AUC {gcn_test_auc(splits):.3f}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
