"""Time and peak memory of a command, in a workspace of its own."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
RELEASE = "b079490"


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    trunk: float = 0
    """Seconds from a study's line "Encoding" to its first line "Training"."""

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB" + (
            f"; trunk {self.trunk:.1f} s, all else {self.seconds - self.trunk:.1f} s" if self.trunk else ""
        )


def release(workspace: Path) -> Path:
    """A folder in `workspace` with the code of the second release, from this clone's history."""
    subprocess.run(["git", "archive", "--output", workspace / "release.tar", RELEASE], cwd=ROOT, check=True)
    shutil.unpack_archive(workspace / "release.tar", workspace / RELEASE)
    return workspace / RELEASE


def enter(workspace: Path, code: Path = ROOT) -> None:
    """From here on, this process and its children keep cache and runs in `workspace`."""
    workspace.mkdir(parents=True, exist_ok=True)
    os.environ["PYTHONPATH"] = str(code)
    os.environ["BUS_CACHE_DIR"] = str(workspace / "cache")
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ["PREFECT_HOME"] = str(workspace / "prefect")
    os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{workspace}/mlflow.db"
    os.chdir(workspace)


def cost(module: str, *words: object) -> Cost:
    """A child's peak counts its parent's size at the fork, so call this before loading anything large."""
    start = time.perf_counter()
    command = [sys.executable, "-u", "-m", module, *map(str, words)]
    process, first = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True), {}
    for line in process.stdout:
        first.setdefault(line.partition(" ")[0], time.perf_counter())
        print(line, end="", file=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{module} failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    trunk = first["Training"] - first["Encoding"] if {"Training", "Encoding"} <= first.keys() else 0
    return Cost(time.perf_counter() - start, usage.ru_maxrss * unit / 1e9, trunk)
