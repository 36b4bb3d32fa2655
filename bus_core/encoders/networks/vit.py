"""Vision transformers: every block but the last is the trunk."""

import copy
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from timm.layers import Attention
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear

from bus_core.encoders.networks.base import EMBEDDING_WIDTH, Features, FinalBlock, TimmNetwork, as_file, as_grid
from bus_core.encoders.networks.places import places
from bus_core.encoders.weights.models import positions_for


class Vit(TimmNetwork):
    """Its vector joins the last block's output to the mean patch token at a quarter, half and three quarters
    of the depth. Given `layers`, the deepest is the last block, and the others give the mean tokens."""

    is_thread_safe = is_transformer = True
    halved = ("tokens", "patches", "layer")

    def __init__(self, weights: Path, architecture: str, mean: Any, std: Any, *layers: int) -> None:
        super().__init__(weights, architecture, mean, std)
        self.token_width, self.grid_side = self.model.embed_dim, self.model.patch_embed.grid_size[0]
        depth = len(self.model.blocks)
        self.layers = layers or (*sorted({max(depth * quarter // 4, 1) for quarter in (1, 2, 3)}), depth)
        del self.model.blocks[self.layers[-1] :]
        self.width = self.token_width * len(self.layers)
        self._positions: dict[int, Tensor] = {}

    @property
    def blocks(self) -> list[nn.Module]:
        return list(self.model.blocks)[:-1]

    def run(self, features: Features, start: int, stop: int) -> Features:
        """`layer N` has the shape (scans, tokens, width), with the patches last. Only layers that are read are kept."""
        x = features[f"layer {start}"].float() if start else self._embedded(features["pixels"])
        kept = {f"layer {layer}": features[f"layer {layer}"] for layer in self.layers if layer <= start}
        for layer in range(start + 1, stop + 1):
            x = self.model.blocks[layer - 1](x)
            if layer in (*self.layers, stop):
                kept[f"layer {layer}"] = x
        return kept

    def _embedded(self, pictures: Tensor) -> Tensor:
        model, side = self.model, pictures.shape[1] // self.model.patch_embed.patch_size[0]
        if pictures.shape[1:] != model.patch_embed.img_size:
            # The copy shares all weights but the position embeddings.
            model, patch_embed = copy.copy(model), copy.copy(model.patch_embed)
            patch_embed.set_input_size(pictures.shape[1:])
            if side not in self._positions and model.pos_embed is not None:
                self._positions[side] = positions_for(model, model.trained_positions, side)
            model._modules = model._modules | {"patch_embed": patch_embed}
            model._parameters = model._parameters | {"pos_embed": self._positions.get(side)}
        return model.norm_pre(model._pos_embed(model.patch_embed(self.normalise(pictures))))

    def normalised_patches(self, tokens: Tensor) -> Tensor:
        return layer_norm(tokens[:, self.model.num_prefix_tokens :].float(), tokens.shape[-1:])

    def finish(self, features: Features) -> Features:
        *tapped, last = self.layers
        x = features[f"layer {last - 1}"].float()
        taps = [x[:, 0, :0], *(self.normalised_patches(features[f"layer {layer}"]).mean(1) for layer in tapped)]
        # Tokens are kept as the last block's LayerNorm sees them, which also keeps them in half precision's range.
        variance, mean = torch.var_mean(x, dim=-1, correction=0, keepdim=True)
        scale = (variance + self.model.blocks[-1].norm1.eps).sqrt()
        return {"tokens": (x - mean) / scale, "mean": mean, "scale": scale, "taps": torch.cat(taps, 1)}

    def patch_grid(self, features: Features) -> Tensor:
        """The tokens that a lesion finder sees, of shape (scans, rows, columns, width)."""
        return as_grid(features["tokens"][:, self.model.num_prefix_tokens :])

    def pretrained_weights(self) -> bytes:
        """With the position embeddings as trained, from which those of every size are resampled."""
        positions = {} if self.model.pos_embed is None else {"pos_embed": self.model.trained_positions}
        return as_file(self.model.state_dict() | positions)

    def new_final_block(self) -> FinalBlock:
        return (ClassTokenBlock if _has_plain_class_token(self.model) else LastBlock)(self.model)

    def new_projection(self) -> nn.Module:
        return LayerProjection(self.model.embed_dim, EMBEDDING_WIDTH)


class PatchNetwork(Vit):
    """The trunk of `@found`: the patch tokens, averaged over each group of adjacent layers."""

    def __init__(self, weights: Path, architecture: str, mean: Any, std: Any, *groups: tuple[int, ...]) -> None:
        super().__init__(weights, architecture, mean, std, *chain(*groups))
        self.groups = groups

    @property
    def blocks(self) -> list[nn.Module]:
        return list(self.model.blocks)

    def finish(self, features: Features) -> Features:
        """`patches` has the shape (scans, groups, rows, columns, width)."""
        groups = [[self.normalised_patches(features[f"layer {layer}"]) for layer in group] for group in self.groups]
        return {"patches": torch.stack([as_grid(_mean(group)) for group in groups], 1)}

    def patch_grid(self, features: Features) -> Tensor:
        return _mean(features["patches"].unbind(1))

    def new_final_block(self) -> FinalBlock:
        return FinalBlock()  # The readout pools the patches itself.


class LayerProjection(nn.Linear):
    """One projection for all the layers, whose results are averaged."""

    def forward(self, layers: Tensor) -> Tensor:
        return super().forward(layers.unflatten(1, (-1, self.in_features)).mean(1))


class LastBlock(FinalBlock):
    """The last block as timm runs it, on every token."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.block = copy.deepcopy(model.blocks[-1])
        self.norm = copy.deepcopy(nn.Sequential(model.norm, model.fc_norm))
        self.prefix = model.num_prefix_tokens
        self.takes_class_token = model.global_pool == "token"

    def forward(self, features: Features) -> Tensor:
        return torch.cat([features["taps"], self.pooled(features)], 1)

    def pooled(self, features: Features) -> Tensor:
        x = features["tokens"] * features["scale"] + features["mean"]
        if self.takes_class_token:
            return self.norm(self.block(places(x)))[:, 0]
        return places(self.norm(self.block(x)))[:, self.prefix :].mean(1)


class ClassTokenBlock(LastBlock):
    """The last block computed for the class token alone: exact in values and gradients, at a fraction of the cost.

    LayerNorm turns a cached token t into x = g * t + b. With the one query q of a head, token i has the logit

        q . (Wk x_i + bk) = (g * Wk^T q) . t_i + const

    and the softmax drops the constant. The weights a_i sum to one, so the head's output is

        sum a_i (Wv x_i + bv) = Wv (g * sum a_i t_i + b) + bv

    No patch needs its own key, value or MLP.
    """

    def pooled(self, features: Features) -> Tensor:
        block = self.block
        x = features["tokens"][:, 0] * features["scale"][:, 0] + features["mean"][:, 0]
        x = x + block.ls1(block.attn.proj(self._attend(places(features["tokens"]))))
        return self.norm(x + block.ls2(block.mlp(block.norm2(x))))

    def _attend(self, tokens: Tensor) -> Tensor:
        attn, gain, shift = self.block.attn, self.block.norm1.weight, self.block.norm1.bias
        heads = (attn.num_heads, attn.head_dim)
        w_query, w_key, w_value = attn.qkv.weight.chunk(3)
        b_query, _, b_value = attn.qkv.bias.chunk(3)

        query = linear(tokens[:, 0] * gain + shift, w_query, b_query).unflatten(1, heads)
        probe = torch.einsum("bhd,hdc->bhc", query * attn.scale, w_key.unflatten(0, heads)) * gain
        attention = (probe @ tokens.mT).softmax(-1)
        mixed = (attention @ tokens) * gain + shift
        return torch.einsum("bhc,hdc->bhd", mixed, w_value.unflatten(0, heads)).flatten(1) + b_value


def _mean(tensors: Sequence[Tensor]) -> Tensor:
    """Quicker than a mean over a short dimension."""
    return sum(tensors[1:], tensors[0]) / len(tensors)


def _has_plain_class_token(model: Any) -> bool:
    block = model.blocks[-1]
    return (
        model.global_pool == "token"
        and type(block) is Block
        and type(block.attn) is Attention
        and isinstance(block.norm1, nn.LayerNorm)
        and all(bias is not None for bias in (block.norm1.bias, block.attn.qkv.bias))
        and all(isinstance(norm, nn.Identity) for norm in (block.attn.q_norm, block.attn.norm))
        and getattr(block.attn, "gate", None) is None
    )
