"""Decides which results count when several studies share their scans and folds."""

from dataclasses import dataclass

from mlflow.entities import Run

from bus_core.results.study import EncoderRecord, StudyRecord
from bus_core.utils.text import series


@dataclass(frozen=True, eq=False)
class Attempt:
    """One study's results for one encoder and head."""

    encoder: str
    head: str
    runs: list[Run | None]
    """For each fold its finished run, or else the last one that was started."""
    study: StudyRecord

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
    """Those whose missing folds the report names."""
    notes: list[str]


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
    present_inputs = set(studies[0].inputs)
    attempts = [attempt for attempt in everything if present_inputs.issuperset(attempt.record.inputs)]

    embeddings: dict[str, str] = {}
    chosen: dict[tuple[str, str], Attempt] = {}
    for attempt in sorted(attempts, key=lambda attempt: not attempt.is_complete):
        own = attempt.record.embeddings
        if attempt.finished and embeddings.setdefault(attempt.encoder, own) == own:
            chosen.setdefault((attempt.encoder, attempt.head), attempt)

    def is_reported(attempt: Attempt) -> bool:
        if attempt.study is studies[0]:
            return True
        if shown := chosen.get((attempt.encoder, attempt.head)):
            return shown is attempt
        return any(run and run.info.status == "FAILED" for run in attempt.runs)

    notes = []
    if withdrawn := {attempt.encoder for attempt in everything if attempt.finished} - {a.encoder for a in attempts}:
        notes.append(
            f"Earlier results of {series(sorted(withdrawn))} are left out: the masks or columns that they used "
            "differ from this study's, or were not recorded. Run those encoders again."
        )
    if outdated := {f"{a.encoder} with {a.head}" for a in attempts if a.finished and (a.encoder, a.head) not in chosen}:
        notes.append(
            f"Earlier results of {series(sorted(outdated))} are left out: the encoder's settings, code or device have "
            "changed since. Run those heads again."
        )
    own_attempts = [attempt for attempt in attempts if attempt.study is studies[0]]
    if older := [f"{a.encoder} with {a.head}" for a in own_attempts if chosen.get((a.encoder, a.head), a) is not a]:
        notes.append(f"This study did not finish {series(older)}. The results of an earlier study are shown instead.")
    return Joined(
        shown=[attempt for attempt in attempts if chosen.get((attempt.encoder, attempt.head)) is attempt],
        failed=[attempt for attempt in attempts if not attempt.is_complete and is_reported(attempt)],
        notes=notes,
    )
