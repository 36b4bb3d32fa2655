import argparse
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from bus_core.encoders.checkpoints import load_model
from bus_core.errors import BusError
from tests.support import bus, write_checkpoint


@pytest.fixture
def state(tmp_path):
    return load_file(write_checkpoint("test_vit", tmp_path / "plain.safetensors"))


def test_a_training_checkpoint_loads_without_its_decoder(state, tmp_path):
    extra = {"mask_token": torch.zeros(1), "decoder_embed.weight": torch.zeros(1)}
    wrapped = {f"module.{name}": value.half() for name, value in (state | extra).items()}
    torch.save({"model": wrapped, "args": argparse.Namespace(lr=1), "epoch": 3}, tmp_path / "mae.pth")
    loaded = load_model("test_vit", tmp_path / "mae.pth").state_dict()
    assert torch.equal(loaded["blocks.5.attn.qkv.weight"], state["blocks.5.attn.qkv.weight"].half().float())


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda state: state.pop("norm.weight"), "1 missing"),
        (lambda state: state.update({"blocks.0.attn.q_bias": torch.zeros(1)}), "1 unknown"),
        (lambda state: state.update({"patch_embed.proj.weight": torch.zeros(64, 3, 8, 8)}), "another shape"),
    ],
)
def test_nothing_is_half_loaded(state, tmp_path, change, fault):
    change(state)
    torch.save(state, tmp_path / "other.pth")
    with pytest.raises(BusError, match=fault):
        load_model("test_vit", tmp_path / "other.pth")


def test_pickled_code_is_not_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"weights": Touches()}, tmp_path / "code.pth")
    with pytest.raises(BusError, match="pickled code"):
        load_model("test_vit", tmp_path / "code.pth")
    assert not (tmp_path / "ran").exists()


def test_missing_weights_say_how_to_supply_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    result = bus("run", "--encoder", "dino", cwd=tmp_path)
    assert result.returncode == 2
    assert "`dino=FILE`" in result.stderr
