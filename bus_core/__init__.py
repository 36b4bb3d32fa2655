"""The bus-graph library: from scans to a report and a model."""

import os
import warnings

__version__ = "0.1.0"

# Each tool reads its switches on import, so they are set before anything else. The user's own values win.
QUIET_TOOLS = {
    "DO_NOT_TRACK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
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
