"""Reads a comparison back from the tracking server alone."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pandas as pd
from mlflow.entities import Run

from bus_core.errors import BusError
from bus_core.results.comparison import Comparison, StudyMetadata
from bus_core.results.rows import COLUMNS, JOB_TABLES, HeadRow
from bus_core.tracking.tracker import Tracker
from bus_core.tracking.writing import RESULTS, SCANS, STUDY


@dataclass(frozen=True)
class EncoderResults:
    """The heads of one encoder that a comparison takes from one study."""

    encoder: str
    heads: list[str]
    jobs: list[Run | None]
    """For each fold its finished run, or else the last attempt, if there was one."""
    study: dict[str, Any]

    @property
    def is_whole(self) -> bool:
        return all(run and is_finished(run) for run in self.jobs)


@dataclass(frozen=True)
class TrainedHead:
    runs: list[Run]
    rows: list[HeadRow]
    """A run and a row for each fold."""
    encoder: dict[str, Any]
    """The stored `EncoderSpec`."""
    study: StudyMetadata


@dataclass(frozen=True)
class Recorded:
    comparison: Comparison
    anchor: Run
    shares: list[EncoderResults]
    results: dict[str, dict[str, Any]]
    """The document of each finished job, by run id."""

    @property
    def shuffled(self) -> bool:
        """Whether the labels were randomly permuted."""
        return self.shares[0].study["shuffled"]

    def trained(self, encoder: str, head: str) -> "TrainedHead":
        """Where the models of a head that has finished every fold are stored."""
        share = next(s for s in self.shares if s.is_whole and s.encoder == encoder and head in s.heads)
        runs = [run for run in share.jobs if run]
        tables = [self.results[run.info.run_id]["tables"]["heads"] for run in runs]
        rows = [HeadRow(**{name: values[t["head"].index(head)] for name, values in t.items()}) for t in tables]
        return TrainedHead(runs, rows, share.study["encoders"][encoder]["spec"], StudyMetadata(**share.study["facts"]))


def read_comparison(tracker: Tracker, run_id: str = "") -> Recorded:
    """The study `run_id`, or the latest one, joined by all others on the same scans and folds.

    Where studies disagree on an encoder or a head, the later one counts, so no job counts twice.
    """
    with tracker.explaining(), ThreadPoolExecutor(4) as pool:
        parents = [run for run in tracker.search(kind="study") if "bus.comparison" in run.data.tags]
        anchor = _anchor(tracker, parents, run_id)
        key = anchor.data.tags["bus.comparison"]
        others = [run for run in parents if run.info.run_id != anchor.info.run_id]
        # A study that was cut short does not displace one that ended.
        kin = sorted((run for run in others if run.data.tags["bus.comparison"] == key), key=_was_cut_short)
        studies = list(pool.map(lambda run: tracker.document(run, STUDY), [anchor, *kin]))
        shares = _shares(studies, tracker.search(kind="job", comparison=key))
        finished = {run.info.run_id: run for share in shares for run in share.jobs if run and is_finished(run)}
        documents = pool.map(lambda run: tracker.document(run, RESULTS), finished.values())
        results = dict(zip(finished, documents, strict=True))
        scans = pd.DataFrame(tracker.document(anchor, SCANS)["scans"])

    facts = _facts(shares, left_out=len(others) - len(kin))
    failures = [
        (share.encoder, fold, run.data.tags.get("bus.reason", "it did not finish") if run else "it did not start")
        for share in shares
        for fold, run in enumerate(share.jobs, start=1)
        if not (run and is_finished(run))
    ]
    comparison = Comparison(
        facts=facts,
        scans=scans,
        failures=pd.DataFrame(failures, columns=["encoder", "fold", "reason"]).drop_duplicates(["encoder", "fold"]),
        **_tables(shares, results),
    )
    return Recorded(comparison, anchor, shares, results)


def is_finished(run: Run) -> bool:
    return run.info.status == "FINISHED"


def _was_cut_short(run: Run) -> bool:
    return "bus.ended" not in run.data.tags


def _anchor(tracker: Tracker, parents: list[Run], run_id: str) -> Run:
    if run_id:
        run = tracker.client.get_run(run_id)
        if run.data.tags.get("bus.kind") not in ("study", "evaluation") or "bus.comparison" not in run.data.tags:
            raise BusError(f"Run {run_id} is not a study. Give the id of a parent run.")
        if run.info.experiment_id != tracker.experiment_id:
            raise BusError(f"Run {run_id} is not in the experiment {tracker.experiment!r}. Leave out --experiment.")
        return run
    candidates = sorted(parents, key=_was_cut_short) or list(filter(is_finished, tracker.search(kind="evaluation")))
    if not candidates:
        raise BusError(f"The experiment {tracker.experiment!r} holds no study. Start one with `bus run`.")
    return candidates[0]


def _shares(studies: list[dict[str, Any]], jobs: list[Run]) -> list[EncoderResults]:
    # The last entry for a key wins: its newest finished run if it has one.
    ordered = sorted(jobs, key=lambda run: (is_finished(run), run.info.start_time))
    by_key = {run.data.tags["bus.key"]: run for run in ordered}
    embeddings: dict[str, str] = {}
    taken: set[tuple[str, str]] = set()
    shares = []
    for study in studies:
        for encoder, entry in study["encoders"].items():
            runs = [by_key.get(key) for key in entry["jobs"]]
            statuses = {run.info.status for run in runs if run}
            heads = [head for head in entry["heads"] if (encoder, head) not in taken]
            if not heads or embeddings.get(encoder, entry["embeddings"]) != entry["embeddings"]:
                continue
            if "FINISHED" in statuses:  # Only results displace results.
                embeddings[encoder] = entry["embeddings"]
                taken |= {(encoder, head) for head in heads}
            if study is studies[0] or statuses & {"FINISHED", "FAILED"}:
                shares.append(EncoderResults(encoder, heads, runs, study))
    return shares


def _facts(shares: list[EncoderResults], left_out: int) -> StudyMetadata:
    studies = [StudyMetadata(**share.study["facts"]) for share in shares]
    notes = list(dict.fromkeys(note for facts in studies for note in facts.notes))
    if left_out and studies[0].protocol != "external":
        notes.append(f"Studies on other scans or folds are not part of this report ({left_out} in the experiment).")
    return studies[0].model_copy(
        update={
            "encoders": {
                share.encoder: facts.encoders[share.encoder] for share, facts in zip(shares, studies, strict=True)
            },
            "command": "\n".join(dict.fromkeys(facts.command for facts in reversed(studies))),
            "notes": notes,
        }
    )


def _tables(shares: list[EncoderResults], results: dict[str, dict[str, Any]]) -> dict[str, pd.DataFrame]:
    tables = {}
    for name, kind in JOB_TABLES.items():
        columns: dict[str, list[Any]] = {column: [] for column in COLUMNS[name]}
        for share in shares:
            for fold, run in enumerate(share.jobs, start=1):
                if table := run and results.get(run.info.run_id, {}).get("tables", {}).get(name):
                    count = len(next(iter(table.values())))
                    defaults = {column: [value] * count for column, value in kind._field_defaults.items()}
                    table = defaults | table | {"encoder": [share.encoder] * count, "fold": [fold] * count}
                    wanted = {*share.heads, "encoder"}
                    rows = [row for row, head in enumerate(table.get("head", ["encoder"] * count)) if head in wanted]
                    for column, values in columns.items():
                        values += table[column] if len(rows) == count else [table[column][row] for row in rows]
        tables[name] = pd.DataFrame(columns)
    # Every fold repeats its heads, and every share of an encoder its curve and map.
    for name, keys in {"heads": "head", "curves": "head context fold epoch", "maps": "scan"}.items():
        tables[name] = tables[name].drop_duplicates(["encoder", *keys.split()], ignore_index=True)
    return tables
