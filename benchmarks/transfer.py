"""The figures of docs/transfer.md, from a study's own plan and jobs. Nothing is recorded in MLflow.

    python -m benchmarks.transfer sources PRESET SEEDS DATA...    # each source left out in turn
    python -m benchmarks.transfer inside PRESET SEEDS DATA...     # cross-validation
    python -m benchmarks.transfer marks PRESET SEEDS DATA...      # the same, with marks on the malignant scans

PRESET is best, best-tuned or best-with-masks. SEEDS is how many seeds to run, from 0.
"""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.transfer_marks import MARKS, marked
from bus_core.config import read_study
from bus_core.data.cohort import Scan
from bus_core.data.images.reading import pixel_digest, read_image
from bus_core.encoders.inputs.prepared import scan_table
from bus_core.encoders.job import prepare_parts
from bus_core.results.rows import DiceRow, PredictionRow
from bus_core.study.job import compute
from bus_core.study.plan import Plan, make_plan


def figures(plan: Plan) -> Iterator[tuple[str, str, float]]:
    """For each fold: the test AUC of each head and the mean Dice score, on all test scans and on each source's."""
    prepare_parts(plan.cohort, plan.jobs[0].encoder.parts)
    for job in plan.jobs:
        rows, scans = compute(job).rows, job.scans.set_index("scan")
        scores = pd.DataFrame([row for row in rows if isinstance(row, PredictionRow)]).join(scans, on="scan")
        dice = pd.DataFrame([row for row in rows if isinstance(row, DiceRow)]).join(scans, on="scan")
        scores = scores.query("split == 'test' and context == 'single'")
        for (head, source), test in pd.concat([scores, scores.assign(source="all")]).groupby(["head", "source"]):
            yield f"AUC of {head}", source, roc_auc_score(test["label"], test["probability"])
        for source, test in pd.concat([dice, dice.assign(source="all")]).groupby("source"):
            yield "Dice", source, test["dice"].mean()


def with_marks(plan: Plan, kind: str, folder: Path) -> Plan:
    """The same folds, with marks drawn on every malignant scan."""

    def draw(scan: Scan) -> Scan:
        marked(scan.pixels(), scan.mask(), kind).save(file := folder / f"{kind}-{scan.id}.png", compress_level=1)
        return replace(scan.relisted(file=file), facts=replace(scan.facts, content=pixel_digest(read_image(file))))

    cohort = replace(plan.cohort, scans=[draw(scan) if scan.label else scan for scan in plan.cohort.scans])
    scans = scan_table(cohort)
    return replace(plan, cohort=cohort, jobs=[replace(job, scans=scans) for job in plan.jobs])


def main(question: str, preset: str, seeds: str, *data: str) -> None:
    protocol = {"sources": "leave-source-out", "inside": "cv", "marks": "cv"}[question]
    config = read_study(preset).model_copy(update={"data": list(data), "protocol": protocol})
    for seed in range(int(seeds)):
        plan = make_plan(config.model_copy(update={"seed": seed}))
        for kind in ("no marks", *(MARKS if question == "marks" else ())):
            with tempfile.TemporaryDirectory() as folder:
                rows = figures(with_marks(plan, kind, Path(folder)) if kind in MARKS else plan)
                table = pd.DataFrame(rows, columns=["figure", "source", "value"])
            print(f"Seed {seed}, {kind}; means over the folds:")
            print(table.pivot_table("value", "figure", "source").round(4), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
