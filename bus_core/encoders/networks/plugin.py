"""A user's own encoder: a class whose instances turn a batch of pictures into a batch of vectors."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import interpolate

from bus_core.encoders.networks.base import Features, Network, as_file
from bus_core.errors import BusError
from bus_core.utils.plugins import has_key, load_class

CONTRACT = (
    "An encoder's class takes no arguments. Its instances are called with a tensor of shape (scans, 1, side, side) "
    "and values from 0 to 1, and return finite numbers of shape (scans, width). A class that is no nn.Module "
    "gets its tensor on the CPU."
)


class Plugin(Network):
    def __init__(self, weights: Path | None, name: str, planned: str = "") -> None:
        """`weights` is the copy in a registered model. Without it, the instance keeps the weights that it made.

        `planned` is the `class_key` that a study recorded. A worker, or a later promotion, may import other code.
        """
        super().__init__(weights)
        self.name, kind = name, load_class(name)
        if planned and not weights and not has_key(kind, planned):
            raise BusError(
                f"The code of {name} is not what the study was planned with. "
                "Restore it, also on every worker, or run the study again.",
                public=True,
            )
        try:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                self.model: Any = kind()
            if weights and isinstance(self.model, nn.Module):
                self.model.load_state_dict(load_file(weights))
        except Exception as error:
            raise self._fault(f"could not be built ({type(error).__name__}: {error})") from error

    def trunk(self, pictures: Tensor) -> Features:
        if not isinstance(self.model, nn.Module):  # Such a class may use NumPy, which cannot read a GPU's memory.
            pictures = pictures.cpu()
        try:
            values = torch.as_tensor(self.model(pictures[:, None] / 255)).float()
        except Exception as error:
            raise self._fault(f"failed ({type(error).__name__}: {error})") from error
        if values.ndim != 2 or len(values) != len(pictures) or not values.numel():
            raise self._fault(f"gave the shape {tuple(values.shape)} for a batch of {len(pictures)}")
        if not values.isfinite().all():
            raise self._fault("gave a value that is not finite")
        return {"values": values}

    @torch.no_grad()
    def check_independent(self, side: int) -> None:
        """Refuse a class whose output for a scan depends on the rest of the batch, or on chance.

        A study encodes scans in batches and a model encodes them one by one, so the model would get other embeddings.
        """
        pictures = _unlike_pictures(side)
        together = self.trunk(pictures)["values"].clone()
        alone = torch.cat([self.trunk(picture[None])["values"].clone() for picture in pictures])
        # Rounding is small beside what tells the pictures apart.
        spread = together.amax(0) - together.amin(0)
        tolerance = 0.02 * (spread + spread.mean()) + 1e-4 * together.abs().amax(0)
        if alone.shape != together.shape or ((alone - together).abs() > tolerance).any():
            raise BusError(
                f"The encoder {self.name} gives a scan another embedding alone than among other scans, or on each "
                "call. Never normalise or pool over dimension 0, which is the batch, and use no random numbers, "
                "dropout or running statistics in eval mode.",
                public=True,
            )

    @torch.no_grad()
    def weights_key(self, side: int) -> str:
        """Changes with the weights. Weights outside PyTorch show only in what the class returns."""
        state = self.state_dict()
        if not list(self.parameters()):
            generator = torch.Generator().manual_seed(0)
            state |= self.trunk(torch.randint(256, (2, side, side), generator=generator, dtype=torch.uint8))
        return hashlib.sha256(as_file(state)).hexdigest()

    def _fault(self, what: str) -> BusError:
        return BusError(f"The encoder {self.name} {' '.join(what.split())}. {CONTRACT}", public=True)


def _unlike_pictures(side: int) -> Tensor:
    """Four pictures that differ in brightness, contrast and layout."""
    generator = torch.Generator().manual_seed(0)
    layout = interpolate(torch.rand(4, 1, 6, 6, generator=generator), side, mode="bilinear")[:, 0]
    speckle = 0.7 + 0.3 * torch.rand(4, side, side, generator=generator)
    darkest, contrast = torch.tensor([[0, 20, 50, 5], [255, 60, 150, 110]])[..., None, None]
    return (darkest + contrast * layout * speckle).byte()
