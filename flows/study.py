"""The study and tune flows, which the deployments run."""

from prefect import flow

from bus_core.config import StudyConfig
from bus_core.errors import public_errors
from bus_core.heads.spec import with_search
from bus_core.study.runner import run_study
from flows.cluster import check_cluster
from flows.display import showing_only_public
from flows.executor import in_this_flow
from flows.overrides import with_saved


@flow(name="study", validate_parameters=False)
@showing_only_public()
def study_flow(config: StudyConfig = StudyConfig(), out: str = "") -> None:  # noqa: B008 - it is frozen
    """Compare encoders and heads on the same folds, and write the report.

    Args:
        config: The study. Its paths are those of the machine that serves this deployment.
        out: The report's folder; reports/EXPERIMENT if empty.
    """
    check_cluster()
    run_study(with_saved("config", config, StudyConfig), out, executor=in_this_flow)


@flow(name="tune", validate_parameters=False)
@showing_only_public()
def tune_flow(config: StudyConfig = StudyConfig(), trials: int = 50, out: str = "") -> None:  # noqa: B008
    """Run a study, with a search of each graph head's settings on every fold's validation scans.

    Args:
        config: The study. Its paths are those of the machine that serves this deployment.
        trials: Trials for each encoder, head and fold.
        out: The report's folder; reports/EXPERIMENT if empty.
    """
    check_cluster()
    with public_errors():
        config = with_search(with_saved("config", config, StudyConfig), trials)
    run_study(config, out, executor=in_this_flow)
