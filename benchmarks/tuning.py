"""A whole ResNet-18 with augmentation: our fine-tuning against a plain PyTorch loop, on the same fold.

python -m benchmarks.tuning EPOCHS SEEDS DATA...
"""

import os
import sys
import tempfile
import time

import numpy as np
import timm
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cross_entropy
from torchvision import tv_tensors

from bus_core.config import StudyConfig
from bus_core.encoders.embedding import embed
from bus_core.encoders.inputs.pictures import SIZE, whole
from bus_core.encoders.job import prepare_parts
from bus_core.encoders.tuning.augmentation import augmentation
from bus_core.study.plan import Plan, make_plan
from bus_core.utils.machine import tune_memory
from bus_core.utils.progress import listening

Run = tuple[list[float], float]
"""The clock after each epoch and its validation, and the best validation AUC."""


def ours(plan: Plan) -> Run:
    prepare_parts(plan.cohort, plan.jobs[0].encoder.parts)
    clock: list[float] = []
    with listening(lambda message: clock.append(time.perf_counter()) if message.startswith("Epoch") else None):
        curve = embed(plan.jobs[0]).curve
    return clock, max(epoch.validation_auc for epoch in curve)


def plain(plan: Plan) -> Run:
    """As a tutorial would write it, in float32. The scans are decoded and resized beforehand."""
    job, recipe, device = plan.jobs[0], plan.config.fine_tuning, plan.jobs[0].device.name
    pictures = [tv_tensors.Image(whole(scan.pixels())) for scan in plan.cohort.scans]
    labels, alter = torch.tensor(job.scans["label"].to_numpy()), augmentation(SIZE)
    torch.manual_seed(job.seed)
    weights = {"file": job.encoder.parts[0].weights_file()}
    model = timm.create_model("resnet18", pretrained=True, pretrained_cfg_overlay=weights, num_classes=2).to(device)
    mean, std = (torch.tensor(model.pretrained_cfg[name], device=device)[:, None, None] for name in ("mean", "std"))
    optimiser = torch.optim.Adam(model.parameters(), lr=recipe.learning_rate, weight_decay=recipe.weight_decay)

    def logits(batch: list[torch.Tensor]) -> torch.Tensor:
        return model((torch.stack(batch).to(device) / 255 - mean) / std)

    clock, aucs, validation = [], [], torch.tensor(job.fold.validation)
    for _ in range(recipe.epochs):
        model.train()
        for rows in torch.tensor(job.fold.train)[torch.randperm(len(job.fold.train))].split(recipe.batch_size):
            optimiser.zero_grad()
            cross_entropy(logits([alter(pictures[row]) for row in rows]), labels[rows].to(device)).backward()
            optimiser.step()
        model.eval()
        with torch.no_grad():
            scores = torch.cat([logits([pictures[row] for row in rows]) for rows in validation.split(32)])
        aucs.append(roc_auc_score(labels[validation], scores.diff()[:, 0].cpu()))
        clock.append(time.perf_counter())
    return clock, max(aucs)


def main(epochs: str, seeds: str, *data: str) -> None:
    tune_memory()
    recipe = {"blocks": "all", "augment": True, "epochs": int(epochs), "patience": None}
    with tempfile.TemporaryDirectory() as os.environ["BUS_CACHE_DIR"]:
        configs = (StudyConfig(data=data, encoders="resnet18", fine_tuning=recipe, seed=s) for s in range(int(seeds)))
        plans = list(map(make_plan, configs))
        for loop in (ours, plain):
            clocks, aucs = zip(*map(loop, plans), strict=True)
            print(
                f"{loop.__name__}: {np.median(np.diff(clocks)):.2f} s an epoch; "
                f"best validation AUC {np.mean(aucs):.3f} (by seed: {np.round(aucs, 3)})",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
