"""The study and tune flows, which the deployments run."""

from prefect import flow

from bus_core.config import StudyConfig
from bus_core.errors import public_errors
from bus_core.heads.spec import with_search
from bus_core.study.runner import run_study
from flows.cluster import check_cluster
from flows.display import deployed
from flows.executor import in_this_flow
from flows.overrides import run_settings


class StudyForm(StudyConfig):
    """The study. Its paths are paths on the machine that serves this deployment."""

    out: str = ""
    """The report's folder; reports/EXPERIMENT if empty."""


@flow(name="study", validate_parameters=False)
@deployed()
def study_flow(config: StudyForm = StudyForm()) -> None:  # noqa: B008 - it is frozen
    """Compare encoders and heads on the same folds, and write the report."""
    _run(config)


@flow(name="tune", validate_parameters=False)
@deployed()
def tune_flow(config: StudyForm = StudyForm(), trials: int = 50) -> None:  # noqa: B008
    """Run a study, with a search of each graph head's settings on every fold's validation scans.

    Args:
        trials: Trials for each encoder, head and fold.
    """
    _run(config, trials)


def _run(form: StudyForm, trials: int | None = None) -> None:
    check_cluster()
    values = run_settings("config", form, StudyForm)
    out = values.pop("out", "")
    with public_errors():
        config = StudyConfig.checked(values, "config")
        if trials is not None:
            config = with_search(config, trials)
    run_study(config, out, executor=in_this_flow)
