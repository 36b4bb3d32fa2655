"""Decides which results count when several studies share their scans and folds."""

from dataclasses import dataclass

from mlflow.entities import Run

from bus_core import cautions
from bus_core.cautions import Caution
from bus_core.formats.run import EncoderRecord, StudyRecord


@dataclass(frozen=True, eq=False)
class Attempt:
    """One study's results for one encoder and head."""

    encoder: str
    head: str
    runs: list[Run | None]
    """For each fold its finished run, or else the last one that was started."""
    study: StudyRecord

    @property
    def method(self) -> str:
        return f"{self.encoder} with {self.head}"

    @property
    def record(self) -> EncoderRecord:
        return self.study.encoders[self.encoder]

    @property
    def finished(self) -> dict[int, Run]:
        return {fold: run for fold, run in enumerate(self.runs, start=1) if run and is_finished(run)}

    @property
    def is_complete(self) -> bool:
        return len(self.finished) == len(self.runs)


@dataclass(frozen=True)
class Joined:
    shown: list[Attempt]
    failed: list[Attempt]
    """The attempts whose missing folds the report names."""
    notes: list[Caution]
    repeats: list[Attempt]
    """The further seeds and sweep points of the shown heads, from the first study that has any."""


def is_finished(run: Run) -> bool:
    return run.info.status == "FINISHED"


def join(studies: list[StudyRecord], jobs: list[Run]) -> Joined:
    """`studies` starts with the one that the report is about, and an earlier place wins.

    Complete results win over incomplete ones, and all heads of an encoder come from the same embeddings.
    """
    # The last run for a key wins: its newest finished one, if it has one.
    ordered = sorted(jobs, key=lambda run: (is_finished(run), run.info.start_time))
    by_key = {key: run for run in ordered for key in run.data.tags["bus.key"].split()}
    everything = [
        Attempt(encoder, head, [by_key.get(key) for key in keys], study)
        for study in studies
        for encoder, record in study.encoders.items()
        for head, keys in record.results.items()
    ]
    repeats = [attempt for attempt in everything if attempt.head in attempt.record.repeats]
    everything = [attempt for attempt in everything if attempt.head not in attempt.record.repeats]
    present_inputs = set(studies[0].inputs)
    attempts = [attempt for attempt in everything if present_inputs.issuperset(attempt.record.inputs)]

    embeddings: dict[str, str] = {}
    chosen: dict[str, Attempt] = {}
    for attempt in sorted(attempts, key=lambda attempt: not attempt.is_complete):
        own = attempt.record.embeddings
        if attempt.finished and embeddings.setdefault(attempt.encoder, own) == own:
            chosen.setdefault(attempt.method, attempt)

    def is_reported(attempt: Attempt) -> bool:
        if attempt.study is studies[0]:
            return True
        if shown := chosen.get(attempt.method):
            return shown is attempt
        return any(run and run.info.status == "FAILED" for run in attempt.runs)

    def repeats_a_shown_head(attempt: Attempt) -> bool:
        head = attempt.record.repeats[attempt.head].head
        shown = chosen.get(f"{attempt.encoder} with {head}")
        return shown is not None and shown.record.results[head] == attempt.record.results[head]

    repeats = list(filter(repeats_a_shown_head, repeats))
    repeats = [attempt for attempt in repeats if attempt.study is repeats[0].study]
    notes = []
    if withdrawn := {attempt.encoder for attempt in everything if attempt.finished} - {a.encoder for a in attempts}:
        notes.append(cautions.study.results_of_other_inputs(sorted(withdrawn)))
    if outdated := {a.method for a in attempts if a.finished and a.method not in chosen}:
        notes.append(cautions.study.results_of_other_embeddings(sorted(outdated)))
    if older := [a.method for a in attempts if a.study is studies[0] and chosen.get(a.method, a) is not a]:
        notes.append(cautions.study.earlier_results_shown(older))
    return Joined(
        shown=[attempt for attempt in attempts if chosen.get(attempt.method) is attempt],
        failed=[attempt for attempt in attempts + repeats if not attempt.is_complete and is_reported(attempt)],
        notes=notes,
        repeats=[attempt for attempt in repeats if attempt.is_complete],
    )
