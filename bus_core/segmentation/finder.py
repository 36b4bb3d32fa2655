"""The lesion finder: a small network from a transformer's patch tokens to a mask. Only its training needs masks."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, gelu, max_pool2d, pixel_shuffle

from bus_core.segmentation.maps import dice, to_scan, to_variant
from bus_core.utils.progress import track

DETAIL = 4
"""Each patch predicts this many cells of the mask in each direction."""
STEPS = 400
BATCH = 16


class Patches(NamedTuple):
    """One variant of a batch of scans."""

    grid: Tensor
    """Tokens of shape (scans, rows, columns, width)."""
    frames: Tensor
    """Shape (scans, 4): where each variant lies on its scan."""

    def covered_by(self, masks: Tensor) -> Tensor:
        """The share of each patch that lies inside these masks of whole scans, in shape (scans, rows, columns)."""
        return avg_pool2d(to_variant(masks, self.frames, DETAIL * self.grid.shape[1]), DETAIL)


class Finder(nn.Module):
    side: int
    """The side of its masks, which cover the whole scan."""
    learning_rate: float

    def __init__(self, token_width: int, width: int, context: Iterable[nn.Module]) -> None:
        super().__init__()
        self.input = nn.Linear(token_width, width)
        self.context = nn.ModuleList(context)
        self.output = nn.Conv2d(width, DETAIL**2, 1)

    def forward(self, grid: Tensor) -> Tensor:
        """The logits of a mask of one variant."""
        x = gelu(self.input(grid)).movedim(-1, 1)
        for convolution in self.context:
            x = x + gelu(convolution(x))
        return pixel_shuffle(self.output(x), DETAIL)[:, 0]

    def find(self, variants: list[Patches]) -> Tensor:
        """The lesion's probability, of shape (scans, side, side): the mean of the variants that show each place."""
        total = weight = variants[0].grid.new_zeros(())
        for grid, frames in variants:
            guess = self(grid).sigmoid()
            total = total + to_scan(guess, frames, self.side)
            weight = weight + to_scan(torch.ones_like(guess), frames, self.side)
        return total / weight.clamp(min=1)

    def fit(self, read: Callable[[np.ndarray, int], Patches], masks: Tensor, sources: np.ndarray) -> None:
        """Learn from masks of shape (scans, side, side). No label is involved.

        `read` takes positions in `masks` and the number of the step, and gives one variant of those scans.
        """
        optimiser = torch.optim.AdamW(self.parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, self.learning_rate, total_steps=STEPS)
        for step in track(range(STEPS), "Finding lesions"):
            batch = self.sample(sources).numpy()
            grid, frames = read(batch, step)
            logits = self(grid)
            loss = mask_loss(logits, to_variant(masks[batch].to(grid.device), frames, logits.shape[1]))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()

    def sample(self, sources: np.ndarray) -> Tensor:
        """The scans of one training step."""
        return torch.randint(len(sources), (BATCH,))


def mask_loss(logits: Tensor, wanted: Tensor) -> Tensor:
    """Cross-entropy less the Dice score, in which a small lesion counts as much as a large one."""
    return binary_cross_entropy_with_logits(logits, wanted) - dice(logits.sigmoid(), wanted, smoothing=1).mean()


class LocalFinder(Finder):
    """Two convolutions, which see only the surroundings of each patch."""

    learning_rate = 5e-3

    def __init__(self, token_width: int, grid_side: int) -> None:
        super().__init__(token_width, 64, (nn.Conv2d(64, 64, 3, padding=reach, dilation=reach) for reach in (1, 2)))
        self.side = DETAIL * grid_side


class GlobalFinder(Finder):
    """Three layers that also see the whole scan, so that candidates for the lesion can compete."""

    side = 64
    learning_rate = 8e-3

    def __init__(self, token_width: int, grid_side: int) -> None:
        super().__init__(token_width, 48, (GlobalContext(48, reach) for reach in (1, 2, 4)))

    def sample(self, sources: np.ndarray) -> Tensor:
        """Each source is drawn equally often."""
        _, source, counts = np.unique(sources, return_inverse=True, return_counts=True)
        return torch.multinomial(torch.tensor(1 / counts[source]), BATCH, replacement=True)


class GlobalContext(nn.Module):
    """A separable convolution, plus a function of each channel's peak over the scan."""

    def __init__(self, width: int, reach: int) -> None:
        super().__init__()
        self.nearby = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=reach, dilation=reach, groups=width), nn.Conv2d(width, width, 1)
        )
        self.anywhere = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.nearby(x) + self.anywhere(max_pool2d(x, x.shape[2:]).flatten(1))[..., None, None]
