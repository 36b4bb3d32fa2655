"""The contract that every encoder keeps."""

import numpy as np
import pytest
import torch

from bus_core.config import StudyConfig
from bus_core.encoders.catalogue import BACKBONES
from bus_core.encoders.inputs.pictures import whole
from bus_core.encoders.inputs.steps import MEASUREMENTS, Measurement, Picture, preprocess
from bus_core.encoders.names import resolve_encoder
from bus_core.encoders.readouts.base import FineTuned
from bus_core.encoders.weights.models import empty_model
from bus_core.errors import BusError
from tests.encoders.fitting import network_of
from tests.support import write_checkpoint

PIXELS = torch.randint(256, (3, 224, 224), generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


def prepared(name, pixels, mask=None):
    return preprocess([Measurement(name) if name in MEASUREMENTS else Picture(name)], pixels, mask)[0]["input"]


@pytest.mark.parametrize("name", [name for name, backbone in BACKBONES.items() if backbone.hub])
def test_each_record_names_a_real_architecture_and_a_licence(name):
    assert empty_model(BACKBONES[name].architecture).num_features >= 384
    assert BACKBONES[name].licence


@pytest.mark.parametrize("architecture", ["test_vit", "test_vit2", "test_resnet", "test_convnext", "test_efficientnet"])
def test_a_scans_embedding_is_512_wide_and_its_own(architecture, tmp_path):
    encoder = network_of(f"timm:{architecture}={write_checkpoint(architecture, tmp_path / 'w.safetensors')}")
    top = FineTuned(encoder).eval()
    features = {name: values.float() for name, values in encoder.trunk(PIXELS).items()}
    together = top(features)
    assert together.shape == (3, 512)
    torch.testing.assert_close(top({name: values[1:2] for name, values in features.items()})[0], together[1])


def test_resnet_trunk_and_last_stage_are_timms_model(tmp_path):
    encoder = network_of(f"resnet18={write_checkpoint('resnet18', tmp_path / 'w.safetensors')}")
    assert not any(module.training for module in encoder.modules())
    expected = encoder.model(encoder.normalise(PIXELS))
    torch.testing.assert_close(encoder.new_final_block()(encoder.trunk(PIXELS)), expected, rtol=1e-2, atol=1e-3)


def test_cnn_has_the_papers_size():
    encoder = network_of("cnn")
    top = FineTuned(encoder).eval()
    assert round(sum(weight.numel() for weight in top.parameters()) / 1e6) == 51
    assert encoder.new_classifier(2)(top(encoder.trunk(PIXELS[:1]))).shape == (1, 2)


def test_hog_has_6084_values():
    assert prepared("hog", np.zeros((300, 500), np.uint8), None).shape == (6084,)


def test_the_whole_scan_keeps_the_edges_and_the_crop_keeps_the_lesion():
    pixels, mask = np.zeros((100, 400), np.uint8), np.zeros((100, 400), bool)
    pixels[:20, :20], mask[:20, :20] = 255, True
    assert prepared("whole", pixels, None)[0, 0] == 255
    assert (prepared("crop", pixels, mask) > 127).mean() == pytest.approx((20 / 25) ** 2, abs=0.02)


def test_the_shape_is_the_masks_alone_wherever_it_lies():
    mask = np.zeros((200, 400), bool)
    mask[50:91, 100:141] = True
    shape = prepared("shape", np.zeros(mask.shape, np.uint8), mask)
    assert (shape > 127).mean() == pytest.approx((41 / 61) ** 2, abs=0.02)
    np.testing.assert_array_equal(prepared("shape", np.full(mask.shape, 90, np.uint8), np.roll(mask, 200)), shape)


def test_names_are_written_one_way(tiny_vit):
    assert resolve_encoder(" HOG + clinical@frozen", StudyConfig()).name == "hog+clinical"
    frozen_by_option = resolve_encoder(f"{tiny_vit}@crop", StudyConfig(frozen=True))
    assert frozen_by_option == resolve_encoder(f"{tiny_vit}@crop@frozen", StudyConfig())
    assert frozen_by_option.needs_mask
    assert not resolve_encoder(f"{tiny_vit}@lesion", StudyConfig()).needs_mask


def test_the_first_variant_is_the_plain_resized_scan():
    pixels = np.random.default_rng(0).integers(256, size=(300, 421), dtype=np.uint8)
    np.testing.assert_array_equal(prepared("whole", pixels), whole(pixels))


def test_settings_are_read_from_the_name_in_any_order(tiny_vit):
    encoder = resolve_encoder(f"{tiny_vit}@variants=2@SIZE=96@layers=2-3.5@found+column:ER+", StudyConfig(frozen=True))
    assert encoder.name.endswith("@found@layers=2-3.5@size=96@variants=2+column:ER+")
    part = encoder.parts[0]
    assert (part.readout, part.layers, [step.side for step in part.inputs]) == ("found", (2, 3, 5), [128, 80])
    assert part.sections == 2
    assert (encoder.finds_lesion, encoder.needs_mask, encoder.columns) == (True, False, ("ER+",))
    assert all(words in encoder.describe() for words in ("layers 2, 3, 5", "96 x 96", "marks erased", "2 variants"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vit", "no encoder or checkpoint 'vit'"),
        ("mae@froze", "no encoder"),
        ("timm:nonesuch", "timm has no model"),
        ("cnn@frozen", "no pretrained weights"),
        ("resnet18@lesion", "vision transformer"),
        ("dinov2@crop@shape", "two inputs"),
        ("resnet18@found", "vision transformer"),
        ("dinov2@lesion@variants=2", "goes alone"),
        ("dinov2@found@crop", "does not take `@crop`"),
        ("dinov2@found@layers=6-13", "layers from 1 to 12"),
        ("dinov2@layers=9-6", "layers from 1 to 12"),
        ("dinov2@layers=6..9", "layers from 1 to 12"),
        ("dinov2@size=256", "Try 266"),
        ("dinov2@size=14000", "from 64 to 1024"),
        ("dinov2@variants", "from 1 to 4"),
        ("dinov2@variants=2@variants=3", "two values"),
        ("dinov2@varients=2", "The settings are"),
        ("cnn@size=128", "does not take `@size`"),
        ("hog@variants=2", "does not take `@variants`"),
        ("table:nowhere.csv", "no table of embeddings"),
        ("hog+column:", "needs the header"),
        ("dino=missing.safetensors", "no checkpoint at missing.safetensors"),
    ],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(BusError, match=message):
        resolve_encoder(text, StudyConfig())
