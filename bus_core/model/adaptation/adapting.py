"""`bus adapt`: fits a finished model to one hospital, from some of its labelled scans. No encoder is trained."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from bus_core import cautions
from bus_core.cache.files import digest
from bus_core.cautions import Caution
from bus_core.data.cohort import Cohort
from bus_core.data.discovery.listing import Data
from bus_core.data.fingerprints import TrainingFingerprints
from bus_core.data.identity.groups import require_patient_ids
from bus_core.data.sheets.spellings import TEST, UNUSED
from bus_core.data.splits.given import refuse_faults
from bus_core.errors import BusError, explaining_os_errors
from bus_core.formats.model import Adaptation, CardFigures, Estimate, Manifest, VersionTags
from bus_core.formats.model_files import ModelFiles
from bus_core.model.adaptation.local_fit import FOLDS, LocalFit, cross_validate, fit_local
from bus_core.model.inference.ensemble import Ensemble
from bus_core.model.predictor import Predictor
from bus_core.model.registration import Registered, register
from bus_core.model.request import AdaptOptions
from bus_core.model.scans import check_columns, predict_scans, read_data, reversed_labels, usable_scans
from bus_core.runtime import Device
from bus_core.thresholds.figures import Threshold, auc_estimate, positives, rates, without_patients
from bus_core.tracking.download import stored_model
from bus_core.tracking.registry import Registry
from bus_core.tracking.tracker import connect
from bus_core.utils.text import count, series

COSTLY = 0.1
"""A new threshold that loses this much specificity gets a remark."""


@explaining_os_errors()
def adapt(uri: str | os.PathLike[str], data: Data | Cohort, *, name: str, **options: Any) -> Registered:
    """Recalibrate a model on local scans, set its threshold there, and register the result.

    Args:
        uri: The model to start from. If it is adapted already, the earlier adaptation is replaced.
        data: A folder, a label sheet or a cohort of local scans. About 50 patients are a good start.
        name: The registered model that gets the new version.
        **options: Those of `bus adapt`: `sensitivity`, `experiment`, `allow_demo`, `force`, `device`, and the fields
            of `DataOptions`.

    Example:
        load_model(adapt("models:/lesions@champion", "local/labels.xlsx", name="lesions-oslo").uri)
    """
    request = AdaptOptions.checked({"name": name, **options}, "The options")
    device = Device.choose(request.device)
    with stored_model(str(uri)) as stored:
        parent = Predictor(*stored, device)
        old, positive = parent.manifest, parent.target.positive
        if not parent.target.is_binary:
            raise BusError(
                f"Adapting sets the threshold between two classes, and this model has {len(old.classes)}. "
                "Add your scans to the study's data, and train again with `bus run`."
            )
        files = ModelFiles.read(stored.folder)
        files = replace(files, study_fingerprints=files.study_fingerprints or files.fingerprints)
        cohort = _local_cohort(parent, read_data(data, request, parent), files)
        sensitivity = request.sensitivity or old.sensitivity
        if request.sensitivity:  # Before the scans are scored, which takes time.
            Threshold.choose(cohort.table().assign(probability=0), sensitivity).check_supported(positive)

        scores, embeddings = score_local(parent, cohort)
        if swapped := reversed_labels(scores, parent.classes):
            raise BusError(f"{swapped} If the labels are right, train on these scans with `bus run`.")
        check_columns(parent, embeddings[0], scores)
        files, fit, before = _adapted(parent, files, cohort, scores, embeddings, sensitivity)
        after, origin = files.manifest.measured, digest(old.model_dump(mode="json"), cohort.facts.fingerprint)
        tags = VersionTags(
            encoder=old.encoder.name,
            head=old.head,
            comparison=origin,
            validation_auc=after.figures[0].value,
            simulated=files.manifest.simulated,
            needs_mask=parent.encoder.needs_mask,
            identity=digest(origin, sensitivity, scores["probability"].round(6).tolist()),
            data=cohort.facts.fingerprint,
            parent=parent.title,
        )
        registry = Registry(connect(request.experiment, create=True), name)

        def gates(_: str) -> Iterator[str]:
            if before[0].value < 0.5:
                yield f"its parent's local AUC, {before[0]}, is below chance. Check that the labels are not swapped."
            yield from fit.threshold.objections(positive)
            if (lost := 1 - positives(scores)["judged"].mean()) > 1 - sensitivity:
                yield (
                    f"it finds no lesion or gives no decision in {lost:.0%} of the local {positive} scans, so no "
                    "threshold reaches the sensitivity. Train on local scans with `bus run`."
                )
            if (auc := after.figures[0]).lowest <= 0.5:
                yield f"its local AUC, {auc}, may be no better than chance. Add patients, or train on local scans."
            if champion := registry.champion():
                yield (
                    f"{name} has a champion, version {champion}, which other hospitals may use. "
                    "Pass --force to replace it, or choose another --name."
                )

        original = parent.title if parent.version else str(uri)
        details = _details(before, after, "the model from before any adaptation" if old.adaptation else original)
        return register(registry, request, files, Ensemble(files, device), tags, gates, details)


def score_local(model: Ensemble, cohort: Cohort) -> tuple[pd.DataFrame, torch.Tensor]:
    """The cohort's table with the `probability` before adaptation, and embeddings of shape (folds, scans, width).

    `judged` says that the decision is a class. A clip has one row.
    """
    results = {
        frames[0].id: (model.mean_of_folds(result.by_fold), result.has_verdict, torch.cat(result.embeddings))
        for frames, result in predict_scans(model, cohort, cohort.scans)
    }
    probabilities, judged, embeddings = zip(*results.values(), strict=True)
    table = pd.DataFrame({"scan": list(results), "probability": probabilities, "judged": judged}).merge(cohort.table())
    return table, torch.stack(embeddings, 1)


def _local_cohort(parent: Ensemble, cohort: Cohort, files: ModelFiles) -> Cohort:
    """The scans that the model's study has not learned from, outside any locked test set."""
    require_patient_ids(cohort.everyone, lambda scan: scan.split == TEST, cohort.patient_ids)
    refuse_faults(cohort.everyone, "split")
    locked = {scan.group for scan in cohort.everyone if scan.split == TEST}
    if kept := [scan.id for scan in cohort.scans if scan.group in locked or scan.split == UNUSED]:
        cohort = cohort.without(kept, "not for training, by the given split")
    if not cohort.scans:
        raise BusError("All of these scans are marked as test scans, and those are not learned from. Give others.")
    seen = TrainingFingerprints(files.study_fingerprints) if files.study_fingerprints else None
    cohort = usable_scans(parent, cohort, seen, parent.manifest.sources)
    for label, name in enumerate(parent.classes):
        if (groups := len({scan.group for scan in cohort.scans if scan.label == label})) < FOLDS:
            raise BusError(
                f"The data has {count(groups, f'{name} case')} that the model has not seen, and adapting needs "
                f"{FOLDS} of each class. Add patients; about 50 is a good start."
            )
    return cohort


def _adapted(
    parent: Predictor, files: ModelFiles, cohort: Cohort, scores: pd.DataFrame, embeddings: torch.Tensor, target: float
) -> tuple[ModelFiles, LocalFit, list[Estimate]]:
    """The new model, its fit, and the AUC, sensitivity and specificity before the adaptation."""
    old, centre = files.manifest, embeddings.mean(1, keepdim=True)
    points = parent.directions(embeddings, centre).numpy()
    fit = fit_local(scores, points, target)
    adaptation = Adaptation(
        parent=parent.title,
        sources=cohort.facts.sources,
        slope=fit.slope,
        intercept=fit.intercept,
        threshold_before=old.adaptation.threshold_before if old.adaptation else old.threshold,
    )
    before = [auc_estimate(scores), *rates(scores, adaptation.threshold_before)]
    measured = _card_figures(old, cohort, fit, before, cross_validate(scores, points, fit))
    changes = {"threshold": fit.threshold.value, "sensitivity": target, "measured": measured, "adaptation": adaptation}
    adapted = replace(
        files,
        manifest=old.model_copy(update=changes),
        record=files.record and replace(files.record, local_embeddings=embeddings),
        fingerprints=parent.fingerprints.with_scans(cohort).arrays if parent.fingerprints else {},
        probe={"centre": centre, "weight": torch.from_numpy(fit.weight)},
    )
    return adapted, fit, before


def _card_figures(
    parent: Manifest, cohort: Cohort, fit: LocalFit, before: list[Estimate], after: pd.DataFrame
) -> CardFigures:
    facts, positive = cohort.facts, cohort.facts.target.positive
    method = (
        f"Measured on {count(len(after), 'local scan')} ({after['label'].sum()} {positive}) in "
        f"{count(after['group'].nunique(), 'group')} of {series(source.name for source in facts.sources)}, by "
        f"{FOLDS}-fold cross-validation, with 95% intervals."
    )
    if left_out := [f"{reason}: {number}" for reason, number in facts.left_out.items() if number]:
        method += f" Left out: {', '.join(left_out)}."
    if fit.weight.any():
        method += " A local probe improved the scores, and is used."
    else:
        method += " A local probe did not help, so only the calibration and the threshold are new."
    notes = [cautions.model.adapted_to_one_hospital(), *facts.notes, *_inherited_cautions(parent)]
    notes += [*without_patients(after, facts.sources), *fit.threshold.cautions(positive)]
    if not (judged := positives(after)["judged"]).all():
        notes.append(cautions.model.positives_without_verdict(int((~judged).sum()), len(judged), positive))
    figures = [auc_estimate(after.assign(probability=after["rank"]).sort_index()), *rates(after, after["threshold"])]
    figures += [figure.model_copy(update={"name": f"{figure.name} before adapting"}) for figure in before]
    threshold = fit.threshold.describe(positive, "the local scans")
    return CardFigures(figures=figures, method=method, threshold=threshold, cautions=notes)


def _inherited_cautions(parent: Manifest) -> list[Caution]:
    """The cautions about the model's study. Those about an earlier threshold or adaptation no longer hold."""
    kinds, notes = cautions.model, parent.measured.cautions
    if parent.adaptation:
        return [note for note in notes if note.is_a(kinds.inherited)]
    outdated = kinds.threshold_unreliable, kinds.threshold_from_one_source, kinds.encoder_knew_sources
    return [kinds.inherited(note) for note in notes if not note.is_a(*outdated)]


def _details(before: list[Estimate], after: CardFigures, original: str) -> Iterator[str]:
    """Both lists of figures start with the AUC, the sensitivity and the specificity."""
    yield after.method
    pairs = list(zip(before, after.figures, strict=False))
    yield from (f"  {new.name}: {old} before, {new} after" for old, new in pairs)
    yield after.threshold
    _, sensitivity, specificity = (f"from {old.value:.2f} to {new.value:.2f}" for old, new in pairs)
    if before[2].value - after.figures[2].value >= COSTLY:
        yield (
            f"The new threshold lowers the specificity {specificity}, and moves the sensitivity {sensitivity}. Keeping "
            f"the old threshold is a choice: go on using {original}. For a threshold in between, adapt again with a "
            "lower --sensitivity."
        )
