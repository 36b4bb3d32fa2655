"""Encoders that find the lesion, in a study and in a registered model."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bus_core.encoders.embedding import embed
from bus_core.encoders.inputs.pictures import VARIANTS
from bus_core.errors import BusError
from bus_core.segmentation.maps import to_scan, to_variant
from bus_core.targets import Target
from tests.encoders.fitting import Fitted


@pytest.fixture(scope="module", params=["@lesion", "@found@size=160@variants=4"])
def fitted(request, sheet, tiny_vit, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BUS_CACHE_DIR", str(cache := tmp_path_factory.mktemp("cache")))
        patch.setattr("bus_core.segmentation.finder.STEPS", 100)
        fitted = Fitted(sheet, tiny_vit + request.param)
        fitted.model, fitted.cache = fitted.stored(tmp_path_factory.mktemp("model")), cache
    return fitted


def test_unseen_lesions_are_found_and_a_model_repeats_the_study(fitted):
    part = fitted.embedding
    assert part.dice.mean() > 0.6
    for row, dice in zip(fitted.fold.test[:4], part.dice, strict=False):
        scan = fitted.scans[row]
        encoded, mask = fitted.model.encode(scan.pixels()), scan.mask()
        np.testing.assert_allclose(encoded.embeddings[1][0], part.values[row], atol=2e-3)
        overlap = 2 * (encoded.lesion & mask).sum() / (encoded.lesion.sum() + mask.sum())
        assert overlap == pytest.approx(dice, abs=0.05)


def test_only_the_training_scans_masks_teach_and_a_box_gets_no_dice(fitted, monkeypatch):
    monkeypatch.setenv("BUS_CACHE_DIR", str(fitted.cache))
    monkeypatch.setattr("bus_core.segmentation.finder.STEPS", 5)
    job, others = fitted.job, np.r_[fitted.fold.validation, fitted.fold.test]
    bare = job.scans.assign(has_outline=False, label=1 - job.scans["label"])
    bare.loc[others, "mask_content"] = ""
    full, boxes = (embed(replace(job, scans=scans, seed=1)) for scans in (job.scans, bare))
    np.testing.assert_array_equal(full.values, boxes.values)
    assert np.isnan(boxes.dice).all()
    assert not np.isnan(full.dice).any()


def test_a_box_replaces_the_finder(fitted):
    scan = fitted.scans[fitted.fold.test[0]]
    rows, columns = np.nonzero(scan.mask())
    boxes = [None, (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1), (0, 0, 30, 20), (5, 5, 6, 6)]
    found, right, wrong, tiny = (fitted.model.encode(scan.pixels(), box=box) for box in boxes)
    assert wrong.lesion.sum() == wrong.lesion[:20, :30].sum() == pytest.approx(np.pi * 15 * 10, rel=0.03)
    assert torch.dist(right.embeddings[0], found.embeddings[0]) < torch.dist(wrong.embeddings[0], found.embeddings[0])
    assert tiny.embeddings[0].isfinite().all()


@pytest.mark.parametrize("shape", [(300, 400), (1, 1), (3, 2000)])
def test_a_blank_scan_of_any_shape_is_encoded(fitted, shape):
    encoded = fitted.model.encode(np.zeros(shape, np.uint8))
    assert encoded.lesion.shape == shape
    assert encoded.embeddings[0].isfinite().all()


def test_an_encoder_without_a_finder_refuses_a_box(sheet, tmp_path):
    fitted = Fitted(sheet, "clinical")
    scan = fitted.scans[0]
    with pytest.raises(BusError, match="cannot use a box"):
        fitted.stored(tmp_path).encode(scan.pixels(), scan.mask(), box=(0, 0, 9, 9))


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variants_frame_says_where_it_lies_on_the_scan(variant):
    pixels = np.zeros((200, 400), np.uint8)
    pixels[60:100, 100:180] = 255
    picture, frame = variant.draw(pixels, (40, 20, 400, 160), 100)
    shown, frames = torch.tensor(picture > 127)[None], torch.tensor(frame)[None]
    truth = torch.tensor(pixels[:, ::2] / 255).float()[None]
    assert ((to_variant(truth, frames, 100) > 0.5) ^ shown).sum() < 0.1 * shown.sum()
    assert (to_scan(shown.float(), frames, 200) - truth).abs().sum() < 0.1 * truth.sum()


def test_a_fine_tuned_encoder_takes_every_setting(sheet, tiny_vit, tmp_path):
    fitted = Fitted(sheet, f"{tiny_vit}@clean@layers=3@size=64@variants=2")
    assert fitted.embedding.variants.shape == (2, 48, 512)
    encoded = fitted.stored(tmp_path).encode(fitted.scans[0].pixels())
    np.testing.assert_allclose(encoded.embeddings[0][0], fitted.values[0], atol=2e-3)
    assert encoded.lesion is None


def test_fine_tuning_takes_the_number_of_classes_from_the_target(sheet, tiny_vit, monkeypatch):
    job, widths = Fitted(sheet, f"{tiny_vit}@size=64").job, []

    def run(training, batches, *_):
        widths.extend(logits.shape[1] for logits, _ in batches())
        return []

    monkeypatch.setattr("bus_core.heads.training.Training.run", run)
    embed(replace(job, target=Target(("normal", "benign", "malignant"))))
    assert set(widths) == {3}
