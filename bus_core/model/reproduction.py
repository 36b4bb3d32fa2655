"""Checks before a model is registered: it repeats its study's scores, and no input gives the label away."""

from contextlib import suppress

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bus_core.data.locations import known_scans
from bus_core.encoders.leaks import gives_label_away
from bus_core.errors import BusError
from bus_core.model.candidate import Candidate
from bus_core.model.predictor import Predictor
from bus_core.tracking.manifest import Manifest

SCANS = 8
CPU_TOLERANCE, GPU_TOLERANCE = 0.02, 0.1
"""The largest difference of two probabilities that counts as rounding."""
MIN_AGREEING = 0.8
"""Rounding may change the neighbours of a few scans, and so their scores, but not those of many."""


def check_reproduces(predictor: Predictor, candidate: Candidate, embeddings: list[Tensor]) -> int:
    """Score some of the study's scans from their files, one at a time, and refuse a model that gives other scores.

    `embeddings` has the study's embeddings for each fold. Returns the number of scans that were at hand.
    """
    recorded = pd.concat([candidate.scores("validation"), candidate.scores("test")])
    by_score = recorded.groupby("scan")["probability"].mean().sort_values().index
    sample = by_score[np.linspace(0, len(by_score) - 1, SCANS).astype(int)].unique()
    rows, manifest = pd.Index(candidate.comparison.scans["scan"]), predictor.manifest
    # The sheet is not at hand, so the study's own embedding stands in for each `column:` input.
    from_sheet = torch.tensor(_headers(manifest) != "")
    gaps, differences = dict.fromkeys(manifest.encoder.columns, ""), {}
    for scan, local in known_scans(sample, manifest.study.run_id).items():
        with suppress(BusError):  # Its mask may be gone.
            fresh = predictor.predict(local.file, local.masks or None, columns=gaps).embeddings
            stored = [fold[rows.get_loc(scan)] for fold in embeddings]
            by_fold = predictor.score([old.where(from_sheet, new) for old, new in zip(stored, fresh, strict=True)])[1]
            own = recorded[recorded["scan"] == scan]
            differences[scan] = (own["fold"].map(by_fold) - own["probability"]).abs()
    on_cpu = predictor.encoder.device.is_cpu and manifest.study.versions.get("device", "cpu").startswith("cpu")
    if differences:
        difference = pd.concat(differences)
        if (difference <= (CPU_TOLERANCE if on_cpu else GPU_TOLERANCE)).mean() < MIN_AGREEING:
            raise BusError(
                f"{candidate.encoder} with {candidate.head} does not give the scores that its study recorded: scored "
                f"one at a time, {len(differences)} of the study's scans differ by up to {difference.max():.2f}. An "
                "encoder must not normalise over the batch or draw random numbers. If the code or the masks have "
                "changed, repeat the study. Nothing was registered."
            )
    return len(differences)


def check_columns(manifest: Manifest, embeddings: Tensor, scans: pd.DataFrame) -> None:
    """Refuse a model with a `column:` input that gives the label away, as a study of an earlier release may have.

    `embeddings` has the shape (scans, width), and `scans` has `group` and `label`.
    """
    independent = ~scans.duplicated(["group", "label"]).to_numpy()
    labels = scans["label"].to_numpy()[independent]
    for header in manifest.encoder.columns:
        rows = embeddings.numpy()[independent][:, _headers(manifest) == header]
        is_gap = ~rows.any(1)  # A missing number is embedded as 0.
        codes = np.unique(rows, axis=0, return_inverse=True)[1].ravel()
        if gives_label_away(codes, labels, categorical=rows.shape[1] > 1) or gives_label_away(is_gap, labels, True):
            raise BusError(
                f"The column `{header}` gives the label away, so the figures of {manifest.encoder.name} mean nothing. "
                f"Use a model without `column:{header}`; `bus promote` chooses one with --encoder."
            )


def _headers(manifest: Manifest) -> np.ndarray:
    """For each dimension of the embedding, the header of the sheet's column that it comes from, or ""."""
    parts = manifest.encoder.parts
    headers = ["".join(part.columns) for part in parts for _ in range(part.sections)]
    return np.repeat(headers, manifest.widths)
