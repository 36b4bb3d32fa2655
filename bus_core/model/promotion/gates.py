"""What a model must show: to be registered at all, and to become the champion."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bus_core.data.locations import known_scans
from bus_core.errors import BusError
from bus_core.evaluation.cases import probabilities_of
from bus_core.formats.model import VersionTags
from bus_core.model.inference.batch import Case, score_cases
from bus_core.model.inference.ensemble import Ensemble
from bus_core.model.scans import column_headers
from bus_core.thresholds.candidate import Candidate
from bus_core.thresholds.figures import Threshold
from bus_core.tracking.registry import Registry
from bus_core.utils.text import count

MIN_GROUPS = 20
"""Of each class among the test scans. With fewer, the bootstrap's lower bound cannot be trusted."""
MIN_SENSITIVITY = 0.5
"""For the positive one of several classes. A good macro AUC can hide that a rare class is hardly ever chosen."""
REPEATED_SCANS = 8
FLOAT32_TOLERANCE, MIXED_TOLERANCE = 0.02, 0.1
"""The largest difference of two probabilities that counts as rounding."""
MIN_AGREEING = 0.8
"""Rounding may change the neighbours of a few scans, and so their scores, but not those of many."""


def check_reproduces(model: Ensemble, candidate: Candidate, embeddings: list[Tensor]) -> int:
    """Score some of the study's scans from their files, and refuse a model that gives other scores.

    `embeddings` has the study's embeddings for each fold. Returns the number of scans that were at hand.
    """
    recorded = pd.concat([candidate.scores(split, frames=True) for split in ("validation", "test")])
    scores, study = probabilities_of(recorded).reshape(len(recorded), -1), model.manifest.study
    by_score = pd.Series(scores[:, -1]).groupby(recorded["scan"].to_numpy()).mean().sort_values().index
    sample = known_scans(by_score[np.linspace(0, len(by_score) - 1, REPEATED_SCANS).astype(int)], study.run_id)
    # The sheet is not at hand, so the study's own embedding stands in for each `column:` input.
    from_sheet, gaps = torch.tensor(column_headers(model) != ""), dict.fromkeys(model.encoder.columns, "")
    cases = [Case(local.file, local.masks, None, gaps, local.frame, frames=1) for local in sample.values()]
    rows, differences = pd.Index(candidate.scans["scan"]), []
    for scan, result in zip(sample, score_cases(model, cases), strict=True):
        if not isinstance(result, BusError):  # The scan's mask may be gone.
            pairs = zip(embeddings, result.embeddings, strict=True)
            by_fold = model.score([stored[rows.get_loc(scan)].where(from_sheet, fresh) for stored, fresh in pairs])[1]
            own = (recorded["scan"] == scan).to_numpy()
            now = np.reshape([by_fold[fold] for fold in recorded["fold"][own]], scores[own].shape)
            differences.append(abs(now - scores[own]).max(1))
    if differences:
        difference = np.concatenate(differences)
        devices = study.versions.get("device", "cpu"), model.device.describe()
        is_exact = all(device.partition(" (")[0] in ("cpu", "cpu, float32") for device in devices)
        if (difference <= (FLOAT32_TOLERANCE if is_exact else MIXED_TOLERANCE)).mean() < MIN_AGREEING:
            raise BusError(
                f"{candidate.encoder} with {candidate.head} does not give the scores that its study recorded: scored "
                f"from their files, {len(differences)} of the study's scans differ by up to {difference.max():.2f}. An "
                "encoder must not normalise over the batch or draw random numbers. If the code or the masks have "
                "changed, repeat the study. Nothing was registered."
            )
    return len(differences)


def weak_evidence(candidate: Candidate, threshold: Threshold | None, minimum_auc: float) -> Iterator[str]:
    """Why the test scans do not show that the model works. The validation AUC chose the model, and so is biased."""
    target, test = candidate.target, candidate.scores("test")
    for label, name in enumerate(target.classes):
        if (groups := test.loc[test["label"] == label, "group"].nunique()) < MIN_GROUPS:
            yield (
                f"there is too little evidence. It was tested on {count(groups, f'{name} group')} (patients, where "
                f"they are known), and a champion needs {MIN_GROUPS} of each class. Add patients, or pass --force."
            )
    if not (auc := candidate.test_auc):
        yield "no test fold has every class, so it has no test AUC. Choose other folds, or pass --force."
    elif auc.lowest < minimum_auc:
        yield f"the lower bound of its test AUC, {auc}, is below the minimum of {minimum_auc} (--minimum-auc)."
    if threshold:
        yield from threshold.objections(target.positive)
    elif (found := candidate.class_sensitivities().get(target.positive)) and found.value < MIN_SENSITIVITY:
        yield (
            f"it gives most {target.positive} scans another class: their sensitivity is {found}. A model of two "
            "classes has a threshold that finds them. Study two classes, add patients, or pass --force."
        )


def taken_back(registry: Registry, version: str, tags: VersionTags) -> Iterator[str]:
    """A version that lost the alias does not regain it by itself, nor do its weights under another threshold."""
    twins = {number: other for number, other in registry.versions().items() if other and _same_weights(other, tags)}
    for twin in [version] if registry.champion() in twins else twins:
        if twins[twin].rolled_back:
            yield f"its weights were rolled back, as version {twin}. Pass --force to make it the champion all the same."
        if twin in registry.champions():
            yield f"it was the champion before, as version {twin}, and was replaced. Pass --force to bring it back."


def against_champion(registry: Registry, tags: VersionTags) -> Iterator[str]:
    if not (version := registry.champion()):
        return
    champion, title = registry.versions()[version], f"the champion, version {version},"
    if champion and champion.simulated and not tags.simulated:
        return
    if not champion or champion.comparison != tags.comparison:
        yield (
            f"{title} was validated on other scans or folds. "
            "Compare the two with `bus evaluate`, then pass --force or move the alias."
        )
    elif tags.needs_mask and not champion.needs_mask:
        yield f"it needs masks, and {title} does not. Pass --force if its users have them."
    elif round(tags.validation_auc - champion.validation_auc, 9) < 0:
        yield f"{title} has a higher validation AUC ({champion.validation_auc:.3f})."


def _same_weights(one: VersionTags, other: VersionTags) -> bool:
    same_method = (one.encoder, one.head, one.comparison) == (other.encoder, other.head, other.comparison)
    return same_method and round(one.validation_auc - other.validation_auc, 9) == 0
