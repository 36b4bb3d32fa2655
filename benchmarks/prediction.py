"""Scoring a folder and one scan, against an earlier release in the same run.

    git worktree add CHECKOUT b079490
    python -m benchmarks.prediction MODEL_URI FOLDER_OR_SHEET --old CHECKOUT

Both releases must be able to load the model, so promote it with the earlier one.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SINGLES = 15


def measure(uri: str, scans: str) -> dict[str, object]:
    """Runs in a fresh process, with names that every release has."""
    start = time.perf_counter()
    from bus_core import load_model

    model, loaded = load_model(uri), time.perf_counter()
    table, scored = model.predict_files([scans]), time.perf_counter()
    singles = []
    for file in table["file"][:SINGLES]:
        before = time.perf_counter()
        model.predict(file)
        singles.append(time.perf_counter() - before)
    return {
        "a scan of the folder, ms": 1000 * (scored - loaded) / len(table),
        "one scan alone, ms": 1000 * statistics.median(singles),
        "imports and loading, s": loaded - start,
        "the whole folder with loading, s": scored - start,
        "peak memory, GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        / (1e9 if sys.platform == "darwin" else 1e6),
        "scores": table["probability"].tolist(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("uri")
    parser.add_argument("scans")
    parser.add_argument("--old", type=Path, help="a checkout of the earlier release; without it, the figures as JSON")
    given = parser.parse_args()
    if not given.old:
        print(json.dumps(measure(given.uri, given.scans)))
        return
    command = [sys.executable, "-P", __file__, given.uri, given.scans]
    old, new = (
        json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(code)}))
        for code in (given.old, ROOT)
    )
    differences = [abs(a - b) for a, b in zip(old.pop("scores"), new.pop("scores"), strict=True)]
    print(f"{len(differences)} scans; the scores differ by at most {max(differences):.1e}.")
    for name, value in new.items():
        print(f"{name}: {value:.4g}, from {old[name]:.4g} ({value / old[name]:.2f} times)")


if __name__ == "__main__":
    main()
