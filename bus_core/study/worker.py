"""The two kinds of work in a study. They run here or on a Dask worker, and see ids, never files."""

import threading
from dataclasses import dataclass

import pandas as pd

from bus_core.cache.bucket import Bucket
from bus_core.cache.files import lock
from bus_core.encoders.spec import Part
from bus_core.encoders.trunks import Trunk
from bus_core.errors import halting_on_full_disk
from bus_core.study.job import compute
from bus_core.study.plan import Job
from bus_core.study.recording import job_params
from bus_core.tracking import writing
from bus_core.tracking.lifecycle import open_run
from bus_core.tracking.tracker import Tracker
from bus_core.utils.progress import say

# PyTorch has one random generator and one thread pool for each process.
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Worker:
    tracker: Tracker
    parent: str
    comparison: str
    data_tags: dict[str, str]
    bucket: Bucket | None

    def fill_trunk(self, part: Part, scans: pd.DataFrame) -> int:
        with _one_at_a_time, halting_on_full_disk():
            return Trunk(part, scans, self.bucket).fill()

    def run_job(self, job: Job) -> None:
        tracker = self.tracker
        with _one_at_a_time, tracker.explaining(), lock(tracker.uri, tracker.experiment_id, job.key):
            if any(run.info.status == "FINISHED" for run in tracker.search(key=job.key)):
                return  # Another study got there first.
            say(f"Training {job.name}.")
            tags = {"kind": "job", "key": job.key, "comparison": self.comparison}
            with open_run(tracker, job.name, tags, self.parent) as run_id:
                tracker.log(run_id, job_params(job), tags=self.data_tags)
                outcome = compute(job, self.bucket)
                writing.record_outcome(tracker, run_id, outcome, job.scans)
