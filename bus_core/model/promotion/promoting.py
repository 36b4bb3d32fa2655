"""`bus promote`: registers a study's best model, and decides whether it becomes the champion."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bus_core.cache.files import digest
from bus_core.errors import BusError, explaining_os_errors
from bus_core.evaluation.cases import unit_numbers
from bus_core.formats.model import FORMAT, VersionTags
from bus_core.model.inference.ensemble import Ensemble
from bus_core.model.promotion.assembly import assemble, read_fingerprints
from bus_core.model.promotion.gates import against_champion, check_reproduces, taken_back, weak_evidence
from bus_core.model.registration import Registered, register
from bus_core.model.request import Promotion
from bus_core.model.scans import check_columns
from bus_core.runtime import Device
from bus_core.thresholds.candidate import Candidate, choose
from bus_core.tracking.reading import read_comparison
from bus_core.tracking.registry import Registry
from bus_core.tracking.tracker import connect
from bus_core.utils.text import count, series


@explaining_os_errors()
def promote(name: str = "", **options: Any) -> Registered:
    """Register a study's best model, and make it the champion if it passes the gates.

    Args:
        name: The registered model.
        **options: Those of `bus promote`: `experiment`, `run`, `encoder`, `head`, `sensitivity`, `minimum_auc`,
            `allow_demo` and `force`.

    Example:
        load_model(promote(name="lesions", encoder="hog").uri)
    """
    request = Promotion.checked({"name": name, **options}, "The options")
    tracker = connect(request.experiment, beside_run=request.run)
    recorded, registry = read_comparison(tracker, request.run), Registry(tracker, request.name)
    if recorded.comparison.facts.shuffled:
        raise BusError("That study's labels were shuffled, so its models are worthless. Name another with --run.")
    candidate = choose(recorded.comparison, request.encoder, request.head)
    trained, key = recorded.trained(candidate.encoder, candidate.head), recorded.anchor.data.tags["bus.comparison"]

    with tracker.explaining(), tempfile.TemporaryDirectory(prefix="bus-", ignore_cleanup_errors=True) as scratch:
        fingerprints, patients = read_fingerprints(tracker, key, trained)
        files, threshold, embeddings = assemble(
            tracker, trained, candidate, fingerprints, Path(scratch), request.sensitivity
        )
        model, cohort = Ensemble(files, Device.choose()), candidate.comparison.facts.cohort
        check_columns(model, embeddings[0], candidate.comparison.scans)
        repeated = check_reproduces(model, candidate, embeddings)
        jobs = [run.data.tags["bus.key"] for run in trained.runs]
        tags = VersionTags(
            encoder=candidate.encoder,
            head=candidate.head,
            comparison=key,
            validation_auc=candidate.validation_auc,
            simulated=cohort.simulated,
            needs_mask=model.encoder.needs_mask,
            identity=digest(
                FORMAT,
                jobs,
                candidate.head,
                files.manifest.sensitivity,
                cohort.classes,
                cohort.organ,
                cohort.positive,
                patients,
            ),
            study=trained.study.run_id,
            data=cohort.fingerprint,
        )

        def gates(version: str) -> Iterator[str]:
            yield from taken_back(registry, version, tags)
            # Our own encoders are tested to embed a scan alone as they do in a batch. Nothing says so of a plug-in.
            if not repeated and any(part.kind == "plugin" for part in model.encoder.parts):
                yield (
                    "its encoder is a plug-in, and the study's scans are not here to check that it repeats their "
                    "scores. Promote it in the project that ran the study, or pass --force."
                )
            yield from weak_evidence(candidate, threshold, request.minimum_auc)
            if patients is None:
                yield (
                    "its patients' ids stay in the folder in which its study ran, so `bus evaluate` could not leave "
                    "them out. Promote it there, or repeat the study here (its jobs are reused), or pass --force."
                )
            yield from against_champion(registry, tags)

        return register(registry, request, files, model, tags, gates, _details(model, candidate, repeated))


def _details(model: Ensemble, candidate: Candidate, repeated: int) -> Iterator[str]:
    study, measured = model.manifest.study, model.manifest.measured
    scans = len(set(unit_numbers(candidate.scans["clip"])))
    yield (
        f"It comes from the study '{study.name}' (run {study.run_id}), on {scans} scans of "
        f"{series(source.name for source in model.manifest.sources)}, and was chosen on validation scans."
    )
    yield f"On the study's test scans: {', '.join(f'{figure.name} {figure}' for figure in measured.figures)}."
    yield measured.threshold
    if repeated:
        yield f"From their files, it repeats the study's scores of {count(repeated, 'scan')}."
    else:
        yield "The study's scans are not in this project, so only the head's scores were checked against the study's."
    values = [f"the value of {name}" for name in model.encoder.columns]
    if needs := ["a mask", *values] if model.encoder.needs_mask else values:
        yield f"It needs {series(needs)} with every scan."
