from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch

from bus_core import load_model, promote, runtime
from bus_core.config import FineTuning
from bus_core.encoders.feature_cache import FeatureCache
from bus_core.encoders.job import feature_keys
from bus_core.encoders.networks.cpu import OneDnn, on_all_cores
from bus_core.study.plan import make_plan
from bus_core.utils.machine import processor_has
from tests.encoders.fitting import Fitted
from tests.model.conftest import new_name, study
from tests.support import config

needs_bfloat16 = pytest.mark.skipif(not processor_has("avx512_bf16"), reason="The processor has no bfloat16.")


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch was built without oneDNN.")
@pytest.mark.parametrize("shape", [(3, 8), (2, 5, 8), (2, 3, 4, 8)])
@pytest.mark.parametrize("bias", [True, False])
def test_onednn_gives_what_the_linear_layer_gives_also_once_it_is_trained(shape, bias):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(8, 6, bias), torch.randn(shape[::-1]).permute(*range(len(shape))[::-1])
    for is_trained in (False, True):
        with torch.no_grad():
            layer.requires_grad_(is_trained).weight.mul_(2)
            with OneDnn():
                ours = layer(x), layer(x[:1])
        torch.testing.assert_close(ours, (layer(x), layer(x[:1])))


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"attn_mask": torch.eye(50, dtype=torch.bool)}])
def test_attention_in_bfloat16_bears_large_logits_and_keeps_its_options(options):
    torch.manual_seed(0)
    query, key, value = (torch.randn(3, 2, 4, 50, 16) + torch.tensor([0, 30, 0]).view(3, 1, 1, 1, 1)).bfloat16()
    attend = torch.nn.functional.scaled_dot_product_attention
    with torch.no_grad(), OneDnn():
        ours = attend(query, key, value, **options)
    exact = attend(query.double(), key.double(), value.double(), **options)
    torch.testing.assert_close(ours.double(), exact, atol=0.03, rtol=0)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="PyTorch was built without oneDNN.")
@pytest.mark.parametrize("tokens", [320, 325])
def test_attention_on_many_tokens_in_float32_is_exact(tokens):
    query, key, value = torch.randn(2, tokens, 3, 2, 16, generator=torch.manual_seed(0)).permute(2, 0, 3, 1, 4)
    attend = torch.nn.functional.scaled_dot_product_attention
    with torch.no_grad(), OneDnn():
        ours = attend(query, key, value)
    torch.testing.assert_close(ours, attend(query.double(), key.double(), value.double()).float())


@pytest.mark.parametrize(("cores", "each"), [(1, 1), (2, 1), (12, 2)])
def test_workers_divide_the_cores_and_give_them_back(cores, each):
    before = torch.get_num_threads()
    torch.set_num_threads(cores)
    try:
        assert list(on_all_cores(lambda n: (n, torch.get_num_threads()), range(30))) == [(n, each) for n in range(30)]
        assert list(on_all_cores(lambda _: torch.get_num_threads(), ["alone"])) == [cores]
        for _ in on_all_cores(str, range(30)):
            with ThreadPoolExecutor(1) as new_thread:
                assert new_thread.submit(torch.get_num_threads).result() == cores
        assert torch.get_num_threads() == cores
    finally:
        torch.set_num_threads(before)


@needs_bfloat16
def test_a_study_in_bfloat16_is_recorded_keyed_and_leaves_prediction_in_float32(sheet, tiny_vit, tmp_path, monkeypatch):
    monkeypatch.setenv("BUS_DEVICE", "cpu")
    runs = []
    for has_bfloat16 in (False, True):
        monkeypatch.setattr(runtime, "processor_has", lambda *_, answer=has_bfloat16: answer)
        runs.append(Fitted(sheet, tiny_vit, fine_tuning={"epochs": 2}))
    plain, mixed = runs
    assert [run.job.device.describe(run.job.recipe) for run in runs] == ["cpu, float32", "cpu, bfloat16"]
    assert len({feature_keys(run.job.encoder.parts[0], run.job.device) for run in runs}) == 2
    assert 0 < np.abs(mixed.values - plain.values).max() < 0.1 * plain.values.std()
    embedding = mixed.stored(tmp_path).encode(mixed.scans[0].pixels()).embeddings[0][0].numpy()
    assert 0 < np.abs(embedding - mixed.values[0]).max() < 0.03 * plain.values.std()


def test_float32_stays_if_asked_for_on_a_cluster_and_in_other_networks(sheet, tiny_vit, monkeypatch):
    monkeypatch.setenv("BUS_DEVICE", "cpu")
    monkeypatch.setattr(runtime, "processor_has", lambda *_: True)
    exact, usual = FineTuning(mixed_precision=False), partial(config, sheet, fine_tuning=FineTuning())
    assert make_plan(usual(encoders=[tiny_vit], fine_tuning=exact)).device == "cpu, float32"
    assert make_plan(usual(encoders=["cnn"])).device == "cpu, float32 (bfloat16 in fine-tuning)"
    job = make_plan(usual(encoders=[f"{tiny_vit}+cnn"])).jobs[0]
    caches = [FeatureCache(part, job.scans, job.device) for part in job.encoder.parts]
    assert [cache.device.precision() for cache in caches] == ["bfloat16", "float32"]
    monkeypatch.setenv("BUS_DASK_ADDRESS", "tcp://127.0.0.1:8786")
    assert make_plan(usual(encoders=[tiny_vit])).device == "cpu, float32"


@needs_bfloat16
def test_a_study_in_bfloat16_can_be_promoted(sheet, tiny_vit, tracking_uri, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri)
    monkeypatch.setenv("BUS_DEVICE", "cpu")
    report = study(sheet, encoders=[f"{tiny_vit}@found"], heads=["linear"], fine_tuning={}, experiment=new_name())
    assert report.comparison.facts.versions["device"] == "cpu, bfloat16"
    assert load_model(promote(name=new_name(), run=report.run_id, force=True).uri).device.precision() == "float32"
