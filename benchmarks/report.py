"""`bus report` on 1,500 jobs: 150 encoders, 10 folds, 5 entries each, 899 scans.

    python -m benchmarks.report NEW_FOLDER

One real job on simulated scans is trained for each fold, then stored 150 times with noise on its predictions.
"""

import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import cost, enter

ENCODERS, FOLDS, SCANS = 150, 10, 899


def fill() -> None:
    import numpy as np

    from bus_core.config import StudyConfig
    from bus_core.data.demo import write_cohort
    from bus_core.encoders.inputs.prepared import prepare_inputs
    from bus_core.results.rows import PredictionRow
    from bus_core.study.job import compute
    from bus_core.study.plan import make_plan
    from bus_core.study.recording import job_params, record_study
    from bus_core.tracking import writing
    from bus_core.tracking.lifecycle import open_run
    from bus_core.tracking.tracker import connect

    heads = [*({"kind": kind, "settings": {"epochs": 20}} for kind in ("gcn", "mlp")), "linear", "knn"]
    sheet = write_cohort(Path("cohort"), SCANS)
    plan = make_plan(StudyConfig(data=[str(sheet)], encoders=["clinical"], heads=heads, folds=FOLDS))
    prepare_inputs(plan.cohort, plan.jobs[0].encoder.inputs)
    outcomes = [compute(job) for job in plan.jobs]
    tracker, random = connect(create=True), np.random.default_rng(0)
    for number in range(ENCODERS):
        encoder = plan.jobs[0].encoder.model_copy(update={"name": f"encoder-{number}"})
        jobs = [replace(job, encoder=encoder, key=f"{job.key}-{number}") for job in plan.jobs]
        with open_run(tracker, encoder.name, {"kind": "study"}) as parent:
            record_study(tracker, parent, replace(plan, jobs=jobs), "bus run")
            for job, outcome in zip(jobs, outcomes, strict=True):
                rows = [
                    row._replace(probability=0.7 * row.probability + 0.3 * random.random())
                    if isinstance(row, PredictionRow)
                    else row
                    for row in outcome.rows
                ]
                noisy = replace(outcome, rows=rows, arrays={})
                tags = {"kind": "job", "key": " ".join(job.result_keys.values()), "comparison": plan.comparison}
                with open_run(tracker, job.name, tags, parent) as run_id:
                    tracker.log(run_id, job_params(job))
                    writing.record_outcome(tracker, run_id, noisy, job.scans)


def main(workspace: Path) -> None:
    workspace.mkdir()
    enter(workspace)
    cost("benchmarks.report", "--fill")
    measured = cost("ml_project", "report", "--out", "report")

    import pandas as pd

    jobs = len(pd.read_csv("report/results.csv").drop_duplicates(["encoder", "fold"]))
    print(f"Report of {jobs:,} jobs, of {ENCODERS * FOLDS:,} stored: {measured}")


if __name__ == "__main__":
    fill() if sys.argv[1] == "--fill" else main(Path(sys.argv[1]).absolute())
