import pytest
import torch

from bus_core import runtime
from bus_core.encoders.feature_cache import FeatureCache
from bus_core.errors import BusError
from bus_core.runtime import CPU, Device
from tests.encoders.fitting import Fitted

pytestmark = pytest.mark.skipif(torch.accelerator.is_available(), reason="needs a machine without a usable GPU")


@pytest.fixture(autouse=True)
def a_gpu_that_pytorch_cannot_use(monkeypatch):
    monkeypatch.setattr(runtime, "_installed_gpu", lambda: "cuda")
    monkeypatch.delenv("BUS_DEVICE", raising=False)


@pytest.mark.parametrize(("name", "remark"), [("", "Install a PyTorch build"), ("CPU", "not used")])
def test_an_unused_gpu_is_mentioned_once(capsys, name, remark):
    assert Device.choose(name).describe() == "cpu, float32"
    assert capsys.readouterr().err.count(remark) == 1


@pytest.mark.parametrize(("name", "message"), [("cuda:1", "--device cpu"), ("mps", "--device cpu"), ("gpu", "Choose")])
def test_a_device_that_was_asked_for_is_never_replaced(monkeypatch, name, message):
    monkeypatch.setenv("BUS_DEVICE", name)
    with pytest.raises(BusError, match=message):
        Device.choose()
    assert Device.choose("cpu") == CPU


def test_a_study_on_another_device_leaves_a_model_and_an_earlier_study_where_they_are(sheet, tiny_vit, tmp_path):
    fitted = Fitted(sheet, f"{tiny_vit}@frozen")
    model, pixels = fitted.stored(tmp_path), fitted.scans[0].pixels()
    part, scans = fitted.job.encoder.parts[0], fitted.job.scans
    before, ours = model.encode(pixels).embeddings[0], FeatureCache(part, scans, CPU).network

    theirs = FeatureCache(part, scans, Device("meta")).network  # PyTorch's stand-in for a device.
    assert {weight.device.type for weight in theirs.parameters()} == {"meta"}
    assert {weight.device.type for weight in ours.parameters()} == {"cpu"}
    assert torch.equal(model.encode(pixels).embeddings[0], before)
