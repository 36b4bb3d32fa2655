"""A model holds a synthetic picture with its scores, and checks on loading that it still gives them.

That catches a damaged file, and a new version of the code or of a library that would change its answers. The encoder
and the heads are checked apart: the encoder's rounding differs between devices, and a head that picks neighbours
could turn a small difference into a large one.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from bus_core.errors import BusError
from bus_core.evaluation.calibration import logits

if TYPE_CHECKING:
    from bus_core.model.predictor import Predictor

CHECK = "check.safetensors"
CPU_TOLERANCE, GPU_TOLERANCE = 0.02, 0.1
"""The largest change of the standardised embedding, as a share of its length."""
LOGIT_TOLERANCE = 0.01


def write_check(predictor: "Predictor", folder: Path) -> None:
    picture = _picture()
    embeddings = _embeddings(predictor, picture)
    on_cpu = torch.tensor(predictor.encoder.device.is_cpu)
    results = {"embeddings": embeddings, "logits": _logits(predictor, embeddings), "on_cpu": on_cpu}
    save_file(picture | results, folder / CHECK)


def check(predictor: "Predictor", folder: Path) -> None:
    stored = load_file(folder / CHECK)
    tolerance = CPU_TOLERANCE if stored["on_cpu"] and predictor.encoder.device.is_cpu else GPU_TOLERANCE
    now, then = (
        torch.cat([head.standardise(row) for head, row in zip(predictor.classifiers, embeddings, strict=True)])
        for embeddings in (_embeddings(predictor, stored), stored["embeddings"])
    )
    shift = (_logits(predictor, stored["embeddings"]) - stored["logits"]).abs().max()
    if not ((now - then).norm() <= tolerance * then.norm() and shift <= LOGIT_TOLERANCE):
        raise BusError(
            "The model no longer gives its test picture the stored score: a file is damaged, or the code or a library "
            "has changed. Install the versions in its requirements.txt, or run its study and `bus promote` again."
        )


def _embeddings(predictor: "Predictor", picture: dict[str, Tensor]) -> Tensor:
    gaps = dict.fromkeys(predictor.manifest.encoder.columns, "")
    return torch.stack(predictor.predict(picture["pixels"].numpy(), picture["mask"].numpy(), columns=gaps).embeddings)


def _logits(predictor: "Predictor", embeddings: Tensor) -> Tensor:
    probability, by_fold = predictor.score(list(embeddings))
    return torch.from_numpy(logits([probability, *by_fold.values()]))


def _picture() -> dict[str, Tensor]:
    """Layers of speckle with a dark oval."""
    y, x = np.mgrid[:240, :320]
    mask = ((x - 170) / 60) ** 2 + ((y - 105) / 38) ** 2 < 1
    tissue = np.where(mask, 25, 120 + 30 * np.sin(y / 7 + x / 90) - y / 4)
    speckle = np.random.default_rng(0).gamma(9, 1 / 9, (120, 80)).repeat(2, 0).repeat(4, 1)
    return {"pixels": torch.tensor((tissue * speckle).clip(0, 255).astype(np.uint8)), "mask": torch.tensor(mask)}
