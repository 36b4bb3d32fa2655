"""Uses masks in training only: a light head learns to find the lesion in the cached patch tokens, and its guess
decides which tokens are pooled."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import (
    adaptive_avg_pool2d,
    avg_pool2d,
    binary_cross_entropy_with_logits,
    gelu,
    max_pool2d,
    pixel_shuffle,
)

from bus_core.config import FineTuning
from bus_core.encoders.base import Features
from bus_core.encoders.device import device
from bus_core.encoders.prepared import view_keys
from bus_core.encoders.tops import Frozen, TrainValSplit
from bus_core.encoders.trunks import Trunk
from bus_core.encoders.vit import VitEncoder
from bus_core.utils.progress import track
from bus_core.utils.training import Epoch

WIDTH = 64
DETAIL = 4
"""Each patch predicts this many cells of the mask in each direction."""
STEPS = 400
BATCH = 16


class LesionFinder(nn.Module):
    def __init__(self, token_width: int) -> None:
        super().__init__()
        self.input = nn.Linear(token_width, WIDTH)
        self.context = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, padding=reach, dilation=reach) for reach in (1, 2))
        self.output = nn.Conv2d(WIDTH, DETAIL**2, 1)

    def forward(self, patches: Tensor) -> Tensor:
        """From (scans, rows, columns, width) to the logits of a mask."""
        x = gelu(self.input(patches)).movedim(-1, 1)
        for convolution in self.context:
            x = x + gelu(convolution(x))
        return pixel_shuffle(self.output(x), DETAIL)


class LesionPooling(Frozen):
    """The frozen embedding, joined by the mean token inside the lesion and the mean token around it."""

    def __init__(self, encoder: VitEncoder) -> None:
        super().__init__(encoder)
        self.prefix, self.grid = encoder.model.num_prefix_tokens, encoder.model.patch_embed.grid_size
        self.finder = LesionFinder(encoder.model.embed_dim)

    def forward(self, features: Features) -> Tensor:
        inside = avg_pool2d(self.focus(features), DETAIL)
        regions = torch.stack([inside, max_pool2d(inside, 3, stride=1, padding=1) - inside], 1).flatten(2)
        pooled = regions / (regions.sum(2, keepdim=True) + 1e-6) @ self._patches(features).flatten(1, 2)
        return torch.cat([self.body(features), pooled.flatten(1)], 1)

    def focus(self, features: Features) -> Tensor:
        return self.finder(self._patches(features)).sigmoid()[:, 0]

    def fit(self, trunk: Trunk, split: TrainValSplit, recipe: FineTuning) -> list[Epoch]:
        """Learn from the training scans that have a mask. No label is involved."""
        rows = split.train.numpy()
        rows = rows[trunk.scans["mask_content"].to_numpy()[rows] != ""]
        keys = view_keys("outline", trunk.scans.iloc[rows])
        outlines = trunk.views("outline", keys)
        optimiser = torch.optim.AdamW(self.finder.parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=STEPS)
        for _ in track(range(STEPS), "Finding lesions"):
            batch = np.array(torch.randint(len(rows), (BATCH,)).tolist())
            logits = self.finder(self._patches(trunk.features(rows[batch])))[:, 0]
            masks = torch.from_numpy(outlines.stack([keys[row] for row in batch])["view"]).to(device()) / 255
            optimiser.zero_grad()
            _mask_loss(logits, adaptive_avg_pool2d(masks.cpu(), logits.shape[1:]).to(device())).backward()
            optimiser.step()
            schedule.step()
        return []

    def learned(self) -> dict[str, Tensor]:
        return self.finder.state_dict(prefix="finder.")

    def _patches(self, features: Features) -> Tensor:
        return features["tokens"][:, self.prefix :].unflatten(1, self.grid)


def _mask_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Cross-entropy, and Dice so that a small lesion counts as much as a large one."""
    guess = logits.sigmoid()
    dice = (2 * (guess * masks).sum((1, 2)) + 1) / ((guess + masks).sum((1, 2)) + 1)
    return binary_cross_entropy_with_logits(logits, masks) + 1 - dice.mean()
