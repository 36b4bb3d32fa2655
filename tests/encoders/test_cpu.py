import numpy as np
import pytest
import torch

from bus_core import runtime
from bus_core.config import FineTuning
from bus_core.encoders.networks.cpu import LinearAsConvolution, sharing_cores
from tests.encoders.fitting import Fitted


@pytest.mark.parametrize("shape", [(3, 8), (2, 5, 8), (2, 3, 4, 8)])
@pytest.mark.parametrize("bias", [True, False])
def test_a_convolution_gives_what_the_linear_layer_gives(shape, bias):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(8, 6, bias), torch.randn(shape[::-1]).permute(*range(len(shape))[::-1])
    with LinearAsConvolution():
        ours = layer(x)
    torch.testing.assert_close(ours, layer(x))


@pytest.mark.parametrize(("cores", "each"), [(1, 1), (2, 1), (12, 2)])
def test_workers_divide_the_cores_and_give_them_back(cores, each):
    before = torch.get_num_threads()
    torch.set_num_threads(cores)
    try:
        with sharing_cores() as pool:
            assert pool.submit(torch.get_num_threads).result() == each
        assert torch.get_num_threads() == cores
    finally:
        torch.set_num_threads(before)


def test_training_in_bfloat16_is_recorded_keyed_and_leaves_prediction_in_float32(
    sheet, tiny_vit, tmp_path, monkeypatch
):
    monkeypatch.setenv("BUS_DEVICE", "cpu")
    runs = []
    for has_bfloat16 in (False, True):
        monkeypatch.setattr(runtime, "processor_has", lambda *_, answer=has_bfloat16: answer)
        runs.append(Fitted(sheet, tiny_vit))
    plain, mixed = runs
    job = mixed.job
    assert job.device.describe(job.recipe) == "cpu, float32 (bfloat16 in fine-tuning)"
    assert job.device.describe(FineTuning(mixed_precision=False)) == "cpu, float32"
    assert job.embedding_keys != plain.job.embedding_keys
    assert 0 < np.abs(mixed.values - plain.values).max() < 0.1 * plain.values.std()
    embedding = mixed.stored(tmp_path).encode(mixed.scans[0].pixels()).embeddings[0][0]
    np.testing.assert_allclose(embedding, mixed.values[0], atol=2e-3)
