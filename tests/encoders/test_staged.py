import pytest
import timm
import torch

from bus_core.encoders.networks.staged import StagedNetwork
from bus_core.errors import BusError
from bus_core.runtime import CPU
from tests.support import write_checkpoint

PIXELS = torch.randint(256, (2, 224, 224), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def built(tmp_path, monkeypatch):
    create = timm.create_model

    def built(architecture, **sizes):
        monkeypatch.setattr(timm, "create_model", lambda name, **options: create(name, **options, **sizes))
        weights = write_checkpoint(architecture, tmp_path / "w.safetensors")
        return StagedNetwork(weights, architecture, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)).eval()

    return built


@pytest.mark.parametrize(
    ("architecture", "sizes"),
    [
        ("test_resnet", {}),
        ("test_convnext", {}),
        ("test_efficientnet", {}),
        ("swin_tiny_patch4_window7_224", {"embed_dim": 12, "depths": (1, 1, 1, 1)}),
        ("ghostnet_050", {}),
    ],
)
def test_trunk_and_body_give_the_mean_of_what_the_models_last_stage_gives(built, architecture, sizes):
    encoder = built(architecture, **sizes)
    outputs = []
    encoder._stages()[-1].register_forward_hook(lambda _, __, output: outputs.append(output.clone()))
    features = encoder.trunk(PIXELS)
    assert not outputs
    encoder.model(encoder._pixels(PIXELS))
    expected = outputs[-1].mean((1, 2) if "swin" in architecture else (2, 3))
    body = encoder.new_final_block()
    torch.testing.assert_close(body(features), expected, rtol=1e-2, atol=2e-3)
    assert all(name.startswith("stage.") for name in body.state_dict())


def test_dinov3_gives_its_class_token_and_mean_patch_token(built):
    encoder = built("vit_small_patch16_dinov3", depth=2, embed_dim=48)
    tokens = encoder.model.forward_features(encoder._pixels(PIXELS))
    body, features = encoder.new_final_block(), encoder.trunk(PIXELS)
    torch.testing.assert_close(body(features), torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], 1))


def test_dinov3_keeps_its_large_tokens_in_mixed_precision(built):
    encoder = built("vit_small_patch16_dinov3", depth=2, embed_dim=48)
    encoder.model.blocks[0].mlp.fc2.bias[0], encoder.model.blocks[0].gamma_2[0] = 1.5e5, 1
    expected = encoder.new_final_block()(encoder.trunk(PIXELS))
    with torch.autocast("cpu", torch.float16):
        torch.testing.assert_close(encoder.new_final_block()(encoder.trunk(PIXELS)), expected)


@pytest.mark.parametrize(("architecture", "sizes"), [("test_resnet", {}), ("vit_small_patch16_dinov3", {"depth": 2})])
def test_activations_that_are_not_finite_are_refused(built, architecture, sizes):
    encoder = built(architecture, **sizes)
    for name, weight in encoder.named_parameters():
        if "bias" in name:
            weight.fill_(torch.inf)
    with pytest.raises(BusError, match="not finite"):
        encoder.extract({"input": PIXELS.numpy()}, CPU)


def test_a_last_stage_with_further_inputs_is_refused(built):
    with pytest.raises(BusError, match="cannot run on its own"):
        built("beit_base_patch16_224", depth=2, embed_dim=24, use_shared_rel_pos_bias=True)
