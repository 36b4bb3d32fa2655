import pytest
import timm
import torch
from timm.models import register_model
from torch.nn.functional import layer_norm

from bus_core.config import StudyConfig
from bus_core.encoders.catalogue import BACKBONES
from bus_core.encoders.names import resolve_encoder
from bus_core.encoders.networks.vit import ClassTokenBlock, LastBlock, Vit
from bus_core.encoders.weights.files import locate
from bus_core.encoders.weights.models import positions_for
from bus_core.errors import BusError
from bus_core.runtime import CPU
from tests.encoders.fitting import Stored, network_of
from tests.support import write_checkpoint

PIXELS = torch.randint(256, (2, 224, 224), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


@register_model
def tiny_gap_vit(pretrained=False, **options):
    """I-JEPA's layout, without its 630 million weights."""
    shape = {"patch_size": 14, "embed_dim": 32, "depth": 4, "num_heads": 2, "num_classes": 0}
    return timm.create_model("vit_huge_patch14_gap_224", **shape)


def vit_of(backbone, weights):
    return Vit(weights, backbone.architecture, backbone.mean, backbone.std).eval()


def as_cached(features):
    return {name: values.float() for name, values in features.items()}


def test_class_token_step_equals_the_plain_block_in_values_and_gradients(tiny_vit):
    encoder = network_of(tiny_vit)
    features = {name: values.double() for name, values in encoder.trunk(PIXELS).items()}
    # Normalised anew, so that rounding to half precision does not hide a small fault.
    x = features["tokens"] * features["scale"] + features["mean"]
    variance, features["mean"] = torch.var_mean(x, dim=-1, correction=0, keepdim=True)
    features["scale"] = (variance + 1e-6).sqrt()
    features["tokens"] = (x - features["mean"]) / features["scale"]

    fast, plain = (kind(encoder.model).double().requires_grad_() for kind in (ClassTokenBlock, LastBlock))
    outputs = [body(features) for body in (fast, plain)]
    torch.testing.assert_close(*outputs, atol=1e-10, rtol=0)
    pull = torch.randn_like(outputs[0])
    for output in outputs:
        (output * pull).sum().backward()
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        assert theirs.grad.abs().max() > 0
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-10, rtol=0)


def test_trunk_and_body_together_are_timms_model(tiny_vit):
    encoder = network_of(tiny_vit)
    body = encoder.new_final_block()
    assert isinstance(body, ClassTokenBlock)
    features = as_cached(encoder.trunk(PIXELS))
    torch.testing.assert_close(body.pooled(features), encoder.model(encoder.normalise(PIXELS)), atol=5e-3, rtol=0)
    assert body(features).shape == (2, encoder.width)


@pytest.mark.parametrize("layers", [(3,), (1, 2, 4)])
def test_chosen_layers_at_another_size_are_timms_and_the_trunk_stops_there(tiny_vit, layers):
    pixels, setting = PIXELS[:, :96, :96], f"@layers={'.'.join(map(str, layers))}"
    plain = network_of(tiny_vit)
    plain.model.set_input_size(img_size=(96, 96))
    plain.model.pos_embed.data = positions_for(
        plain.model, plain.model.trained_positions, plain.model.patch_embed.grid_size[0]
    )
    indices = [layer - 1 for layer in layers]
    outputs = plain.model.get_intermediate_layers(plain.normalise(pixels), indices, return_prefix_tokens=True)
    patches = [layer_norm(tokens, tokens.shape[-1:]) for tokens, _ in outputs]

    found = network_of(f"{tiny_vit}@found{setting}")
    assert len(found.model.blocks) == layers[-1]
    ours = found.trunk(pixels)["patches"].flatten(2, 3).float()
    groups = patches if layers == (3,) else [(patches[0] + patches[1]) / 2, patches[2]]
    torch.testing.assert_close(ours, torch.stack(groups, 1), atol=5e-3, rtol=0)

    frozen = network_of(tiny_vit + setting)
    expected = [*(tokens.mean(1) for tokens in patches[:-1]), plain.model.norm(outputs[-1][1][:, 0])]
    ours = frozen.new_final_block()(as_cached(frozen.trunk(pixels)))
    torch.testing.assert_close(ours, torch.cat(expected, 1), atol=5e-3, rtol=0)


def test_ijepa_layout_matches_transformers(tmp_path):
    from transformers import IJepaConfig, IJepaModel

    shape = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 128}
    theirs = IJepaModel(IJepaConfig(**shape, patch_size=14, layer_norm_eps=1e-6), add_pooling_layer=False).eval()
    theirs.save_pretrained(tmp_path)
    encoder = vit_of(
        BACKBONES["ijepa"].model_copy(update={"architecture": "tiny_gap_vit"}), tmp_path / "model.safetensors"
    )
    body = encoder.new_final_block()
    assert type(body) is LastBlock
    expected = theirs(encoder.normalise(PIXELS)).last_hidden_state.mean(1)
    torch.testing.assert_close(body.pooled(as_cached(encoder.trunk(PIXELS))), expected, atol=2e-3, rtol=0)


def test_dino_is_recognised_and_takes_the_fast_path(tmp_path):
    file = str(write_checkpoint("vit_small_patch8_224.dino", tmp_path / "weights.safetensors"))
    encoder = network_of(file)
    assert resolve_encoder(file, StudyConfig()).backbones[0].architecture == BACKBONES["dino"].architecture
    assert isinstance(encoder.new_final_block(), ClassTokenBlock)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "side", "options"), [("mae", 224, {"mask_ratio": 0.0}), ("dinov2", 224, {}), ("dinov2", 294, {})]
)
@torch.no_grad()
def test_pretrained_encoders_match_transformers(name, side, options):
    from transformers import AutoModel

    backbone = BACKBONES[name]
    encoder = vit_of(backbone, locate(backbone, name))
    pixels = PIXELS.repeat(1, 2, 2)[:, :side, :side]
    expected = AutoModel.from_pretrained(backbone.hub, **options).eval()(encoder.normalise(pixels)).last_hidden_state
    ours = encoder.new_final_block().pooled(as_cached(encoder.trunk(pixels)))
    torch.testing.assert_close(ours, expected[:, 0], atol=1e-2, rtol=0)


@pytest.mark.hub
def test_a_model_may_name_its_pinned_weights_and_need_not_hold_them(tmp_path):
    encoder, pixels = resolve_encoder("dinov2@frozen@layers=2", StudyConfig()), PIXELS[0].numpy()
    named = Stored(encoder, tmp_path, [{}], CPU).encode(pixels)
    held = Stored(encoder.export(tmp_path), tmp_path, [{}], CPU).encode(pixels)
    torch.testing.assert_close(named.embeddings, held.embeddings)

    other = encoder.model_copy(update={"parts": (encoder.parts[0].model_copy(update={"weights": "0" * 64}),)})
    with pytest.raises(BusError, match="has changed"):
        Stored(other, tmp_path, [{}], CPU)
