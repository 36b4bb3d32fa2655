"""A study from start to end, as steps that a flow or a script takes in order."""

import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bus_core.cache.bucket import Bucket
from bus_core.cache.files import cache_dir, digest
from bus_core.data.identity.groups import is_private
from bus_core.data.scan import Scan
from bus_core.data.splits.folds import sides
from bus_core.encoders.job import prepare_parts
from bus_core.errors import BusError, Halt, public_errors
from bus_core.reporting.build import Report, build_report
from bus_core.study.plan import Job, Plan
from bus_core.study.recording import record_study
from bus_core.tracking import writing
from bus_core.tracking.lifecycle import close_abandoned, close_children, open_run
from bus_core.tracking.tracker import Tracker, connect
from bus_core.utils.environment import Environment
from bus_core.utils.machine import return_memory
from bus_core.utils.progress import say
from bus_core.utils.text import count

if TYPE_CHECKING:
    from bus_core.study.worker import Worker


class JobsFailed(BusError):
    def __init__(self, failed: list[Job], report: Report) -> None:
        super().__init__(
            f"{len(failed)} of the jobs failed ({', '.join(job.name for job in failed[:5])}). "
            "The report gives the reasons; the same command repeats only those jobs.",
            public=True,
        )
        self.report = report


@dataclass(frozen=True)
class Study:
    plan: Plan
    tracker: Tracker
    run_id: str
    pending: list[Job]
    """The jobs, each with the heads that no earlier study has finished."""
    orphaned_flows: list[str]
    """Flow runs of studies that were killed."""

    def remember_scans(self) -> None:
        """Store the signatures by which a promoted model knows the scans that it learned from."""
        from bus_core.data.fingerprints import TrainingFingerprints

        cohort, folds = self.plan.cohort, self.plan.folds
        if any(is_private(key) for scan in self.plan.nodes.scans + cohort.normal for key in scan.identities):
            self.tracker.log(self.run_id, tags={"bus.patients": "local"})

        def learned_from(scans: list[Scan]) -> list[Scan]:
            placed = (pair for fold in folds for pair in zip(scans, sides(scans, cohort, fold), strict=True))
            return list({scan.id: scan for scan, side in placed if side in ("train", "validation")}.values())

        def record(others: list[Scan], name: str) -> None:
            learned = {row for fold in folds for rows in (fold.train, fold.validation) for row in rows.tolist()}
            known = replace(cohort, scans=[cohort.scans[row] for row in sorted(learned)] + others)
            writing.record_memory(
                self.tracker, self.run_id, TrainingFingerprints.of(known, private_ids=False).arrays, name
            )

        normal = learned_from(cohort.normal)
        # Promotion reads the newest signatures. Studies on the same folds may differ in their normal scans.
        stored = self.tracker.search(comparison=self.plan.comparison, memory="true")
        key = digest(sorted(scan.id for scan in normal))
        if not stored or (normal and stored[0].data.tags.get("bus.normal") != key):
            record(normal, writing.MEMORY)
            self.tracker.log(self.run_id, tags={"bus.normal": key, "bus.memory": "true"})
        if unlabelled := self.plan.nodes.scans[len(cohort.scans) :]:
            record(normal + learned_from(unlabelled), writing.GRAPH_MEMORY)

    def prepare(self) -> "Worker":
        """The last step that reads the user's files."""
        from bus_core.encoders.needs import tuning_seconds
        from bus_core.study.worker import Worker

        plan, parts = self.plan, {part for job in self.pending for part in job.encoder.parts}
        bucket = Bucket(name) if (name := Environment().shared_bucket) else None
        with public_errors():
            check_space(self.pending)
        prepare_parts(plan.nodes, parts, bucket)
        if seconds := tuning_seconds(self.pending):
            minutes = count(math.ceil(seconds / 60), "minute")
            say(f"Fine-tuning will take about {minutes} on this device if no fold stops early.", public=True)
        if bucket:
            for part in parts:
                part.share_weights(bucket)
        return Worker(self.tracker, self.run_id, plan.comparison, plan.cohort.facts, bucket, plan.jobs[0].device)

    def finish(self, out: Path | None) -> Report:
        """Write the report, and raise JobsFailed if it lacks any job of this study."""
        return_memory()
        close_children(self.tracker, self.run_id)
        self.tracker.log(self.run_id, tags={"bus.ended": "true"})
        report = build_report(self.tracker, out, self.run_id, upload=True)
        finished = writing.finished_results(self.tracker, self.plan.comparison) if self.pending else set()
        if failed := [job for job in self.pending if job.without(finished).heads]:
            raise JobsFailed(failed, report)
        return report


def check_space(jobs: list[Job]) -> None:
    """Tell before a study starts that it will not fit on the disk."""
    from bus_core.encoders.needs import bytes_needed

    cache_dir().mkdir(parents=True, exist_ok=True)
    needed, free = bytes_needed(jobs), shutil.disk_usage(cache_dir()).free
    if needed > free:
        raise Halt(
            f"The study needs about {needed / 1e9:.2f} GB in {cache_dir()}, and {free / 1e9:.2f} GB are free. "
            "Free some space (see `bus cache`), or move the cache with BUS_CACHE_DIR."
        )


@contextmanager
def open_study(plan: Plan, command: str = "", launcher: str = "") -> Iterator[Study]:
    """Open a study's parent run. `launcher` is the run that `mlflow run` made for it."""
    config = plan.config
    tracker = connect(config.experiment, create=True, beside_run=launcher)
    with tracker.explaining():
        if launcher and tracker.client.get_run(launcher).info.experiment_id != tracker.experiment_id:
            launcher = ""
        abandoned = close_abandoned(tracker, launcher)
        finished = writing.finished_results(tracker, plan.comparison)
    pending = [rest for job in plan.jobs if (rest := job.without(finished)).heads]
    encoders = ", ".join(dict.fromkeys(job.encoder.name for job in plan.jobs))
    simulated = " simulated" if plan.cohort.facts.simulated else ""
    say(
        f"{len(plan.cohort.scans)}{simulated} scans, {count(len(plan.jobs), 'job')}, "
        f"{len(pending)} of them still to do. Protocol: {plan.protocol}. Device: {plan.device}.",
        public=True,
    )
    for note in plan.notes:
        say(str(note), public=True)

    with open_run(tracker, f"{config.name}: {encoders}"[:200], {"kind": "study"}, adopt=launcher) as run_id:
        record_study(tracker, run_id, plan, command or "bus run --study study.yaml")
        flows = [run.data.tags["bus.flow"] for run in abandoned if "bus.flow" in run.data.tags]
        yield Study(plan, tracker, run_id, pending, flows)
