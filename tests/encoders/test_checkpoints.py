import argparse
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from bus_core.encoders.weights.models import fits, pretrained_model
from bus_core.encoders.weights.states import read_state
from bus_core.errors import BusError
from tests.support import bus, write_checkpoint


@pytest.fixture
def state(tmp_path):
    return load_file(write_checkpoint("test_vit", tmp_path / "plain.safetensors"))


def test_a_training_checkpoint_loads_without_its_decoder(state, tmp_path):
    extra = {"mask_token": torch.zeros(1), "decoder_embed.weight": torch.zeros(1)}
    wrapped = {f"module.{name}": value.half() for name, value in (state | extra).items()}
    torch.save({"model": wrapped, "args": argparse.Namespace(lr=1), "epoch": 3}, tmp_path / "mae.pth")
    loaded = pretrained_model("test_vit", tmp_path / "mae.pth").state_dict()
    assert torch.equal(loaded["blocks.5.attn.qkv.weight"], state["blocks.5.attn.qkv.weight"].half().float())


def under(prefix, state):
    return {prefix + name: value for name, value in state.items()}


def doubled(state):
    return {name: 2 * value for name, value in state.items()}


SAVED = {
    "lightning": lambda state: {
        "state_dict": under("feature_extractor.", state) | {"fc.weight": torch.ones(2), "loss.weight": torch.ones(2)},
        "hyper_parameters": {"folder": Path("scans")},
        "optimizer_states": [{"state": {0: {"step": torch.ones(1)}}}],
    },
    "compiled": lambda state: under("_orig_mod.", state),
    "compiled by block": lambda state: {n.replace(".attn.", "._orig_mod.attn."): v for n, v in state.items()},
    "all at once": lambda state: {"state_dict": under("model._orig_mod.module.backbone.", state)},
    "training loop": lambda state: {
        "model_state_dict": state,
        "ema": doubled(state),
        "best_auc": np.float64(0.9),
        "epoch": np.int64(3),
        "losses": np.ones(3, np.float32),
    },
    "numbers among the weights": lambda state: state | {"best": np.float32(1)},
    "teacher": lambda state: {"student": doubled(state), "teacher": under("backbone.", state)},
    "one model under two names": lambda state: under("net.", state) | under("alias.", state),
}


@pytest.mark.parametrize("saved", SAVED)
def test_weights_are_found_however_they_were_saved(state, tmp_path, saved):
    torch.save(SAVED[saved](state), tmp_path / "saved.ckpt")
    expected = pretrained_model("test_vit", tmp_path / "plain.safetensors").state_dict()
    torch.testing.assert_close(
        pretrained_model("test_vit", tmp_path / "saved.ckpt").state_dict(), expected, rtol=0, atol=0
    )
    assert fits("test_vit", read_state(tmp_path / "saved.ckpt"))


def test_two_models_in_one_file_are_named(state, tmp_path):
    torch.save(under("online.", state) | under("momentum.", doubled(state)), tmp_path / "two.pth")
    with pytest.raises(BusError, match="`online` and `momentum`"):
        pretrained_model("test_vit", tmp_path / "two.pth")


@pytest.fixture
def small(monkeypatch):
    """Makes timm build its architectures with these smaller sizes."""
    create = timm.create_model

    def small(**sizes):
        monkeypatch.setattr(timm, "create_model", lambda name, **options: create(name, **options, **sizes))

    return small


def test_swin_loads_with_the_buffers_that_timm_no_longer_keeps(small, tmp_path):
    small(embed_dim=12, depths=(2, 1, 1, 1))
    model = timm.create_model("swin_tiny_patch4_window7_224")
    buffers = {name: value.clone() for name, value in model.named_buffers()}
    assert any("attn_mask" in name for name in buffers)
    save_file(model.state_dict() | buffers, tmp_path / "swin.safetensors")
    x = torch.randn(1, 3, 224, 224)
    loaded = pretrained_model("swin_tiny_patch4_window7_224", tmp_path / "swin.safetensors")
    torch.testing.assert_close(loaded.forward_features(x), model.eval().forward_features(x))


@pytest.mark.parametrize(("architecture", "gated"), [("vit_small", False), ("vit_small_plus", True)])
def test_dinov3_from_transformers_gives_the_same_tokens(small, tmp_path, architecture, gated):
    from transformers import DINOv3ViTConfig, DINOv3ViTModel

    small(depth=2, embed_dim=48)
    sizes = {"hidden_size": 48, "intermediate_size": 192, "num_hidden_layers": 2, "num_attention_heads": 6}
    config = DINOv3ViTConfig(
        **sizes, num_register_tokens=4, use_gated_mlp=gated, hidden_act="silu" if gated else "gelu"
    )
    theirs = DINOv3ViTModel(config).eval().requires_grad_(False)
    for value in theirs.parameters():
        value += 0.1 * torch.randn_like(value)
    theirs.save_pretrained(tmp_path)
    torch.save(theirs.state_dict(), tmp_path / "state.pt")
    x = torch.randn(1, 3, 64, 64)
    for file in ("model.safetensors", "state.pt"):
        ours = pretrained_model(f"{architecture}_patch16_dinov3_qkvb", tmp_path / file)
        torch.testing.assert_close(ours.forward_features(x), theirs(x).last_hidden_state, rtol=1e-3, atol=1e-3)
    with pytest.raises(BusError, match=r"qkv\.bias"):  # timm's filter would drop these biases without a word.
        pretrained_model(f"{architecture}_patch16_dinov3", tmp_path / "model.safetensors")


@pytest.mark.parametrize(
    ("kind", "task", "architecture", "settings"),
    [
        ("ViT", "ForImageClassification", "vit_base_patch16_224", {}),
        ("ViTMAE", "ForPreTraining", "vit_base_patch16_224", {"mask_ratio": 0.0, "decoder_num_hidden_layers": 1}),
        ("IJepa", "Model", "vit_huge_patch14_gap_224", {"patch_size": 14}),
        ("Dinov2", "Model", "vit_small_patch14_dinov2", {"patch_size": 14}),
        ("Dinov2WithRegisters", "Model", "vit_small_patch14_reg4_dinov2", {"patch_size": 14}),
        ("Dinov2WithRegisters", "ForImageClassification", "vit_small_patch14_reg4_dinov2", {"patch_size": 14}),
    ],
)
def test_both_ways_of_saving_in_transformers_give_its_tokens(small, tmp_path, kind, task, architecture, settings):
    import transformers

    small(depth=2, embed_dim=32, num_heads=2)
    sizes = {"hidden_size": 32, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = getattr(transformers, f"{kind}Config")(**sizes, **settings, layer_norm_eps=1e-6)
    theirs = getattr(transformers, kind + task)(config).eval().requires_grad_(False)
    for value in theirs.parameters():
        value += 0.1 * torch.randn_like(value)
    theirs.save_pretrained(tmp_path)
    torch.save(theirs.state_dict(), tmp_path / "state.pt")
    x = torch.randn(1, 3, 224, 224)
    in_order = {"noise": torch.arange(196.0)[None]} if kind == "ViTMAE" else {}
    expected = theirs.base_model(x, **in_order).last_hidden_state
    for file in ("model.safetensors", "state.pt"):
        ours = pretrained_model(architecture, tmp_path / file).forward_features(x)
        torch.testing.assert_close(ours, expected, rtol=1e-3, atol=1e-3)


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
        pretrained_model("test_vit", tmp_path / "other.pth")


def test_pickled_code_is_not_run(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"weights": Touches()}, tmp_path / "code.pth")
    with pytest.raises(BusError, match="pickled code"):
        pretrained_model("test_vit", tmp_path / "code.pth")
    assert not (tmp_path / "ran").exists()


def test_missing_weights_say_how_to_supply_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    result = bus("run", "--encoder", "dino", cwd=tmp_path)
    assert result.returncode == 2
    assert "`dino=FILE`" in result.stderr
