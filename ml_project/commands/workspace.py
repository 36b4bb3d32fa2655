"""The commands that start servers, which run until Ctrl-C."""

from contextlib import suppress
from typing import Any

import bus_core
from bus_core.config import PRESETS, read_study
from bus_core.model.request import Inference
from ml_project.options import options_of


def ui(*, mlflow_port: int = 5000, prefect_port: int = 4200) -> None:
    """
    Args:
        mlflow_port: 5000 by default.
        prefect_port: 4200 by default.
    """
    from flows.embedded import run_services

    run_services(mlflow_port, prefect_port)


def serve() -> None:
    from flows.deployments import serve_deployments

    serve_deployments([read_study(name) for name in PRESETS])


@options_of(Inference)
def app(model_uri: str, /, *, port: int = 7860, **options: Any) -> None:
    """
    Args:
        model_uri: Such as models:/NAME@champion.
        port: 7860 by default.
    """
    from bus_core.utils.machine import listen
    from ml_project.app import server

    model = bus_core.load_model(model_uri, **options)
    with listen(port) as listener:
        print(f"Open http://127.0.0.1:{listener.getsockname()[1]} in a browser. Ctrl-C stops the app.", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve(model, listener)
