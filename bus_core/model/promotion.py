"""Registers a study's best model, and decides whether it becomes the champion."""

import shlex
from typing import Any

from bus_core.cache.files import digest
from bus_core.errors import BusError, explaining_os_errors
from bus_core.model.assembly import assemble, copy_memory
from bus_core.model.candidate import Candidate, choose
from bus_core.model.card import NO_VARIANTS, held_out_auc, without_patient_ids
from bus_core.model.predictor import Predictor
from bus_core.model.registration import SIMULATED, Registered, new_folder, register, verdict
from bus_core.model.reproduction import check_columns, check_reproduces
from bus_core.model.request import Promotion
from bus_core.model.threshold import Threshold
from bus_core.tracking.manifest import MODEL_FORMAT, Manifest
from bus_core.tracking.reading import read_comparison
from bus_core.tracking.registry import CHALLENGER, CHAMPION, ROLLED_BACK, Registry, VersionTags
from bus_core.tracking.tracker import connect
from bus_core.utils.text import count, series

MIN_GROUPS = 20
"""Of each class among the test scans. With fewer, the bootstrap's lower bound cannot be trusted."""
NO_PATIENT_RECORD = (
    "its patients' ids stay in the folder in which its study ran, so `bus evaluate` could not leave them out. "
    "Promote it there, or repeat the study here (its jobs are reused), or pass --force."
)


@explaining_os_errors()
def promote(name: str = "", **options: Any) -> Registered:
    """Register a study's best model under `name`, and make it the champion if it passes the gates.

    The options are those of `bus promote`: `experiment`, `run`, `encoder`, `head`, `sensitivity`, `minimum_auc`,
    `allow_demo` and `force`. The result has the model's `uri`, for `load_model`.
    """
    request = Promotion.checked({"name": name, **options}, "The options")
    tracker = connect(request.experiment, beside_run=request.run)
    recorded = read_comparison(tracker, request.run)
    if recorded.shuffled:
        raise BusError("That study's labels were shuffled, so its models are worthless. Name another with --run.")
    candidate = choose(recorded.comparison, request.encoder, request.head)
    trained, comparison = (
        recorded.trained(candidate.encoder, candidate.head),
        recorded.anchor.data.tags["bus.comparison"],
    )

    registry = Registry(tracker, request.name)
    with tracker.explaining(), new_folder() as folder:
        manifest, threshold, embeddings = assemble(tracker, trained, candidate, folder, request.sensitivity)
        patients = copy_memory(tracker, comparison, folder)
        cohort, jobs = manifest.study.cohort, [run.data.tags["bus.key"] for run in trained.runs]
        tags = VersionTags(
            encoder=candidate.encoder,
            head=candidate.head,
            comparison=comparison,
            validation_auc=candidate.validation_auc,
            simulated=manifest.simulated,
            needs_mask=manifest.encoder.needs_mask,
            identity=digest(
                MODEL_FORMAT, jobs, candidate.head, threshold.target, cohort.classes, cohort.organ, patients
            ),
            study=manifest.study.run_id,
            data=cohort.fingerprint,
        )
        check_columns(manifest, embeddings[0], candidate.comparison.scans)
        manifest.write(folder)
        predictor = Predictor(folder, checked=False)
        repeated = check_reproduces(predictor, candidate, embeddings)
        with registry.locked():
            version, headline = register(registry, folder, predictor, tags)
            objection = ""
            if not request.force and version != registry.champion():
                objection = (
                    _taken_back(registry, version, tags)
                    or (SIMULATED if tags.simulated and not request.allow_demo else "")
                    or ("" if repeated else _unchecked(manifest))
                    or weak_evidence(candidate, threshold, request.minimum_auc)
                    or (NO_PATIENT_RECORD if patients is None else "")
                    or _against_champion(registry, tags)
                )
            registry.place(version, objection)

    uri = f"models:/{request.name}@{CHALLENGER if objection else CHAMPION}"
    lines = [headline, *_details(manifest, candidate, repeated), verdict(objection), uri]
    return Registered(uri, version, objection, "\n".join(lines))


def weak_evidence(candidate: Candidate, threshold: Threshold, minimum_auc: float) -> str:
    """Why the test scans do not show that the model works, or "". The validation AUC chose it, and so is biased."""
    classes, test = candidate.comparison.facts.cohort.classes, candidate.scores("test")
    for label, name in enumerate(classes):
        if (groups := test.loc[test["label"] == label, "group"].nunique()) < MIN_GROUPS:
            return (
                f"there is too little evidence. It was tested on {count(groups, f'{name} group')} (patients, where "
                f"they are known), and a champion needs {MIN_GROUPS} of each class. Add patients, or pass --force."
            )
    if not (auc := held_out_auc(candidate)):
        return "no test fold has both classes, so it has no test AUC. Choose other folds, or pass --force."
    if (auc.value if auc.low is None else auc.low) < minimum_auc:
        return f"the lower bound of its test AUC, {auc}, is below the minimum of {minimum_auc} (--minimum-auc)."
    if shortfall := threshold.shortfall(classes[1]):
        return f"{shortfall}. Add patients, ask for less with --sensitivity, or pass --force."
    return ""


def _unchecked(manifest: Manifest) -> str:
    """Our own encoders are tested to embed a scan alone as they do in a batch. Nothing says so of a plug-in."""
    if not any(part.kind == "plugin" for part in manifest.encoder.parts):
        return ""
    return (
        "its encoder is a plug-in, and the study's scans are not here to check that it repeats their scores. "
        "Promote it in the project that ran the study, or pass --force."
    )


def _taken_back(registry: Registry, version: str, tags: VersionTags) -> str:
    """A version that lost the alias does not regain it by itself, nor do its weights under another threshold."""
    twins = [number for number, other in registry.versions().items() if other and other.training == tags.training]
    for twin in [version] if registry.champion() in twins else twins:
        if registry.was_rolled_back(twin):
            cause = ROLLED_BACK if twin == version else f"its weights were rolled back, as version {twin}"
            return f"{cause}. Pass --force to make it the champion all the same."
        if twin in registry.champions():
            return f"it was the champion before, as version {twin}, and was replaced. Pass --force to bring it back."
    return ""


def _against_champion(registry: Registry, tags: VersionTags) -> str:
    if not (version := registry.champion()):
        return ""
    champion = registry.versions()[version]
    if champion and champion.simulated and not tags.simulated:
        return ""
    if not champion or champion.comparison != tags.comparison:
        return (
            f"the champion, version {version}, was validated on other scans or folds. "
            "Compare the two with `bus evaluate`, then pass --force or move the alias."
        )
    if tags.needs_mask and not champion.needs_mask:
        return f"it needs masks, and the champion, version {version}, does not. Pass --force if its users have them."
    if tags.validation_auc < champion.validation_auc:
        return f"the champion, version {version}, has a higher validation AUC ({champion.validation_auc:.3f})."
    return ""


def _details(manifest: Manifest, candidate: Candidate, repeated: int) -> list[str]:
    facts, measured = manifest.study, manifest.measured
    assert measured
    needs = ["a mask"] * manifest.encoder.needs_mask + [f"the value of {name}" for name in manifest.encoder.columns]
    lines = [
        f"It comes from the study '{facts.name}' (run {facts.run_id}), on {len(candidate.comparison.scans)} scans of "
        f"{series(source.name for source in manifest.sources)}, and was chosen on validation scans.",
        f"On the study's test scans: {', '.join(f'{figure.name} {figure}' for figure in measured.figures)}.",
        measured.threshold,
        f"From their files, it repeats the study's scores of {count(repeated, 'scan')}."
        if repeated
        else "The study's scans are not in this project, so only the head's scores were checked against the study's.",
    ]
    if needs:
        lines.append(f"It needs {series(needs)} with every scan.")
    if other := candidate.passed_over:
        lines.append(
            f"{other} has a higher validation AUC, but needs a mask with every scan. If the model's users have masks, "
            f"pass --encoder {shlex.quote(other)}."
        )
    if anonymous := without_patient_ids(candidate.comparison.scans, manifest.sources):
        lines.append(anonymous)
    if NO_VARIANTS in measured.cautions:
        lines.append(NO_VARIANTS)
    return lines
