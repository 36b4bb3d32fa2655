"""A cold and a repeated study, against the second release and against one plain forward pass, in one run.

    python -m benchmarks.study ENCODER NEW_FOLDER DATA...

ENCODER is a plain vision transformer whose weights are already downloaded. It may also be `best` or a study file,
which are compared with the release alone. NEW_FOLDER becomes the workspace.
"""

import csv
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.measure import ROOT, cost, enter, release
from bus_core.config import listed

SAMPLE = 96
"""The plain pass is timed on this many scans."""


def main(name: str, workspace: Path, data: list[str]) -> None:
    workspace.mkdir()
    option = "--study" if name == "best" or name.endswith(".yaml") else "--encoder"
    study = ["run", option, name, "--data", ",".join(data)]
    cold = {}
    for version, code in (("release", release(workspace)), ("present", ROOT)):
        subprocess.run([sys.executable, "-m", "compileall", "-q", code / "bus_core"], check=True)
        enter(workspace / version, code)
        cold[version] = cost("ml_project", *study)
        repeated = statistics.median(cost("ml_project", *study).seconds for _ in range(3))
        print(f"{version}: cold {cold[version]}; repeated {repeated:.1f} s; test AUC {aucs()}", flush=True)
    if option == "--encoder":
        from benchmarks.trunk import pictures, plain_seconds

        forward = len({row["file"] for row in rows("predictions")}) * plain_seconds(name, pictures(data, SAMPLE))
        passes = ", ".join(f"{version} {own.seconds / forward:.2f}" for version, own in cold.items())
        print(f"One plain forward pass over the decoded scans: {forward:.1f} s. Cold studies in passes: {passes}")


def rows(table: str) -> list[dict[str, str]]:
    with Path(f"reports/default/{table}.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def aucs() -> str:
    """The mean over the folds, for each head and context."""
    folds: dict[str, list[float]] = {}
    for row in rows("results"):
        folds.setdefault(f"{row['head']}/{row['context']}", []).append(float(row["auc"]))
    return ", ".join(f"{method} {statistics.mean(values):.4f}" for method, values in sorted(folds.items()))


if __name__ == "__main__":
    words = listed(*sys.argv[1:])
    chosen, *paths = (str(Path(word).absolute()) if Path(word).exists() else word for word in words)
    main(chosen, Path(paths[0]).absolute(), paths[1:])
