"""Runs a study from its settings to its report. An executor decides where the work is done."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from bus_core.config import StudyConfig, read_study
from bus_core.encoders.job import missing_trunks
from bus_core.errors import BusError, Halt, explaining_os_errors
from bus_core.reporting.build import Report
from bus_core.study.plan import make_plan
from bus_core.study.study import Study, open_study
from bus_core.tracking.lifecycle import reason
from bus_core.utils.folders import expanded, report_folder
from bus_core.utils.progress import say

if TYPE_CHECKING:
    from bus_core.study.worker import Worker


class Task(NamedTuple):
    """A piece of work that can be sent to another machine. It holds scan ids, never file names or patient ids."""

    name: str
    run: Callable[[], object]


@dataclass(frozen=True)
class Work:
    """What an executor is given. It runs all trunks, then all jobs, and returns `finish()`."""

    study: Study
    worker: "Worker | None"
    """None if earlier studies have done every job."""
    out: Path | None

    def trunks(self, scans_per_task: int | None = None) -> list[Task]:
        if not (worker := self.worker):
            return []
        scans = self.study.pending[0].scans
        size = scans_per_task or len(scans)
        return [
            Task(f"trunk of {part.title}", partial(worker.fill_trunk, part, scans[row : row + size]))
            for part in missing_trunks(self.study.pending)
            for row in range(0, len(scans), size)
        ]

    def jobs(self) -> list[Task]:
        if not (worker := self.worker):
            return []
        return [Task(job.name, partial(worker.run_job, job)) for job in self.study.pending]

    def failed(self, error: BaseException) -> None:
        """Take note of a task's error. The other tasks go on, unless they would all meet the same obstacle."""
        if isinstance(error, Halt):
            raise error
        say(f"Failed: {reason(error)}")

    def finish(self) -> Report:
        return self.study.finish(self.out)


Executor = Callable[[Work], Report]


def in_this_process(work: Work) -> Report:
    for task in (*work.trunks(), *work.jobs()):
        try:
            task.run()
        except Exception as error:
            work.failed(error)
    return work.finish()


def run_study(
    config: StudyConfig | str | Path,
    out: str | Path | None = None,
    *,
    executor: Executor = in_this_process,
    command: str = "",
    launcher: str = "",
) -> Report:
    """Train and test what earlier studies have not, record it in MLflow, and write the report.

    Args:
        config: The settings, or a study's YAML file.
        out: The report's folder; reports/EXPERIMENT if not given.
        executor: Runs the tasks. `flows.run.run_study` passes one that shows them in Prefect.
        command: The command line that the report's Methods quote.
        launcher: The id of the run that `mlflow run` has opened for this study.

    Returns:
        The report: its `page`, and the tables `results` and `predictions`.

    Raises:
        BusError: For a mistake in the settings or the data. If only some jobs failed, it is a `JobsFailed`, whose
            `report` has the others.

    Example:
        run_study(StudyConfig(data="busi", encoders=["dinov2", "clinical"], folds=5)).results
    """
    with explaining_os_errors():
        if isinstance(config, str | Path):
            config = read_study(expanded(config))
        if not isinstance(config, StudyConfig):
            raise BusError(f"A study is a StudyConfig or a YAML file, not a {type(config).__name__}.")
        plan = make_plan(config)
        folder = report_folder(out)
        with open_study(plan, command, launcher) as study:
            study.remember_scans()
            return executor(Work(study, study.prepare() if study.pending else None, folder))
