"""The bus-graph library: from scans to a report and a model.

`__init__.pyi` lists its public names. They load on first use, so that importing it costs nothing.
"""

import os
import warnings

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Each tool reads its switches on import, so they are set before anything else. The user's own values win.
for _name, _value in {
    "DO_NOT_TRACK": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "1",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}.items():
    os.environ.setdefault(_name, _value)

# Huge pages for PyTorch's large tensors, on Linux: a quarter of a CNN's training step is otherwise page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# Remarks of libraries on each other, which users can do nothing about.
warnings.filterwarnings(
    "ignore", message=".*(torch.jit.script|Sparse CSR tensor support|Sparse invariant checks|An input example was not)"
)
