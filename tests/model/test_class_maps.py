"""Class maps, on scans whose class is a bright mark at a known place."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.special import logit

from bus_core import evaluate, load_cohort, load_model, predict, promote
from bus_core.encoders.class_maps import SIDE
from bus_core.evaluation.cases import pool_clips
from bus_core.results.outcome import map_key
from bus_core.tracking.writing import local_grids
from tests.model.conftest import new_name, study
from tests.model.test_clips import write_clips
from tests.support import write_checkpoint

ROWS, COLUMNS = np.ogrid[:192, :256]
MARK = 18
"""Its radius in pixels."""


def write_marked(folder, count, seed, classes=("benign", "malignant")):
    """Each scan has a grey lesion. In it, the last class has a bright disc, and the first of three a dark one."""
    random, rows = np.random.default_rng(seed), []
    folder.mkdir()
    for number in range(count):
        label, (y, x), angle = (
            classes[number % len(classes)],
            random.uniform((85, 100), (107, 156)),
            random.uniform(0, 7),
        )
        lesion = np.hypot((ROWS - y) / 60, (COLUMNS - x) / 80) < 1
        y, x = y + 34 * np.sin(angle), x + 50 * np.cos(angle)
        grey, disc = np.where(lesion, 80, 115), np.hypot(ROWS - y, COLUMNS - x) < MARK
        if label == classes[-1]:
            grey = np.where(disc, 220, grey)
        elif label == classes[0] and len(classes) > 2:
            grey = np.where(disc, 0, grey)
        tissue = np.kron(random.uniform(0, 35, (24, 32)), np.ones((8, 8)))  # Without it, all scans are duplicates.
        Image.fromarray((grey + tissue).astype(np.uint8)).save(folder / f"{number}.png")
        Image.fromarray(lesion).save(folder / f"{number}_mask.png")
        files = {"file": str(folder / f"{number}.png"), "mask": str(folder / f"{number}_mask.png")}
        rows.append(files | {"label": label, "patient": f"p{seed}-{number}", "y": y, "x": x})
    pd.DataFrame(rows).drop(columns=["y", "x"]).to_csv(folder / "labels.csv", index=False)
    return pd.DataFrame(rows)


def share_on_mark(grids, scans):
    """How many maps have their peak on the mark, give or take half a patch. By chance it would be one in twenty."""
    peaks = (np.array([np.unravel_index(grid.argmax(), grid.shape) for grid in grids]) + 0.5) / SIDE * (192, 256)
    return np.mean(np.hypot(*(peaks - scans[["y", "x"]].to_numpy()).T) < MARK + 10)


@pytest.fixture(scope="module")
def marked(tmp_path_factory, tracking_uri, tiny_vit):
    folder = tmp_path_factory.mktemp("marked")
    resnet = f"timm:test_resnet={write_checkpoint('test_resnet', folder / 'resnet.safetensors')}"
    encoders = {
        "found": f"{tiny_vit}@found",
        "vit": f"{tiny_vit}@frozen",
        "staged": f"{resnet}@frozen",
        "cnn": "cnn",
        "parts": f"hog+{tiny_vit}@found+{tiny_vit}@found@blocks=2+{tiny_vit}@lesion+{tiny_vit}",
    }
    scans, new = write_marked(folder / "train", 48, seed=1), write_marked(folder / "new", 16, seed=2)

    @cache
    def trained(kind):
        heads = (
            ["linear", "knn", {"kind": "gcn", "settings": {"epochs": 40, "learning_rate": 0.003}}]
            if kind == "found"
            else ["linear"]
        )
        return study(folder / "train/labels.csv", encoders=[encoders[kind]], heads=heads, experiment=new_name())

    @cache
    def uri(kind, head="linear"):
        return promote(name=new_name(), run=trained(kind).run_id, head=head, force=True).uri

    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
        yield SimpleNamespace(folder=folder, scans=scans, new=new, trained=trained, uri=uri)


@pytest.fixture(autouse=True)
def private_cache(marked, monkeypatch):
    monkeypatch.setenv("BUS_CACHE_DIR", str(marked.folder / "cache"))


@pytest.mark.parametrize(
    ("kind", "head"), [*((kind, "linear") for kind in ("found", "vit", "staged", "cnn", "parts")), ("found", "gcn")]
)
def test_the_maps_of_a_model_and_of_its_study_lie_on_the_mark(marked, kind, head):
    model, new = load_model(marked.uri(kind, head)), marked.new.query("label == 'malignant'")
    answers = [model.predict(file, explain=True) for file in new["file"]]
    judged = [answer.has_verdict for answer in answers]
    assert [answer.class_map is not None for answer in answers] == judged
    assert share_on_mark([answer.class_map for answer in answers if answer.has_verdict], new[judged]) >= 0.85

    maps = {key: grid for run in marked.trained(kind).job_runs for key, grid in local_grids(run, "maps").items()}
    ids = {str(scan.file): scan.id for scan in load_cohort(marked.folder / "train/labels.csv").scans}
    old = marked.scans.query("label == 'malignant'")
    assert share_on_mark([maps[map_key(head, ids[file], 1)] for file in old["file"]], old) >= 0.85


@pytest.mark.parametrize("kind", ["found", "vit", "staged"])
def test_the_map_follows_the_heads_weights(marked, kind):
    model, file = load_model(marked.uri(kind)), marked.new["file"][1]

    def with_weights(change):
        for head in model.classifiers:
            head.network.weight = change(head.network.weight)
        return model.predict(file, box=(40, 30, 220, 160) if kind == "found" else None, explain=True).class_map.ravel()

    trained = with_weights(torch.clone)
    np.testing.assert_allclose(with_weights(torch.neg), -trained, atol=1e-6)
    torch.manual_seed(0)
    assert abs(np.mean([np.corrcoef(with_weights(torch.randn_like), trained)[0, 1] for _ in range(20)])) < 0.4


def test_with_a_linear_head_the_patches_at_the_lesion_add_up_to_the_logit(marked):
    model = load_model(marked.uri("found"))
    for file in marked.new["file"][:2]:
        for box in (None, (10, 10, 70, 60)):
            answer = model.predict(file, box=box, explain=True)
            folds = zip(model.manifest.folds, model.classifiers, answer.embeddings, strict=True)
            logits = [fold.slope * (head.standardise(row) @ head.network.weight).item() for fold, head, row in folds]
            assert answer.class_map.sum() == pytest.approx(np.mean(logits), rel=1e-3, abs=1e-3)
        # Nothing was spread evenly to make the sum right.
        assert np.abs(answer.class_map[20:, 20:]).sum() < 1e-3 * np.abs(answer.class_map).sum()


def test_an_adapted_models_map_includes_its_local_correction(marked):
    model, file = load_model(marked.uri("found")), marked.new["file"][1]
    centre = torch.stack([head.mean[None] for head in model.classifiers])
    model._probe = {"centre": centre, "weight": torch.randn(centre.numel(), dtype=torch.double)}
    model.manifest = model.manifest.model_copy(update={"adaptation": SimpleNamespace(slope=0.0, intercept=0.0)})
    answer = model.predict(file, explain=True)
    assert answer.class_map.sum() == pytest.approx(logit(answer.probability), abs=1e-3)


def test_with_three_classes_the_map_speaks_for_the_class_that_is_called(marked, tmp_path, tiny_vit):
    classes = ("dark", "plain", "bright")
    write_marked(tmp_path / "train", 72, 3, classes)
    new = write_marked(tmp_path / "new", 12, 4, classes).query("label != 'plain'")
    report = study(tmp_path / "train/labels.csv", encoders=[f"{tiny_vit}@found"], heads=["linear"], classes=classes)
    model = load_model(promote(name=new_name(), run=report.run_id, force=True).uri)
    answers = [model.predict(file, explain=True) for file in new["file"]]
    assert [answer.mapped_class for answer in answers] == [answer.decision for answer in answers] == list(new["label"])
    assert share_on_mark([answer.class_map for answer in answers], new) >= 0.85
    predict(model, new["file"][0], page=tmp_path / "page.html")
    assert "Red speaks for <b>dark</b>" in (tmp_path / "page.html").read_text()


def test_a_vote_of_neighbours_has_no_map_and_the_page_says_so(marked, tmp_path):
    model = load_model(marked.uri("found", "knn"))
    assert model.predict(marked.new["file"][0], explain=True).class_map is None
    predict(model, marked.new["file"][0], page=tmp_path / "page.html")
    assert "There is no map" in (tmp_path / "page.html").read_text()


def test_an_external_validation_shows_the_maps_of_its_mistakes(marked, tmp_path):
    wrong = marked.new.assign(label=["malignant", *marked.new["label"][1:]])
    wrong[["file", "label", "patient"]].to_csv(tmp_path / "labels.csv", index=False)
    page = evaluate(marked.uri("vit"), tmp_path / "labels.csv").page.with_name("errors.html").read_text()
    assert page.count('<image class="map"') == page.count("<article") > 0


def test_a_clip_has_the_map_of_the_frame_that_its_report_shows(marked, tmp_path, tiny_vit):
    report = study(write_clips(tmp_path / "clips", 32, 1), encoders=[f"{tiny_vit}@frozen"], heads=["linear"], frames=4)
    keys = {key for run in report.job_runs for key in local_grids(run, "maps")}
    assert keys == {map_key("linear", scan, 1) for scan in pool_clips(report.comparison).scans["scan"]}
