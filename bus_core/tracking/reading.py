"""Reads a comparison back from the tracking server alone."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any

import pandas as pd
from mlflow.entities import Run

from bus_core import cautions
from bus_core.config import Repeat
from bus_core.errors import BusError, public_errors
from bus_core.formats.run import RESULTS, SCANS, STUDY, StudyRecord
from bus_core.results.comparison import Comparison, StudyMetadata
from bus_core.results.rows import COLUMNS, JOB_TABLES, STUDY_TABLES, FailureRow, HeadRow, OriginRow, probability_fields
from bus_core.tracking.joining import Attempt, Joined, is_finished, join
from bus_core.tracking.tracker import Tracker

Columns = dict[str, list[Any]]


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
    """The study whose scans and folds these are."""
    attempts: list[Attempt]
    results: dict[str, dict[str, Columns]]
    """The tables of each finished job, by run id."""
    studies: list[str]
    """The run ids of the anchor and of all studies that join it."""

    def trained(self, encoder: str, head: str) -> TrainedHead:
        """Where the models of a head that has finished every fold are stored."""
        attempt = next(attempt for attempt in self.attempts if (attempt.encoder, attempt.head) == (encoder, head))
        runs = list(attempt.finished.values())
        tables = [self.results[run.info.run_id]["heads"] for run in runs]
        rows = [HeadRow(**{name: values[t["head"].index(head)] for name, values in t.items()}) for t in tables]
        return TrainedHead(runs, rows, attempt.record.spec, attempt.study.facts)


def read_comparison(tracker: Tracker, run_id: str = "") -> Recorded:
    """The study `run_id`, or the latest one, joined by all others on the same scans and folds."""
    with tracker.explaining(), ThreadPoolExecutor(4) as pool:
        parents = [run for run in tracker.search(kind="study") if "bus.comparison" in run.data.tags]
        anchor = _anchor(tracker, parents, run_id)
        key = anchor.data.tags["bus.comparison"]
        others = [run for run in parents if run.info.run_id != anchor.info.run_id]
        related = sorted((run for run in others if run.data.tags["bus.comparison"] == key), key=_preference)
        studies = list(pool.map(partial(_study, tracker), [anchor, *related]))
        joined = join(studies, tracker.search(kind="job", comparison=key))
        runs = {run.info.run_id: run for attempt in joined.shown + joined.repeats for run in attempt.finished.values()}
        documents = pool.map(lambda run: tracker.document(run, RESULTS)["tables"], runs.values())
        results = dict(zip(runs, documents, strict=True))
        stored = tracker.document(anchor, SCANS)
        for name, option in (("comparators", "--scores"), ("subgroups", "--subgroup")):
            # A later study of the same sheet need not name them again.
            holders = [study for study in studies if name in study.tables]
            holder = next((study for study in holders if study.inputs == studies[0].inputs), None)
            if holder and holder is not studies[0]:
                table = tracker.document(tracker.client.get_run(holder.facts.run_id), SCANS)[name]
                # Format 2 stored every column of the sheet as a comparator, also those that nobody had named.
                stored[name] = table if name != "comparators" or "kind" in table else {}
            elif holders and not holder:
                joined.notes.append(cautions.study.option_outdated(option))
    for option in ("sensitivity", "prevalence", "margin"):
        setter = next((study for study in studies if option in study.given), studies[0])
        setattr(studies[0].facts, option, getattr(setter.facts, option))

    tables = {name: _table(stored.get(name, {}), row) for name, row in STUDY_TABLES.items()}
    tables |= _job_tables(joined.shown, results)
    if tables["folds"].empty:
        tables["folds"] = _folds_of_predictions(tables["predictions"], tables["scans"])
    tables["repeats"] = _repeats(joined.repeats, results)
    if not (target := studies[0].facts.cohort.target).is_binary:
        # The study that stored a result may have had another --positive.
        for table in (tables["predictions"], tables["repeats"]):
            table["probability"] = [probability_fields(own, target.positive_label)[0] for own in table["probabilities"]]
    comparison = Comparison(
        facts=_metadata(studies[0].facts, joined, unrelated=len(others) - len(related)),
        origins=pd.DataFrame(map(_origin, joined.shown), columns=COLUMNS["origins"]),
        failures=_failures(joined.failed),
        **tables,
    )
    return Recorded(comparison, anchor, joined.shown, results, [study.facts.run_id for study in studies])


def _study(tracker: Tracker, run: Run) -> StudyRecord:
    study = StudyRecord.model_validate(tracker.document(run, STUDY))
    study.facts.run_id = run.info.run_id
    study.facts.date = datetime.fromtimestamp(run.info.start_time / 1000, UTC).date().isoformat()
    return study


def _preference(run: Run) -> tuple[bool, ...]:
    """A control or a demo does not displace a real study, nor a study that was cut short one that ended."""
    tags = run.data.tags
    return "bus.ended" not in tags, tags["bus.simulated"] == "true", "bus.shuffled" in tags


@public_errors()
def _anchor(tracker: Tracker, parents: list[Run], run_id: str) -> Run:
    if run_id:
        run = tracker.client.get_run(run_id)
        if run.data.tags.get("bus.kind") not in ("study", "evaluation") or "bus.comparison" not in run.data.tags:
            raise BusError(f"Run {run_id} is not a study. Give the id of a parent run.")
        if run.info.experiment_id != tracker.experiment_id:
            raise BusError(f"Run {run_id} is not in the experiment {tracker.experiment!r}. Leave out --experiment.")
        return run
    candidates = sorted(parents, key=_preference) or list(filter(is_finished, tracker.search(kind="evaluation")))
    if not candidates:
        raise BusError(f"The experiment {tracker.experiment!r} holds no study. Start one with `bus run`.")
    return candidates[0]


def _metadata(own: StudyMetadata, joined: Joined, unrelated: int) -> StudyMetadata:
    attempts = joined.shown + joined.failed
    studies = [own, *(attempt.study.facts for attempt in attempts)]
    notes = [*dict.fromkeys(note for facts in studies for note in facts.notes), *joined.notes]
    if unrelated and own.protocol != "external":
        notes.append(cautions.study.unrelated_studies(unrelated))
    descriptions: dict[str, str] = {}
    for attempt in attempts:
        descriptions.setdefault(attempt.encoder, attempt.study.facts.encoders[attempt.encoder])
    return own.model_copy(
        update={
            "encoders": descriptions,
            "command": "\n".join(dict.fromkeys(facts.command for facts in reversed(studies))),
            "notes": notes,
        }
    )


def _origin(attempt: Attempt) -> OriginRow:
    runs = list(attempt.finished.values())
    code = ", ".join(dict.fromkeys(run.data.tags["bus.code"] for run in runs))
    params = sorted(runs[0].data.params.items())
    recipe = [f"{name.partition('.')[2]} = {value}" for name, value in params if name.startswith("fine_tuning.")]
    ids = tuple(run.info.run_id for run in runs)
    return OriginRow(attempt.encoder, attempt.head, code, ", ".join(recipe), attempt.record.needs_mask, ids)


def _failures(attempts: list[Attempt]) -> pd.DataFrame:
    rows = [
        FailureRow(attempt.encoder, fold, tags.get("bus.reason", "it did not finish"), tags.get("bus.head", repeat))
        for attempt in attempts
        for repeat in [attempt.head if attempt.head in attempt.record.repeats else ""]
        for fold, run in enumerate(attempt.runs, start=1)
        if not (run and is_finished(run))
        for tags in [run.data.tags if run else {"bus.reason": "it did not start"}]
    ]
    return pd.DataFrame(rows, columns=COLUMNS["failures"]).drop_duplicates(["encoder", "fold", "head"])


def _table(stored: Columns, row: Any) -> pd.DataFrame:
    """The stored columns of a type of row. A field that an older run lacks gets its default."""
    count = len(stored.get(row._fields[0], []))
    return pd.DataFrame({name: stored.get(name) or [row._field_defaults.get(name)] * count for name in row._fields})


def _job_tables(attempts: list[Attempt], results: dict[str, dict[str, Columns]]) -> dict[str, pd.DataFrame]:
    """The rows of the heads that are shown. A run may also hold heads whose results a later study has replaced."""
    wanted: dict[tuple[str, int, str], set[str]] = {}
    for attempt in attempts:
        for fold, run in attempt.finished.items():
            wanted.setdefault((attempt.encoder, fold, run.info.run_id), {"encoder"}).add(attempt.head)
    tables = {}
    for name, row in JOB_TABLES.items():
        parts = []
        for (encoder, fold, run_id), heads in wanted.items():
            if name in results[run_id]:
                table = _table(results[run_id][name], row).assign(encoder=encoder, fold=fold)
                parts.append(table[table["head"].isin(heads)] if "head" in table else table)
        tables[name] = pd.concat(parts or [pd.DataFrame()], ignore_index=True).reindex(columns=COLUMNS[name])
    # Every fold repeats its heads, and every job of an encoder and fold repeats what is known of the encoder.
    distinct = {"heads": "head", "curves": "head context fold epoch", "dice": "scan", "lesion_scores": "fold scan"}
    for name, keys in distinct.items():
        tables[name] = tables[name].drop_duplicates(["encoder", *keys.split()], ignore_index=True)
    return tables


def _repeats(attempts: list[Attempt], results: dict[str, dict[str, Columns]]) -> pd.DataFrame:
    """The predictions of further seeds and sweep points, under the name of the head that each repeats."""
    points = pd.DataFrame(
        [(a.encoder, a.head, *a.record.repeats[a.head].model_dump().values()) for a in attempts],
        columns=["encoder", "name", *Repeat.model_fields],
    )
    predictions = _job_tables(attempts, results)["predictions"].rename(columns={"head": "name"})
    return (points.merge(predictions) if attempts else pd.DataFrame()).reindex(columns=COLUMNS["repeats"])


def _folds_of_predictions(predictions: pd.DataFrame, scans: pd.DataFrame) -> pd.DataFrame:
    """Evaluations and format 1 store no folds. A fold trained on every group that it did not score."""
    scored = predictions[COLUMNS["folds"]].drop_duplicates()
    tables = [scored]
    for fold, rows in scored.groupby("fold"):
        groups = scans["group"][scans["scan"].isin(rows["scan"])]
        tables.append(scans.loc[~scans["group"].isin(groups), ["scan"]].assign(fold=fold, split="train"))
    return pd.concat(tables, ignore_index=True)
