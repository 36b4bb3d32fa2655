import numpy as np
import pytest
import torch

from bus_core.cache.keys import library_versions
from bus_core.config import StudyConfig
from bus_core.encoders import preprocessing
from bus_core.encoders.keys import embedding_key
from bus_core.encoders.names import resolve_encoder
from bus_core.encoders.prepared import prepare_scans
from bus_core.encoders.trunks import Trunk
from bus_core.study.plan import make_plan
from tests.support import config, write_checkpoint


@pytest.fixture
def job(sheet, tiny_vit):
    plan = make_plan(config(sheet, encoders=[f"{tiny_vit}@lesion"]))
    prepare_scans(plan.cohort, plan.jobs[0].encoder.parts)
    return plan.jobs[0]


def test_each_scan_passes_the_trunk_once(job):
    part = job.encoder.parts[0]
    assert Trunk(part, job.scans[:10]).fill() == 10
    assert Trunk(part.model_copy(update={"mode": "tuned"}), job.scans).fill() == 38
    trunk = Trunk(part, job.scans)
    assert trunk.fill() == 0
    assert trunk.stores[0].read(trunk.keys[0])["tokens"].dtype == np.float16


def test_an_overwritten_checkpoint_is_loaded_anew(job, tmp_path):
    outputs = []
    for seed in (0, 1):
        file = write_checkpoint("test_vit", tmp_path / "last.safetensors", seed)
        trunk = Trunk(resolve_encoder(f"timm:test_vit={file}", StudyConfig()).parts[0], job.scans[:1])
        trunk.fill()
        outputs.append(trunk.features([0])["taps"])
    assert not torch.allclose(*outputs)


def test_other_weights_inputs_or_normalisation_have_another_cache(job):
    part = job.encoder.parts[0]
    other_mean = part.backbone.model_copy(update={"mean": (0, 0, 0)})
    changes = [{}, {"weights": "0" * 64}, {"view": "crop"}, {"backbone": other_mean}]
    changes += [{"layers": (3,)}, {"size": 96}, {"variants": 2}, {"mode": "found"}]
    assert len({part.model_copy(update=change).trunk_key for change in changes}) == len(changes)


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-999] + bytes(999), lambda data: b""])
def test_a_damaged_entry_is_rebuilt(job, damage):
    trunk = Trunk(job.encoder.parts[0], job.scans[:4])
    trunk.fill()
    before = trunk.features(range(4))
    file = trunk.stores[0].path(trunk.keys[2])
    file.write_bytes(damage(file.read_bytes()))
    assert trunk.fill() == 1
    torch.testing.assert_close(trunk.features(range(4)), before, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("bus_core.encoders.spec.describe_device", lambda: "cuda, float16"),
        ("bus_core.encoders.spec.library_versions", lambda: library_versions() | {"torch": "0"}),
        ("bus_core.encoders.spec.library_versions", lambda: library_versions() | {"timm": "0"}),
        ("bus_core.encoders.preprocessing.version", lambda library: "0"),
    ],
)
def test_another_device_or_library_has_another_cache(job, monkeypatch, name, other):
    def keys():
        part = job.encoder.parts[0]
        return {part.trunk_key, embedding_key(part, job.scans, job.fold, job.recipe, job.seed)}

    before = keys()
    monkeypatch.setattr("bus_core.encoders.preprocessing._code_key", preprocessing._code_key.__wrapped__)
    assert keys() == before
    monkeypatch.setattr(name, other)
    assert not keys() & before
