"""Is there a lesion, is it an ultrasound scan, and how large is the lesion?"""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import save_file
from scipy.spatial.distance import pdist
from sklearn.covariance import LedoitWolf
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from bus_core.data.demo import write_cohort
from bus_core.encoders import familiarity
from bus_core.encoders.embedding import embed
from bus_core.errors import BusError
from bus_core.results.rows import LesionScoreRow
from bus_core.segmentation import lesion_check
from bus_core.segmentation.maps import ellipse, longest_diameter
from bus_core.study.plan import make_plan
from tests.encoders.fitting import Fitted
from tests.support import config


@pytest.fixture(scope="module")
def fitted(tiny_vit, tmp_path_factory):
    sheet = write_cohort(tmp_path_factory.mktemp("cohort"), 120, classes=("normal", "benign", "malignant"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BUS_CACHE_DIR", str(cache := tmp_path_factory.mktemp("cache")))
        patch.setattr("bus_core.segmentation.finder.STEPS", 60)
        fitted = Fitted(sheet, text := f"{tiny_vit}@found@size=128")
        fitted.text = text
        fitted.model, fitted.cache = fitted.stored(tmp_path_factory.mktemp("model")), cache
    return fitted


@pytest.fixture
def refit(fitted, monkeypatch):
    monkeypatch.setenv("BUS_CACHE_DIR", str(fitted.cache))
    monkeypatch.setattr("bus_core.segmentation.finder.STEPS", 60)
    return lambda normal: embed(replace(fitted.job, normal=normal))


def test_held_out_normal_scans_score_lower_and_a_model_repeats_the_study(fitted):
    rows, scans = fitted.embedding.lesion_scores, {scan.id: scan for scan in fitted.scans + fitted.cohort.normal}
    assert list(rows) == list(LesionScoreRow._fields)
    assert len(rows) == len(scans) - len(fitted.fold.train) - (fitted.job.normal["split"] == "train").sum()
    assert roc_auc_score(~rows["normal"], rows["score"]) > 0.95
    left_out = rows.dropna()
    assert roc_auc_score(~left_out["normal"], left_out["left_out_score"]) > 0.9
    assert not np.allclose(left_out["score"], left_out["left_out_score"])

    assert fitted.model.checks_lesion
    for row in rows.groupby("normal").head(2).itertuples():
        assert fitted.model.encode(scans[row.scan].pixels()).lesion_scores == pytest.approx([row.score] * 2, abs=2e-3)
    boxed = fitted.model.encode(fitted.scans[0].pixels(), box=(5, 5, 50, 50))
    assert boxed.lesion_scores == []
    np.testing.assert_allclose(boxed.scan_token, fitted.embedding.scan_tokens[0], atol=2e-3)


def test_only_normal_training_scans_teach_and_the_embeddings_do_not_move(fitted, refit):
    normal = fitted.job.normal
    is_train = normal["split"] == "train"
    np.testing.assert_array_equal(
        refit(normal[is_train]).learned[0]["check.weights"], fitted.embedding.learned[0]["check.weights"]
    )
    for without in (refit(pd.DataFrame()), refit(normal[~is_train])):
        np.testing.assert_array_equal(without.values, fitted.values)
        assert without.lesion_scores.empty
        assert "check.weights" not in without.learned[0]


def test_the_check_does_not_take_a_scanner_without_normal_scans_for_a_sign_of_a_lesion():
    scans = pd.DataFrame({"source": np.repeat(list("aab"), 200), "normal": np.repeat([True, False, False], 200)})
    evidence = torch.randn(600, 41, generator=torch.Generator().manual_seed(0))
    evidence[200:, :20] += 1
    evidence[400:, 20:40] += 2
    weights = lesion_check.fit(evidence, scans)
    assert weights[:20].sum() > 1
    assert abs(2 * weights[20:40].sum()) < 0.1


def test_best_without_masks_takes_the_ready_finder_and_says_so(fitted, tmp_path, monkeypatch):
    ready = tmp_path / "ready"
    ready.mkdir()
    manifest = {"encoder": fitted.job.encoder.model_dump(), "sources": [{"name": "elsewhere"}]}
    (ready / "model.json").write_text(json.dumps(manifest))
    save_file({f"encoder-0.{k}": v for k, v in fitted.embedding.learned[0].items()}, ready / "fold-1.safetensors")
    for module in ("names", "embedding"):
        monkeypatch.setattr(f"bus_core.encoders.{module}.READY_FOLDER", ready)
    for scan in fitted.scans[:40]:
        (folder := tmp_path / "bare" / ("benign", "malignant")[scan.label]).mkdir(parents=True, exist_ok=True)
        shutil.copy(scan.file, folder)
    data = str(tmp_path / "bare")
    with pytest.raises(BusError, match="choose `--encoder ready:breast`"):
        make_plan(config(data, encoders=[fitted.text]))

    monkeypatch.setattr("bus_core.study.plan.BEST", fitted.job.encoder.name)
    notes = " ".join(map(str, make_plan(config(data, encoders=[fitted.text])).notes))
    assert "No scan has a mask. The lesion finder is that of ready:breast" in notes
    with pytest.raises(BusError, match="choose `--encoder dinov2@frozen`"):
        make_plan(config(data, encoders=[fitted.text], organ="thyroid"))
    for boxes, name in ((3, "ready:breast"), (20, fitted.job.encoder.name)):
        files = sorted(tmp_path.glob("bare/*/*"))
        rows = [(file, file.parent.name, "9,9,50,40" if n < boxes else "") for n, file in enumerate(files)]
        pd.DataFrame(rows, columns=["file", "label", "box"]).to_csv(sheet := tmp_path / "boxes.csv", index=False)
        assert make_plan(config(sheet, encoders=[fitted.text], organ="Breast")).jobs[0].encoder.name == name
        both = make_plan(config(sheet, encoders=[fitted.text, "ready:breast"], protocol="holdout", folds=1))
        assert len({job.encoder for job in both.jobs}) == 2
    bare = Fitted(data, fitted.text)
    assert bare.job.encoder.name == "ready:breast"
    assert "the masks of elsewhere" in bare.job.encoder.describe()
    np.testing.assert_allclose(bare.values, fitted.values[:40], atol=2e-3)
    encoded = bare.stored(tmp_path).encode(bare.scans[0].pixels())
    np.testing.assert_allclose(encoded.embeddings[0][0], bare.values[0], atol=2e-3)
    assert encoded.lesion_scores == []


def test_familiarity_is_scikit_learns_mahalanobis_distance_of_a_tokens_direction():
    random = np.random.default_rng(0)
    tokens = (random.normal(size=(60, 80)) @ random.normal(size=(80, 80)) / 100 + 1).astype(np.float32)
    centre = tokens[:50].mean(0)
    offsets = normalize(tokens) - centre / np.linalg.norm(centre)
    expected = np.sqrt(LedoitWolf(assume_centered=True).fit(offsets[:50]).mahalanobis(offsets) / 80)
    state = familiarity.fit(torch.tensor(tokens[:50]))
    for length in (1, 3):
        np.testing.assert_allclose(familiarity.distance(state, torch.tensor(length * tokens)), expected, rtol=2e-3)


def test_the_diameter_is_the_longest_line_across_the_largest_piece():
    mask = ellipse((10, 10, 70, 50), (120, 200)) | ellipse((50, 30, 90, 100), (120, 200))
    expected = pdist(np.argwhere(mask)).max() + 1
    mask[:4, -4:] = True
    assert longest_diameter(mask) == pytest.approx(expected)
    assert (longest_diameter(np.zeros((5, 5), bool)), longest_diameter(np.ones((1, 1), bool))) == (0, 1)
