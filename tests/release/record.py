"""Writes the archive of a release: a project folder with a study, an evaluation and models, and their figures.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/release/record.py tests/release/VERSION.tar.xz

The scans are simulated, and the weights of the small vision transformer are random.
"""

import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file

from bus_core.data.demo import write_cohort

VIT = "tiny"
MODELS = {
    "hog": ("hog", "linear"),
    "clinical": ("clinical", "ffn-gnn"),
    "tuned": (VIT, "gcn"),
    "lesion": (f"{VIT}@lesion", "gated-gnn"),
}
STUDY = f"""
data: [train/labels.csv]
encoders: [hog, clinical, {VIT}, {VIT}@lesion]
checkpoints:
  {VIT}: {{file: tiny.safetensors, base: "timm:test_vit"}}
folds: 2
fine_tuning: {{epochs: 2}}
heads:
  - linear
  - {{kind: ffn-gnn, encoders: [clinical], settings: {{epochs: 5, width: 8}}}}
  - {{kind: gcn, encoders: [{VIT}], settings: {{epochs: 5, width: 8}}, search: {{sampler: grid, space: {{k: [3, 5]}}}}}}
  - {{kind: gated-gnn, encoders: [{VIT}@lesion]}}
"""


def bus(*words):
    command = [sys.executable, "-m", "ml_project", *words]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def record():
    write_cohort(Path("train"), count=32, seed=1)
    write_cohort(Path("new"), count=12, seed=2)
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit", num_classes=0).state_dict(), "tiny.safetensors")
    Path("study.yaml").write_text(STUDY)
    bus("run", "--study", "study.yaml", "--out", "expected/study")
    for name, (encoder, head) in MODELS.items():
        bus("promote", "--name", name, "--encoder", encoder, "--head", head, "--force")
        Path(f"expected/{name}.csv").write_text(bus("predict", f"models:/{name}@champion", "new"))
    bus("evaluate", "models:/lesion@champion", "--data", "new/labels.csv", "--out", "expected/evaluation")
    for report in ("study", "evaluation"):
        shutil.rmtree(f"expected/{report}/figures")
        Path(f"expected/{report}/index.html").unlink()
    with sqlite3.connect("mlflow.db", isolation_level=None) as database:
        database.execute("update tags set value = 'host 1 1.0' where key = 'bus.owner'")
        database.execute("vacuum")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    archive, start = Path(sys.argv[1]).absolute(), Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"BUS_CACHE_DIR": f"{scratch}/cache", "PREFECT_HOME": f"{scratch}/prefect"}
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
        (project := Path(scratch, "project")).mkdir()
        os.chdir(project)
        record()
        os.chdir(start)
        with tarfile.open(archive, "w:xz", preset=9) as tar:
            tar.add(project, "project", filter=anonymous)
