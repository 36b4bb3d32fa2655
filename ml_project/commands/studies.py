"""The commands that run studies and report on them."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import bus_core
from bus_core.config import PRESETS, ReportOptions, StudyConfig, read_study
from ml_project.options import command_line, options_of

if TYPE_CHECKING:
    from bus_core.reporting.build import Report

Study = Annotated[str, Parameter(help=f"A YAML file, or one of {', '.join(PRESETS)}. Other options override it.")]
Out = Annotated[Path | None, Parameter(help="The report's folder; reports/EXPERIMENT by default.")]


@options_of(StudyConfig)
def run(*, study: Study = "", out: Out = None, **options: Any) -> None:
    _conduct(study_config(study, options), out)


@options_of(StudyConfig)
def tune(*, study: Study = "", trials: int = 50, out: Out = None, **options: Any) -> None:
    """
    Args:
        trials: Trials for each encoder, head and fold; 50 by default.
    """
    from bus_core.heads.spec import with_search

    _conduct(with_search(study_config(study, options), trials), out)


@options_of(ReportOptions)
def report(*, out: Out = None, **options: Any) -> None:
    show(bus_core.report(out, launcher=_launcher(), **options))


def study_config(study: str, options: dict[str, Any]) -> StudyConfig:
    return (read_study(study) if study else StudyConfig()).overridden(**options)


def show(report: "Report") -> None:
    from rich.console import Console

    from bus_core.reporting.terminal import results_table

    Console(width=None if sys.stdout.isatty() else 160).print(results_table(report.comparison, report.page.parent))
    print(f"Run: {report.run_id}\nReport: {report.page}")
    if (mistakes := report.page.with_name("errors.html")).exists():
        print(f"Misclassified scans: {mistakes}")


def _conduct(config: StudyConfig, out: Path | None) -> None:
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
