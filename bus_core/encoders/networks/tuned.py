"""The blocks of a trunk that one fold trains: whole, or through low-rank adapters."""

import copy

import torch
from torch import Tensor, nn

from bus_core.encoders.networks.base import Features, TimmNetwork


class TunedBlocks(nn.Module):
    """A copy of a network that runs from the end of its frozen blocks. All folds share the weights that none trains."""

    def __init__(self, network: TimmNetwork, rank: int) -> None:
        """With a `rank`, the linear layers of the blocks get adapters, and no pretrained weight changes."""
        super().__init__()
        trained = set() if rank else _weights_to_train(network)
        shared = {id(weight): weight for weight in network.parameters() if weight not in trained}
        self.network = copy.deepcopy(network, dict(shared))
        for weight in self.parameters():
            weight.requires_grad_(id(weight) not in shared)
        if rank:
            for module in [module for block in self.network.blocks[network.frozen :] for module in block.modules()]:
                for name, layer in list(module.named_children()):
                    if isinstance(layer, nn.Linear):
                        setattr(module, name, LowRank(layer, rank))

    def forward(self, features: Features) -> Features:
        """From what the cache holds to what the whole trunk gives."""
        network = self.network
        return network.finish(network.run(features, network.frozen, len(network.blocks)))


class LowRank(nn.Module):
    """A frozen linear layer plus a trained one of low rank, which starts at zero (LoRA; Hu et al., 2022)."""

    def __init__(self, layer: nn.Linear, rank: int) -> None:
        super().__init__()
        self.layer, (outputs, inputs), device = layer, layer.weight.shape, layer.weight.device
        self.down = nn.Parameter((torch.randn(inputs, rank) / inputs**0.5).to(device))
        self.up = nn.Parameter(torch.zeros(rank, outputs, device=device))

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(torch.get_autocast_dtype(x.device.type)) if torch.is_autocast_enabled(x.device.type) else x
        return torch.addmm(self.layer(x).flatten(0, -2), x.flatten(0, -2) @ self.down, self.up).view(*x.shape[:-1], -1)


def _weights_to_train(network: TimmNetwork) -> set[nn.Parameter]:
    weights = {weight for block in network.blocks[network.frozen :] for weight in block.parameters()}
    if not network.frozen:
        # timm lists a model's weights in the order of use. Position embeddings are resampled for each size, and stay.
        for name, weight in network.model.named_parameters():
            if weight in weights:
                break
            if name != "pos_embed":
                weights.add(weight)
    return weights
