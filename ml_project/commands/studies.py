import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ml_project.options import ComparisonOptions, SheetOptions, StudyOptions, command_line

if TYPE_CHECKING:
    from bus_core.config import StudyConfig
    from bus_core.reporting.build import Report


def run(
    *,
    options: StudyOptions | None = None,
    sheet: SheetOptions | None = None,
    comparison: ComparisonOptions | None = None,
) -> None:
    """Run a study, print its table and write its report."""
    options = options or StudyOptions()
    _conduct(options.config(sheet or SheetOptions(), comparison or ComparisonOptions()), options.out)


def tune(
    *,
    options: StudyOptions | None = None,
    trials: int = 50,
    sheet: SheetOptions | None = None,
    comparison: ComparisonOptions | None = None,
) -> None:
    """Run a study with an Optuna search of each graph head's settings.

    Parameters
    ----------
    trials
        Trials for each encoder, head and fold; 50 by default.
    """
    from bus_core.heads.spec import with_search

    options = options or StudyOptions()
    _conduct(
        with_search(options.config(sheet or SheetOptions(), comparison or ComparisonOptions()), trials), options.out
    )


def report(*, experiment: str = "", run: str = "", out: Path | None = None) -> None:
    """Rebuild the report from the tracking server alone.

    Parameters
    ----------
    experiment
        The MLflow experiment.
    run
        The id of a study's run, to report on its scans and folds instead of the latest study's.
    out
        The report's folder; reports/EXPERIMENT by default.
    """
    from bus_core.reporting.build import build_report
    from bus_core.tracking.tracker import connect

    show(build_report(connect(experiment, beside_run=run or _launcher()), out, run))


def show(report: "Report") -> None:
    from rich.console import Console

    from bus_core.reporting.terminal import results_table

    Console(width=None if sys.stdout.isatty() else 160).print(results_table(report.comparison, report.page.parent))
    print(f"Run: {report.run_id}\nReport: {report.page}")
    if (mistakes := report.page.with_name("errors.html")).exists():
        print(f"Misclassified scans: {mistakes}")


def _conduct(config: "StudyConfig", out: Path | None) -> None:
    from bus_core.study.study import JobsFailed
    from flows.run import run_study

    try:
        show(run_study(config, out, command_line(sys.argv[1:]), _launcher()))
    except JobsFailed as failure:
        show(failure.report)
        raise


def _launcher() -> str:
    """The run that `mlflow run` opened. Left in the environment, MLflow would hand it to the first job."""
    return os.environ.pop("MLFLOW_RUN_ID", "")
