from typing import TYPE_CHECKING

from ml_project.options import PRESETS, listed

if TYPE_CHECKING:
    from bus_core.config import StudyConfig


def ui(*, mlflow_port: int = 5000, prefect_port: int = 4200) -> None:
    """Open the MLflow and Prefect UIs on this machine, and serve the deployments, until Ctrl-C.

    Parameters
    ----------
    mlflow_port
        5000 by default.
    prefect_port
        4200 by default.
    """
    from flows.embedded import run_services

    run_services(mlflow_port, prefect_port)


def serve() -> None:
    """Serve the deployments to the Prefect server that PREFECT_API_URL names."""
    from flows.deployments import serve_deployments

    serve_deployments(_presets())


def cache(*, clear: list[str] | None = None) -> None:
    """Show what the cache holds, or clear it.

    Parameters
    ----------
    clear
        trunks, embeddings, views, searches, weights, files or all. Downloaded datasets stay.
    """
    from bus_core.cache import clearing
    from bus_core.cache.files import cache_dir

    clearing.clear(listed(clear or []))
    print(cache_dir())
    for section, size in clearing.usage().items():
        purpose = clearing.SECTIONS.get(section, "downloaded datasets and the demo")
        print(f"  {section:<11}{size / 1e6:>10,.1f} MB  {purpose}")


def _presets() -> list["StudyConfig"]:
    from bus_core.config import read_study

    return [read_study(file) for file in PRESETS.values()]
