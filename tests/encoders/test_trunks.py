from dataclasses import replace

import numpy as np
import pytest
import torch

from bus_core.cache import keys as cache_keys
from bus_core.cache.keys import PACKAGE, library_versions
from bus_core.config import StudyConfig
from bus_core.encoders.feature_cache import FeatureCache
from bus_core.encoders.inputs import steps
from bus_core.encoders.inputs.prepared import prepare_inputs
from bus_core.encoders.job import feature_keys
from bus_core.encoders.names import resolve_encoder
from bus_core.runtime import CPU, Device
from bus_core.study.plan import make_plan
from tests.encoders.fitting import Fitted
from tests.support import config, write_checkpoint


@pytest.fixture
def job(sheet, tiny_vit):
    plan = make_plan(config(sheet, encoders=[f"{tiny_vit}@lesion+{tiny_vit}"]))
    prepare_inputs(plan.cohort, plan.jobs[0].encoder.inputs)
    return plan.jobs[0]


def test_each_scan_passes_the_trunk_once(job):
    part = job.encoder.parts[0]
    assert FeatureCache(part, job.scans[:10], CPU).fill() == 10
    assert FeatureCache(part.model_copy(update={"readout": "tuned"}), job.scans, CPU).fill() == 38
    trunk = FeatureCache(part, job.scans, CPU)
    assert trunk.fill() == 0
    assert trunk.stores[0].read(trunk.keys[0])["tokens"].dtype == np.float16


def test_an_overwritten_checkpoint_is_loaded_anew(job, tmp_path):
    outputs = []
    for seed in (0, 1):
        file = write_checkpoint("test_vit", tmp_path / "last.safetensors", seed)
        trunk = FeatureCache(resolve_encoder(f"timm:test_vit={file}", StudyConfig()).parts[0], job.scans[:1], CPU)
        trunk.fill()
        outputs.append(trunk.read([0])["taps"])
    assert not torch.allclose(*outputs)


def test_other_weights_inputs_or_normalisation_have_another_cache(job):
    part = job.encoder.parts[0]
    other_mean = part.backbone.model_copy(update={"mean": (0, 0, 0)})
    changes = [{}, {"weights": "0" * 64}, {"view": "crop"}, {"backbone": other_mean}]
    changes += [{"layers": (3,)}, {"size": 96}, {"variants": 2}, {"readout": "found"}]
    assert len({feature_keys(part.model_copy(update=change), CPU) for change in changes}) == len(changes)


@pytest.mark.parametrize("damage", [lambda data: data[:100], lambda data: data[:-999] + bytes(999), lambda data: b""])
def test_a_damaged_entry_is_rebuilt(job, damage):
    trunk = FeatureCache(job.encoder.parts[0], job.scans[:4], CPU)
    trunk.fill()
    before = trunk.read(range(4))
    file = trunk.stores[0].path(trunk.keys[2])
    file.write_bytes(damage(file.read_bytes()))
    assert trunk.fill() == 1
    torch.testing.assert_close(trunk.read(range(4)), before, atol=2e-3, rtol=0)


def keys_by_stage(job):
    """Computed afresh."""
    cache_keys.code_digest.cache_clear()
    steps.stage_key.cache_clear()
    part = job.encoder.parts[0]
    return {
        "inputs": part.inputs[0].folder,
        "features": feature_keys(part, job.device),
        "embeddings": replace(job).embedding_keys,
    }


@pytest.fixture
def changed_stages(job):
    before = keys_by_stage(job)
    yield lambda job=job: [stage for stage, key in keys_by_stage(job).items() if key != before[stage]]
    cache_keys.code_digest.cache_clear()
    steps.stage_key.cache_clear()


def test_another_device_or_library_has_another_cache(job, changed_stages, monkeypatch):
    assert changed_stages() == []
    assert changed_stages(replace(job, device=Device("cuda"))) == ["features", "embeddings"]
    for library in ("torch", "timm"):
        monkeypatch.setattr("bus_core.encoders.job.library_versions", (library_versions() | {library: "0"}).copy)
        assert changed_stages() == ["features", "embeddings"]
    monkeypatch.setattr(steps, "version", lambda library: "0")
    assert changed_stages() == ["inputs", "features", "embeddings"]


def test_an_edit_of_any_file_renews_its_stage_and_all_later_ones(changed_stages, monkeypatch):
    stages = ["inputs", "features", "embeddings"]
    first_stage = {
        ("encoders/inputs/", "segmentation/measurements"): 0,
        ("encoders/networks/", "encoders/weights/", "encoders/feature_cache", "runtime"): 1,
        # These only choose a job's values, which the keys hold, or they serve stored models.
        ("encoders/__init__", "encoders/catalogue", "encoders/names", "encoders/job", "encoders/inference"): 3,
        # Nothing that these compute from the embeddings is cached.
        ("encoders/familiarity", "encoders/unlabelled", "encoders/class_maps", "encoders/needs"): 3,
        ("encoders/", "segmentation/", "heads/training"): 2,
        ("heads/",): 3,
    }
    bare_code = cache_keys.bare_code
    for file in PACKAGE.rglob("*.py"):
        name = file.relative_to(PACKAGE).as_posix()
        first = next((stage for starts, stage in first_stage.items() if name.startswith(starts)), None)
        if first is not None:
            monkeypatch.setattr(
                cache_keys, "bare_code", lambda path, file=file: "edit" if path == file else bare_code(path)
            )
            assert changed_stages() == stages[first:], name


def test_a_readout_gets_the_same_embedding_from_a_network_without_its_trunk(sheet, tiny_vit):
    job = Fitted(sheet, f"{tiny_vit}@frozen").job
    cache = FeatureCache(job.encoder.parts[0], job.scans, CPU)
    networks, features = (cache.network, cache.for_readout), cache.read(range(4))
    whole, small = (sum(weight.numel() for weight in network.parameters()) for network in networks)
    assert small < whole
    np.testing.assert_array_equal(*(network.new_final_block()(features) for network in networks))
