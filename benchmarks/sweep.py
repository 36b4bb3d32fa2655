"""What a further point of a sweep costs, beside the time that its heads take to train.

    python -m benchmarks.sweep NEW_FOLDER [DATA]

The study is `hog` with two heads on three folds. Without DATA, it has 300 simulated scans.
"""

import sys
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from benchmarks.measure import enter


def main(workspace: Path, data: str) -> None:
    workspace.mkdir()
    enter(workspace)

    from bus_core import StudyConfig, run_study
    from bus_core.data.demo import write_cohort
    from bus_core.encoders import embedding
    from bus_core.study import job, study

    seconds: Counter[str] = Counter()
    calls: Counter[str] = Counter()

    def timed(module, name):
        function = getattr(module, name)

        def wrapper(*arguments, **keywords):
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            seconds[name] += time.perf_counter() - start
            calls[name] += 1
            return result

        return patch.object(module, name, wrapper)

    config = StudyConfig(data=data or write_cohort(Path("cohort"), 300), encoders="hog", heads=["linear", "gcn"])
    for shares in ([0.1], [0.1, 0.5]):
        seconds.clear()
        calls.clear()
        with timed(embedding, "_fit_and_embed"), timed(job, "_train_head"), timed(study, "build_report"):
            start = time.perf_counter()
            run_study(config.overridden(sweep={"labels": shares}))
            whole = time.perf_counter() - start
        print(
            f"labels={shares}: {whole:.1f} s. {calls['_fit_and_embed']} embeddings made; {calls['_train_head']} heads "
            f"trained in {seconds['_train_head']:.1f} s; report {seconds['build_report']:.1f} s; "
            f"all else {whole - seconds.total():.1f} s"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), str(Path(sys.argv[2]).absolute()) if sys.argv[2:] else "")
