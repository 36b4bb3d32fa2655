import pytest
import torch

from bus_core.encoders import device
from bus_core.errors import BusError

pytestmark = pytest.mark.skipif(torch.accelerator.is_available(), reason="needs a machine without a usable GPU")


@pytest.fixture(autouse=True)
def a_gpu_that_pytorch_cannot_use(monkeypatch):
    monkeypatch.setattr(device, "_chosen", "")
    monkeypatch.setattr(device, "_installed_gpu", lambda: "cuda")
    monkeypatch.delenv("BUS_DEVICE", raising=False)


@pytest.mark.parametrize(("name", "remark"), [("", "Install a PyTorch build"), ("CPU", "not used")])
def test_an_unused_gpu_is_mentioned_once(capsys, name, remark):
    device.use_device(name)
    assert device.describe_device() == "cpu, float32"
    assert capsys.readouterr().err.count(remark) == 1


@pytest.mark.parametrize(("name", "message"), [("cuda:1", "--device cpu"), ("mps", "--device cpu"), ("gpu", "Choose")])
def test_a_device_that_was_asked_for_is_never_replaced(monkeypatch, name, message):
    monkeypatch.setenv("BUS_DEVICE", name)
    with pytest.raises(BusError, match=message):
        device.device()
    device.use_device("cpu")
    assert device.device() == "cpu"
