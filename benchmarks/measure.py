"""Time and peak memory of a command, in a workspace of its own."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def enter(workspace: Path) -> None:
    """From here on, this process and its children keep cache and runs in `workspace`."""
    workspace.mkdir(parents=True, exist_ok=True)
    os.environ["PYTHONPATH"] = str(Path(__file__).parent.parent)
    os.environ["BUS_CACHE_DIR"] = str(workspace / "cache")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ["PREFECT_HOME"] = str(workspace / "prefect")
    os.environ.setdefault("MLFLOW_TRACKING_URI", f"sqlite:///{workspace}/mlflow.db")
    os.chdir(workspace)


def cost(module: str, *words: object) -> Cost:
    """A child's peak counts its parent's size at the fork, so call this before loading anything large."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", module, *map(str, words)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{module} failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - start, usage.ru_maxrss * unit / 1e9)
