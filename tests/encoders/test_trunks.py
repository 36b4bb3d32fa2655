import numpy as np
import pytest
import torch

from bus_core.config import StudyConfig
from bus_core.encoders import lesion
from bus_core.encoders.lesion import LesionPooling
from bus_core.encoders.prepared import prepare_views, view_keys
from bus_core.encoders.spec import resolve_encoder
from bus_core.encoders.tops import TrainValSplit
from bus_core.encoders.trunks import Trunk
from bus_core.study.plan import make_plan
from tests.support import config, write_checkpoint


@pytest.fixture
def job(sheet, tiny_vit):
    plan = make_plan(config(sheet, encoders=[f"{tiny_vit}@lesion"]))
    prepare_views(plan.cohort, {"whole", "outline"})
    return plan.jobs[0]


def test_each_scan_passes_the_trunk_once(job):
    part = job.encoder.parts[0]
    assert Trunk(part, job.scans[:10]).fill() == 10
    assert Trunk(part.model_copy(update={"mode": "tuned"}), job.scans).fill() == 38
    trunk = Trunk(part, job.scans)
    assert trunk.fill() == 0
    assert trunk.store.read(trunk.keys[0])["tokens"].dtype == np.float16


def test_an_overwritten_checkpoint_is_loaded_anew(job, tmp_path):
    outputs = []
    for seed in (0, 1):
        file = write_checkpoint("test_vit", tmp_path / "last.safetensors", seed)
        trunk = Trunk(resolve_encoder(f"timm:test_vit={file}", StudyConfig()).parts[0], job.scans[:1])
        trunk.fill()
        outputs.append(trunk.features([0])["taps"])
    assert not torch.allclose(*outputs)


def test_other_weights_views_or_normalisation_have_another_cache(job):
    part = job.encoder.parts[0]
    other_mean = part.backbone.model_copy(update={"mean": (0, 0, 0)})
    changes = [{}, {"weights": "0" * 64}, {"view": "crop"}, {"backbone": other_mean}]
    assert len({part.model_copy(update=change).trunk_key for change in changes}) == 4


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-999] + bytes(999), lambda data: b""])
def test_a_damaged_entry_is_rebuilt(job, damage):
    trunk = Trunk(job.encoder.parts[0], job.scans[:4])
    trunk.fill()
    before = trunk.features(range(4))
    file = trunk.store.path(trunk.keys[2])
    file.write_bytes(damage(file.read_bytes()))
    assert trunk.fill() == 1
    torch.testing.assert_close(trunk.features(range(4)), before, atol=2e-3, rtol=0)


def test_the_lesion_head_finds_unseen_lesions_without_their_masks(job, monkeypatch):
    monkeypatch.setattr(lesion, "STEPS", 120)
    trunk = Trunk(job.encoder.parts[0], job.scans)
    trunk.fill()
    keys = view_keys("outline", job.scans.iloc[job.fold.test])
    store = trunk.views("outline", keys)
    truth = torch.nn.functional.avg_pool2d(torch.from_numpy(store.stack(keys)["view"]) / 255, 4) > 0.5
    for key in keys:
        store.path(key).unlink()

    torch.manual_seed(0)
    top = LesionPooling(trunk.encoder)
    top.fit(trunk, TrainValSplit(torch.tensor(job.fold.train), None, None, None), job.recipe)
    guess = top.focus(trunk.features(job.fold.test)) > 0.5
    assert 2 * (guess & truth).sum() / (guess.sum() + truth.sum()) > 0.6
