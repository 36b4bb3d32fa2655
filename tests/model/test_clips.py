"""A clip gives one answer, and counts once."""

import mlflow
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from bus_core import adapt, evaluate, load_model, predict, promote
from bus_core.data.demo import simulate, write_clip
from bus_core.data.images.reading import read_frames
from bus_core.evaluation.calibration import fit_platt
from bus_core.thresholds.shipped import shipped_threshold
from bus_core.tracking.reading import read_comparison
from tests.model.conftest import new_name, study


def write_clips(folder, count, seed):
    random, rows = np.random.default_rng(seed), []
    for number in range(count):
        frames = [simulate(random, 0.1 + 0.8 * (number % 2), (96, 112))[0] for _ in range(6)]
        file = write_clip(folder / f"{number}.mp4", frames)
        rows.append((file.name, ("benign", "malignant")[number % 2], f"{seed}-{number}", "AB"[number // 2 % 2]))
    pd.DataFrame(rows, columns=["file", "label", "patient", "source"]).to_csv(folder / "clips.csv", index=False)
    return folder / "clips.csv"


def test_a_clip_is_pooled_as_in_its_study_and_counts_once(tracker, tmp_path):
    sheet = write_clips(tmp_path / "train", 64, seed=1)
    report = study(sheet, encoders=["hog"], heads=["linear"], frames=3)
    promoted = promote(name=new_name())
    model, comparison = load_model(promoted.uri), report.comparison
    assert model.manifest.learned_from_clips
    assert "on 64 scans" in promoted.summary
    assert "repeats the study's scores of 8 scans" in promoted.summary
    assert model.threshold == shipped_threshold(tracker, read_comparison(tracker), "hog", "linear")
    frames = comparison.predictions.query("split == 'validation' and fold == 1").merge(comparison.scans)
    clips = frames.groupby("clip").agg({"label": "first", "probability": lambda own: expit(logit(own).mean())})
    fold = model.manifest.folds[0]
    assert (fold.slope, fold.intercept) == pytest.approx(fit_platt(clips["label"], clips["probability"]), rel=1e-3)

    new = write_clips(tmp_path / "new", 12, seed=2)
    file = new.with_name("1.mp4")
    alone = {frame.index: model.predict(frame.pixels()) for frame in read_frames(file, 3)}
    answer = model.predict(file)
    assert answer.by_fold[1] == pytest.approx(expit(logit([each.by_fold[1] for each in alone.values()]).mean()))
    assert answer.frames == 3
    assert answer.frame == max(alone, key=lambda index: alone[index].probabilities[answer.scored_class])
    assert model.predict(file, frame=answer.frame).probability == alone[answer.frame].probability
    assert model.predict(file.read_bytes()).probability == answer.probability
    served = mlflow.pyfunc.load_model(promoted.uri).predict(pd.DataFrame({"image": [file.read_bytes()]}))
    assert served[["probability", "frames", "frame"]].to_numpy().tolist() == [[answer.probability, 3, answer.frame]]
    assert predict(model, file, frames=2, page=tmp_path / "page.html")["frames"].item() == 2
    assert "which weighs most" in (tmp_path / "page.html").read_text()

    scores = evaluate(promoted.uri, new).comparison.predictions["probability"]
    assert sorted(set(scores)) == sorted(predict(model, new)["probability"])
    assert "12 local scans" in adapt(promoted.uri, new, name=new_name()).summary
