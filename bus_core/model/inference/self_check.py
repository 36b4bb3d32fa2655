"""A model holds a synthetic picture with its scores, and checks on loading that it still gives them.

That catches a damaged file, and a new version of the code or of a library that would change its answers. The encoder
and the heads are checked apart: the encoder's rounding differs between devices, and a head that picks neighbours
could turn a small difference into a large one.
"""

import numpy as np
import torch
from torch import Tensor

from bus_core.errors import BusError
from bus_core.evaluation.calibration import logits
from bus_core.model.inference.ensemble import Ensemble

CPU_TOLERANCE, GPU_TOLERANCE = 0.02, 0.1
"""The largest change of the standardised embedding, as a share of its length."""
LOGIT_TOLERANCE = 0.01


def make_check(model: Ensemble) -> dict[str, Tensor]:
    """The picture and the model's results for it, to be stored with the model."""
    picture = _picture()
    embeddings, on_cpu = _embeddings(model, picture), torch.tensor(model.device.is_cpu)
    return picture | {"embeddings": embeddings, "logits": _logits(model, embeddings), "on_cpu": on_cpu}


def run_check(model: Ensemble, stored: dict[str, Tensor]) -> None:
    tolerance = CPU_TOLERANCE if stored["on_cpu"] and model.device.is_cpu else GPU_TOLERANCE
    now, then = (
        torch.cat([head.standardise(row) for head, row in zip(model.classifiers, embeddings, strict=True)])
        for embeddings in (_embeddings(model, stored), stored["embeddings"])
    )
    shift = (_logits(model, stored["embeddings"]) - stored["logits"]).abs().max()
    if not ((now - then).norm() <= tolerance * then.norm() and shift <= LOGIT_TOLERANCE):
        raise BusError(
            "The model no longer gives its test picture the stored score: a file is damaged, or the code or a library "
            "has changed. Install the versions in its requirements.txt, or run its study and `bus promote` again."
        )


def _embeddings(model: Ensemble, picture: dict[str, Tensor]) -> Tensor:
    gaps = dict.fromkeys(model.encoder.columns, "")
    return torch.stack(model.predict(picture["pixels"].numpy(), picture["mask"].numpy(), columns=gaps).embeddings)


def _logits(model: Ensemble, embeddings: Tensor) -> Tensor:
    score, by_fold = model.score(list(embeddings))
    return torch.from_numpy(logits(np.array([score, *by_fold.values()])))


def _picture() -> dict[str, Tensor]:
    """Layers of speckle with a dark oval."""
    y, x = np.mgrid[:240, :320]
    mask = ((x - 170) / 60) ** 2 + ((y - 105) / 38) ** 2 < 1
    tissue = np.where(mask, 25, 120 + 30 * np.sin(y / 7 + x / 90) - y / 4)
    speckle = np.random.default_rng(0).gamma(9, 1 / 9, (120, 80)).repeat(2, 0).repeat(4, 1)
    return {"pixels": torch.tensor((tissue * speckle).clip(0, 255).astype(np.uint8)), "mask": torch.tensor(mask)}
