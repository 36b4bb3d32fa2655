"""Peak memory at the encoder paper's size, and at ten times that.

    python -m benchmarks.scale NEW_FOLDER

The study runs `mae` on 6,619 simulated scans. To spare time, the trunk is computed for 64 of them and
copied to the rest, and each fold trains for one epoch: neither bears on memory. The graph and the GCN then run on
66,190 random embeddings, with exact neighbours.
"""

import shutil
import sys
from itertools import cycle
from pathlib import Path

from benchmarks.measure import cost, enter

SCANS = 6619
STUDY = "data: [cohort/labels.csv]\nprotocol: holdout\nfolds: 1\nfine_tuning: {epochs: 1}\n"
COMPUTED = 64


def prepare() -> None:
    from bus_core.config import read_study
    from bus_core.data.demo import write_cohort
    from bus_core.encoders.feature_cache import FeatureCache
    from bus_core.encoders.inputs.prepared import prepare_inputs
    from bus_core.study.plan import make_plan

    write_cohort(Path("cohort"), SCANS)
    Path("study.yaml").write_text(STUDY)
    plan = make_plan(read_study(Path("study.yaml")))
    prepare_inputs(plan.cohort, plan.jobs[0].encoder.inputs)
    part, scans, device = plan.jobs[0].encoder.parts[0], plan.jobs[0].scans, plan.jobs[0].device
    FeatureCache(part, scans[: COMPUTED // 2], device).fill()  # The other half is left to the study.
    trunk = FeatureCache(part, scans, device)
    for original, key in zip(cycle(trunk.keys[: COMPUTED // 2]), trunk.keys[COMPUTED:]):
        shutil.copyfile(trunk.stores[0].path(original), trunk.stores[0].path(key))


def graph() -> None:
    import torch

    from bus_core.heads.catalogue import HEADS
    from bus_core.heads.classifier import Classifier, Embedded

    size = 10 * SCANS
    labels = torch.randint(2, (size,))
    train, validation, test = torch.arange(size).split([8 * SCANS, SCANS, SCANS])
    fold = Embedded(torch.randn(size, 512) + 0.1 * labels[:, None], [512], train, validation, labels)
    settings = HEADS["gcn"].settings(epochs=5)
    classifier = Classifier("gcn", settings, fold.widths, fold.embeddings[train])
    classifier.fit(fold, "split")
    for context in ("split", "single"):
        classifier.score(fold, test, context)


def main(workspace: Path) -> None:
    workspace.mkdir()
    enter(workspace)
    cost("benchmarks.scale", "--step", "prepare")
    print(f"Study of {SCANS:,} scans: {cost('ml_project', 'run', '--study', 'study.yaml')}", flush=True)
    print(f"Graph and 5 GCN epochs on {10 * SCANS:,} embeddings: {cost('benchmarks.scale', '--step', 'graph')}")


if __name__ == "__main__":
    if sys.argv[1] == "--step":
        {"prepare": prepare, "graph": graph}[sys.argv[2]]()
    else:
        main(Path(sys.argv[1]).absolute())
