"""Fits a finished model to one hospital, from some of its labelled scans. No encoder is trained."""

import os
import shutil
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors import numpy as stored_arrays
from safetensors.torch import save_file

from bus_core.cache.files import digest
from bus_core.data.cohort import Cohort, Data
from bus_core.data.entry import TEST, UNUSED
from bus_core.data.overlap import add_scans
from bus_core.errors import BusError, explaining_os_errors
from bus_core.model.card import NO_VARIANTS, ONE_SOURCE, UNRELIABLE, without_patient_ids
from bus_core.model.figures import auc_figure, rates
from bus_core.model.local import LOCAL, LocalScans, directions
from bus_core.model.local_fit import FOLDS, LocalFit, cross_validate, fit_local
from bus_core.model.new_data import predict_cohort, read_data, reversed_labels, usable_scans
from bus_core.model.predictor import Predictor
from bus_core.model.registration import SIMULATED, Registered, new_folder, register, verdict
from bus_core.model.reproduction import check_columns
from bus_core.model.request import AdaptOptions
from bus_core.model.threshold import DEFAULT_SENSITIVITY, choose_threshold
from bus_core.runtime import Device
from bus_core.tracking.download import stored_model
from bus_core.tracking.manifest import MEMORY, MODEL_FORMAT, Adaptation, Figure, Manifest, Measured
from bus_core.tracking.registry import Registry, VersionTags
from bus_core.tracking.tracker import connect
from bus_core.utils.text import count, series

COSTLY = 0.1
"""A new threshold that loses this much specificity gets a remark."""
INHERITED = "From the study that trained it: "
STUDY_MEMORY = "study-memory.safetensors"
"""The memory without any local scans, so that a second adaptation can use them again."""


@explaining_os_errors()
def adapt(uri: str | os.PathLike[str], data: Data | Cohort, *, name: str, **options: Any) -> Registered:
    """Recalibrate the model at `uri` on `data`, set its threshold there, and register the result under `name`.

    The options are those of `bus adapt`: `sensitivity`, `experiment`, `allow_demo`, `force`, `device`, and the
    fields of `DataOptions`. Adapting an adapted model replaces the earlier adaptation. The result has a `uri`.
    """
    request = AdaptOptions.checked({"name": name, **options}, "The options")
    with new_folder() as folder:
        with stored_model(str(uri)) as parent:
            shutil.copytree(parent.folder, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        predictor = Predictor(folder, parent.name, parent.version, device=Device.choose(request.device))
        old = predictor.manifest
        if not old.adaptation:
            shutil.copyfile(folder / MEMORY, folder / STUDY_MEMORY)
        cohort = _local_cohort(predictor, folder, read_data(data, request, predictor))
        target = request.sensitivity or old.sensitivity or DEFAULT_SENSITIVITY
        if request.sensitivity:  # Before the scans are scored, which takes time.
            choose_threshold(cohort.table().assign(probability=0), target).check_supported(predictor.classes[1])

        scores, embeddings = score_local(predictor, cohort)
        if swapped := reversed_labels(scores, predictor.classes):
            raise BusError(f"{swapped} If the labels are right, train on these scans with `bus run`.")
        check_columns(old, embeddings[0], scores)
        centre = embeddings.mean(1, keepdim=True)
        points = directions(predictor.classifiers, embeddings, centre).numpy()
        fit = fit_local(scores, points, target)
        threshold_before = old.adaptation.threshold_before if old.adaptation else old.threshold
        before = [auc_figure(scores), *rates(scores, threshold_before)]
        measured = _measured(predictor, cohort, fit, before, cross_validate(scores, points, fit))
        adaptation = Adaptation(
            parent=predictor.title,
            sources=cohort.facts.sources,
            slope=fit.slope,
            intercept=fit.intercept,
            threshold_before=threshold_before,
        )
        changes = {"threshold": fit.threshold.value, "measured": measured, "adaptation": adaptation}
        manifest = old.model_copy(update={"format": MODEL_FORMAT, **changes})
        save_file(vars(LocalScans(embeddings, centre, torch.from_numpy(fit.weight))), folder / LOCAL)
        stored_arrays.save_file(add_scans(predictor.memory, cohort), folder / MEMORY)

        origin = digest(old.model_dump(mode="json"), cohort.facts.fingerprint)
        tags = VersionTags(
            encoder=old.encoder.name,
            head=old.head,
            comparison=origin,
            validation_auc=measured.figures[0].value,
            simulated=manifest.simulated,
            needs_mask=old.encoder.needs_mask,
            identity=digest(origin, target, scores["probability"].round(6).tolist()),
            data=cohort.facts.fingerprint,
            parent=adaptation.parent,
        )
        registry = Registry(connect(request.experiment, create=True), name)
        manifest.write(folder)
        with registry.tracker.explaining(), registry.locked():
            version, headline = register(
                registry, folder, Predictor(folder, checked=False, device=predictor.encoder.device), tags
            )
            objection = ""
            if not request.force and version != registry.champion():
                simulated = SIMULATED if tags.simulated and not request.allow_demo else ""
                objection = simulated or _objection(registry, fit, before[0], measured.figures[0], predictor.classes[1])
            registry.place(version, objection)

    new = f"models:/{name}/{version}"
    pairs = zip(before, measured.figures, strict=False)
    table = [f"  {after.name}: {earlier} before, {after} after" for earlier, after in pairs]
    unadapted = "the model from before any adaptation" if old.adaptation else predictor.title if parent.version else uri
    remarks = _cost_of_threshold(before, measured.figures, str(unadapted))
    if anonymous := without_patient_ids(scores, cohort.facts.sources):
        remarks.append(anonymous)
    lines = [headline, measured.method, *table, measured.threshold, *remarks, verdict(objection), new]
    return Registered(new, version, objection, "\n".join(lines))


def score_local(predictor: Predictor, cohort: Cohort) -> tuple[pd.DataFrame, torch.Tensor]:
    """The cohort's table with the ensemble's `probability`, and embeddings of shape (folds, scans, width)."""
    results = [(predictor.ensemble(p.by_fold), torch.cat(p.embeddings)) for p in predict_cohort(predictor, cohort)]
    probabilities, embeddings = zip(*results, strict=True)
    return cohort.table().assign(probability=probabilities), torch.stack(embeddings, 1)


def _local_cohort(predictor: Predictor, folder: Path, cohort: Cohort) -> Cohort:
    """The scans that the model has not learned from, outside any locked test set."""
    locked = {scan.group for scan in cohort.scans if scan.split == TEST}
    if kept := [scan.id for scan in cohort.scans if scan.group in locked or scan.split == UNUSED]:
        cohort = cohort.without(kept, "not for training, by the given split")
    if not cohort.scans:
        raise BusError("All of these scans are marked as test scans, and those are not learned from. Give others.")
    memory = stored_arrays.load((folder / STUDY_MEMORY).read_bytes())
    cohort = usable_scans(predictor, cohort, memory, predictor.manifest.study.cohort.sources)
    for label, name in enumerate(predictor.classes):
        if (groups := len({scan.group for scan in cohort.scans if scan.label == label})) < FOLDS:
            raise BusError(
                f"The data has {count(groups, f'{name} case')} that the model has not seen, and adapting needs "
                f"{FOLDS} of each class. Add patients; about 50 is a good start."
            )
    return cohort


def _measured(
    predictor: Predictor, cohort: Cohort, fit: LocalFit, before: list[Figure], after: pd.DataFrame
) -> Measured:
    positive, facts = predictor.classes[1], cohort.facts
    step = (
        "A local probe improved the scores, and is used."
        if fit.weight.any()
        else "A local probe did not help, so only the calibration and the threshold are new."
    )
    left_out = ", ".join(f"{reason}: {number}" for reason, number in facts.left_out.items() if number)
    method = (
        f"Measured on {count(len(after), 'local scan')} ({after['label'].sum()} {positive}) in "
        f"{count(after['group'].nunique(), 'group')} of {series(source.name for source in facts.sources)}, by "
        f"{FOLDS}-fold cross-validation, with 95% intervals.{f' Left out: {left_out}.' * bool(left_out)} {step}"
    )
    cautions = [
        "The calibration and the threshold hold for the hospital that it was adapted to.",
        *map(str, facts.notes),
    ]
    cautions += _inherited_cautions(predictor.manifest)
    if anonymous := without_patient_ids(after, facts.sources):
        cautions.append(anonymous)
    if shortfall := fit.threshold.shortfall(positive):
        cautions.append(f"{UNRELIABLE}: {shortfall}.")
    figures = [auc_figure(after.assign(probability=after["rank"]).sort_index()), *rates(after, after["threshold"])]
    figures += [figure.model_copy(update={"name": f"{figure.name} before adapting"}) for figure in before]
    threshold = fit.threshold.describe(positive, "the local scans")
    return Measured(figures=figures, method=method, threshold=threshold, cautions=cautions)


def _inherited_cautions(parent: Manifest) -> list[str]:
    """Those about the study that trained it. Those about an earlier threshold or adaptation no longer hold."""
    cautions = parent.measured.cautions if parent.measured else list(map(str, parent.study.notes))
    if parent.adaptation:
        return [caution for caution in cautions if caution.startswith(INHERITED)]
    return [
        INHERITED + caution for caution in cautions if not caution.startswith((UNRELIABLE, ONE_SOURCE, NO_VARIANTS))
    ]


def _cost_of_threshold(before: list[Figure], after: list[Figure], unadapted: str) -> list[str]:
    """Each list has the AUC, the sensitivity and the specificity."""
    if before[2].value - after[2].value < COSTLY:
        return []
    return [
        f"The new threshold lowers the specificity from {before[2].value:.2f} to {after[2].value:.2f}, and moves the "
        f"sensitivity from {before[1].value:.2f} to {after[1].value:.2f}. Keeping the old threshold is a choice: go on "
        f"using {unadapted}. For a threshold in between, adapt again with a lower --sensitivity."
    ]


def _objection(registry: Registry, fit: LocalFit, auc_before: Figure, auc: Figure, positive: str) -> str:
    if auc_before.value < 0.5:
        return f"its parent's local AUC, {auc_before}, is below chance. Check that the labels are not swapped."
    if shortfall := fit.threshold.shortfall(positive):
        return f"{shortfall}. Add patients, ask for less with --sensitivity, or pass --force."
    if (auc.value if auc.low is None else auc.low) <= 0.5:
        return f"its local AUC, {auc}, may be no better than chance. Add patients, or train on local scans."
    if champion := registry.champion():
        return (
            f"{registry.name} has a champion, version {champion}, which other hospitals may use. "
            "Pass --force to replace it, or choose another --name."
        )
    return ""
