"""Writes the archive of a release: a project folder with a study, an evaluation and models, and their figures.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/release/record.py tests/release/format-N.tar.xz

The scans are simulated. The weights of the small vision transformer are random, with few values, so that they compress.
"""

import os
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd
import timm
import torch
from PIL import Image, ImageDraw
from safetensors.torch import save_file

from bus_core.data.demo import write_cohort

FOUND = "tiny@found"
MODELS = {"found": (FOUND, "gated-gnn"), "column": ("clinical+column:age+column:side", "forest")}
STUDY = f"""
data: [train/labels.csv]
encoders: [{FOUND}, {MODELS["column"][0]}]
checkpoints:
  tiny: {{file: tiny.safetensors, base: "timm:test_vit"}}
folds: 2
sensitivity: 0.8
scores: train/readers.csv
heads:
  - {{kind: gated-gnn, encoders: [{FOUND}], settings: {{balance: sources, inverse_penalty: 0.003}}}}
  - {{kind: linear, encoders: [{FOUND}]}}
  - kind: "sklearn.ensemble:RandomForestClassifier"
    name: forest
    encoders: [{MODELS["column"][0]}]
    settings: {{n_estimators: 10}}
"""


def bus(*words):
    command = [sys.executable, "-m", "ml_project", *words]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def write_scans(name, count, seed):
    """Small scans with burnt-in text and a black margin, which `@found` erases, and a sheet with two more columns."""
    sheet = write_cohort(Path(name), count=count, seed=seed)
    table = pd.read_csv(sheet)
    for file in Path(name).rglob("*.png"):
        is_scan = file.relative_to(name).as_posix() in set(table["file"])
        picture = Image.open(file).convert("L").resize((96, 80), Image.Resampling.NEAREST).crop((-6, 0, 102, 80))
        if is_scan:
            picture = picture.point(lambda grey: grey // 16 * 16)
            ImageDraw.Draw(picture).text((12, 64), "LT 2:00", fill=255)
        picture.save(file, optimize=True)
    table["patient"] = name + "-" + table["patient"].astype(str)
    table.assign(age=30 + table.index * 7 % 50, side=["left", "right"] * (count // 2)).to_csv(sheet, index=False)
    return table


def record():
    train = write_scans("train", 32, seed=1)
    calls = (train["label"] == "malignant") != (train.index % 5 == 0)
    train[["file"]].assign(reader=calls.astype(int)).to_csv("train/readers.csv", index=False)
    write_scans("new", 12, seed=2)
    write_scans("local", 24, seed=3)
    torch.manual_seed(0)
    state = timm.create_model("test_vit", num_classes=0).state_dict()
    save_file({name: (value * 25).round() / 25 for name, value in state.items()}, "tiny.safetensors")
    Path("study.yaml").write_text(STUDY)
    bus("run", "--study", "study.yaml", "--out", "expected/study")
    for name, (encoder, head) in MODELS.items():
        bus("promote", "--name", name, "--encoder", encoder, "--head", head, "--force")
    bus("adapt", "models:/found@champion", "--data", "local/labels.csv", "--name", "adapted", "--force")
    for name in (*MODELS, "adapted"):
        Path(f"expected/{name}.csv").write_text(bus("predict", f"models:/{name}@champion", "new/labels.csv"))
    bus("evaluate", "models:/found@champion", "--data", "new/labels.csv", "--out", "expected/evaluation")
    # Nothing reads the figures or the pages again, and they would be most of the archive.
    for figures in list(Path().rglob("figures")):
        shutil.rmtree(figures)
    for page in [*Path("expected").rglob("*.html"), *Path("mlruns").rglob("report/index.html")]:
        page.unlink()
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
