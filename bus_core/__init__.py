"""The bus-graph library: from scans to a report and a model.

Its public names load on first use, so that importing it costs nothing.
"""

import os
import warnings
from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = [
    "BusError",
    "StudyConfig",
    "adapt",
    "cache_usage",
    "clear_cache",
    "evaluate",
    "features",
    "fetch",
    "inspect",
    "load_cohort",
    "load_model",
    "predict",
    "promote",
    "read_study",
    "report",
    "rollback",
    "run_study",
    "tune",
]

if TYPE_CHECKING:
    from bus_core.api import cache_usage, clear_cache, features, fetch, inspect, report, rollback, tune
    from bus_core.config import StudyConfig, read_study
    from bus_core.data.cohort import load_cohort
    from bus_core.errors import BusError
    from bus_core.model.adaptation import adapt
    from bus_core.model.evaluation import evaluate
    from bus_core.model.predicting import predict
    from bus_core.model.predictor import load_model
    from bus_core.model.promotion import promote
    from bus_core.study.runner import run_study
else:
    # The other names are in `api`.
    _MODULES = {
        "BusError": "errors",
        "StudyConfig": "config",
        "adapt": "model.adaptation",
        "evaluate": "model.evaluation",
        "load_cohort": "data.cohort",
        "load_model": "model.predictor",
        "predict": "model.predicting",
        "promote": "model.promotion",
        "read_study": "config",
        "run_study": "study.runner",
    }

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'api')}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


# Each tool reads its switches on import, so they are set before anything else. The user's own values win.
QUIET_TOOLS = {
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
for _name, _value in QUIET_TOOLS.items():
    os.environ.setdefault(_name, _value)

# Huge pages for PyTorch's large tensors, on Linux: a quarter of a CNN's training step is otherwise page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# Remarks of libraries on each other, which users can do nothing about.
warnings.filterwarnings(
    "ignore", message=".*(torch.jit.script|Sparse CSR tensor support|Sparse invariant checks|An input example was not)"
)
