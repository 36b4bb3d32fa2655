"""How much each place of a scan speaks for a class.

A head moves its logit away from that of the mean training scan by `gradient . (embedding - mean)`. That is exact for
a linear head, and a first-order estimate for others. A class map shares this sum out among the places:

- a token that is pooled with the found lesion gets its own term of the sum;
- an activation of the final block gets its gradient times its difference from the scan's mean activation. This is
  Grad-CAM without the averaging of the gradient, and exact where the block ends in a mean;
- the rest belongs to no one place, and is spread evenly.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from bus_core.encoders.networks.base import Features
from bus_core.encoders.networks.places import watching_places
from bus_core.encoders.pipeline import Pipeline
from bus_core.encoders.readouts.pooling import Pooling

SIDE = 32


class Slopes(NamedTuple):
    """What several heads, such as those of a model's folds, make of the embeddings of a batch."""

    gradients: Tensor
    """Shape (heads, scans, width): from `Classifier.gradient`."""
    means: Tensor
    """Shape (heads, 1, width): the mean embedding of each head's training scans."""

    def split(self, widths: list[int]) -> list["Slopes"]:
        """For each part of the encoder."""
        return list(map(Slopes, self.gradients.split(widths, 2), self.means.split(widths, 2)))

    def of_head(self, number: int) -> "Slopes":
        return Slopes(self.gradients[number, None], self.means[number, None])


@torch.no_grad()
def class_maps(pipeline: Pipeline, variants: list[Features], slopes: Slopes, lesion: Tensor | None = None) -> Tensor:
    """One part's maps over the whole scans, of shape (heads, scans, SIDE, SIDE). The part must have places.

    `variants` come from `Pipeline.advance`. A given `lesion` replaces the finder's masks.
    """
    device = pipeline.device.name
    slopes = Slopes(slopes.gradients.to(device), slopes.means.to(device))
    if pipeline.finder:
        patches = list(map(pipeline.patches, variants))
        lesion = pipeline.finder.find(patches) if lesion is None else lesion.to(device)
        pairs = zip(variants, patches, strict=True)
        variants = [features | {"grid": own.grid, "lesion": own.covered_by(lesion)} for features, own in pairs]
    return torch.stack([_on_scan(_shares(pipeline, own, slopes).cpu(), own["frame"].cpu()) for own in variants]).mean(0)


def _shares(pipeline: Pipeline, features: Features, slopes: Slopes) -> Tensor:
    """Shape (heads, scans, patches)."""
    with watching_places() as watched:
        embeddings = pipeline.readout(features)
    parts = [_gradient_times_activation(embeddings, own, slopes.gradients) for own in watched]
    if isinstance(pipeline.readout, Pooling):
        parts += _pooled_terms(pipeline.readout.pools(features), slopes)
    shares, whole = torch.stack(parts).sum(0), (slopes.gradients * (embeddings - slopes.means)).sum(2, keepdim=True)
    return shares + (whole - shares.sum(2, keepdim=True)) / shares.shape[2]


def _gradient_times_activation(embeddings: Tensor, activations: Tensor, gradients: Tensor) -> Tensor:
    def of_patches(values: Tensor) -> Tensor:
        tokens = values.flatten(1, -2)
        return tokens[:, -(math.isqrt(tokens.shape[1]) ** 2) :]

    centred = of_patches(activations) - of_patches(activations).mean(1, keepdim=True)
    each = (torch.autograd.grad(embeddings, activations, own, retain_graph=True)[0] for own in gradients)
    return torch.stack([torch.linalg.vecdot(of_patches(own), centred) for own in each])


def _pooled_terms(pools: list[tuple[Tensor, Tensor]], slopes: Slopes) -> list[Tensor]:
    """The pools are the end of the embedding."""
    terms, widths = [], [weights.shape[1] * tokens.shape[2] for weights, tokens in pools]
    _, *sections = slopes.split([slopes.means.shape[2] - sum(widths), *widths])
    for (weights, tokens), section in zip(pools, sections, strict=True):
        gradients, means = (values.unflatten(2, (-1, tokens.shape[2])) for values in section)
        votes = torch.einsum("hsrc,spc->hsrp", gradients, tokens) - (gradients * means).sum(3, keepdim=True)
        terms.append((weights * votes).sum(2))
    return terms


def _on_scan(shares: Tensor, frames: Tensor) -> Tensor:
    """Each patch's share is spread over the cells of the scan that lie under the patch. None of it is lost."""
    count, (start, end) = math.isqrt(shares.shape[2]), frames[..., None].chunk(2, dim=1)
    step, cells = (end - start) / count, (torch.arange(SIDE)[:, None] + 0.5) * 2 / SIDE - 1
    centres, reach = start + (torch.arange(count) + 0.5) * step, step.abs().clamp(min=2 / SIDE)
    across, down = (-2 * ((cells - centres[:, :, None]) / reach[..., None]) ** 2).softmax(2).unbind(1)
    return down @ shares.unflatten(2, (count, count)) @ across.mT
