"""The two kinds of work in a study. They run here or on a Dask worker, and see ids, never files."""

import threading
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import pandas as pd

from bus_core.cache.bucket import Bucket
from bus_core.cache.files import lock
from bus_core.cache.keys import changed_since_import, software_key
from bus_core.data.metadata import CohortMetadata
from bus_core.encoders.feature_cache import FeatureCache, forget_networks
from bus_core.encoders.parts import Part
from bus_core.errors import Halt, halting_on_full_disk
from bus_core.runtime import Device
from bus_core.study.job import compute
from bus_core.study.plan import Job
from bus_core.study.recording import job_params
from bus_core.tracking import writing
from bus_core.tracking.lifecycle import open_run
from bus_core.tracking.tracker import Tracker
from bus_core.utils.progress import say

# PyTorch has one random generator and one thread pool for each process.
_one_at_a_time = threading.Lock()
_PROCESS = uuid.uuid4().hex
_check_device = cache(Device.choose)


@dataclass(frozen=True)
class Worker:
    tracker: Tracker
    parent: str
    comparison: str
    cohort: CohortMetadata
    bucket: Bucket | None
    device: Device
    software: str = field(default_factory=software_key)
    process: str = _PROCESS
    """Device, software version and id of the planning process. A worker must match the first two."""

    def fill_trunk(self, part: Part, scans: pd.DataFrame) -> int:
        with _one_at_a_time, halting_on_full_disk():
            self._match_planner()
            count = FeatureCache(part, scans, self.device, self.bucket).fill()
            forget_networks()
            return count

    def run_job(self, job: Job) -> None:
        tracker = self.tracker
        with _one_at_a_time, tracker.explaining(), lock(tracker.uri, tracker.experiment_id, job.key):
            self._match_planner()
            job = job.without(writing.finished_results(tracker, self.comparison))
            if not job.heads:
                return  # Another study has finished them meanwhile.
            say(f"Training {job.name}.", public=True)
            keys, tags = job.result_keys, {"kind": "job", "comparison": self.comparison}
            with open_run(tracker, job.name, tags | {"key": " ".join(keys.values())}, self.parent) as run_id:
                tracker.log(run_id, job_params(job), tags=writing.data_tags(self.cohort))
                outcome = compute(job, self.bucket)
                failures = outcome.failures
                if not (finished := [keys[head] for head in keys if head not in failures]):
                    raise next(iter(failures.values()))
                tracker.log(run_id, tags={"bus.key": " ".join(finished)})
                writing.record_outcome(tracker, run_id, outcome, job.scans, self.cohort.classes)
            # The other heads are kept. Each failed head gets a failed run of its own, which holds its reason.
            for head, error in failures.items():
                own_tags = tags | {"key": keys[head], "head": head}
                with suppress(Exception), open_run(tracker, f"{job.name}, {head}", own_tags, self.parent):
                    raise error
            if failures:
                raise next(iter(failures.values()))

    def _match_planner(self) -> None:
        """Another process would store its results under keys that stand for the planner's code and device."""
        if self.process == _PROCESS:
            return
        if changed_since_import() or software_key() != self.software:
            raise Halt(
                "A worker runs other code or other library versions than this study. "
                "Install the same versions on every machine, and restart the workers."
            )
        _check_device(self.device.name)
