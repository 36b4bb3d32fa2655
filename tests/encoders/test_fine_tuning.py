from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from bus_core import StudyConfig, load_cohort, load_model, promote, run_study
from bus_core.cache.clearing import clear_cache
from bus_core.cache.files import cache_dir
from bus_core.encoders.embedding import embed
from bus_core.encoders.names import resolve_encoder
from bus_core.encoders.networks.base import TimmNetwork
from bus_core.encoders.networks.tuned import TunedBlocks
from bus_core.encoders.tuning.augmentation import augmented
from bus_core.errors import BusError
from bus_core.segmentation import finder
from bus_core.segmentation.maps import dice
from bus_core.study.plan import make_plan
from bus_core.utils.progress import listening
from tests.encoders.fitting import Fitted, network_of
from tests.support import config, write_checkpoint

PIXELS = torch.randint(256, (2, 224, 224), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    return f"timm:test_resnet={write_checkpoint('test_resnet', tmp_path_factory.mktemp('weights') / 'r.safetensors')}"


@pytest.fixture
def named(tiny_vit, tiny_resnet, monkeypatch):
    monkeypatch.setattr(finder, "STEPS", 10)
    return lambda text: text.replace("VIT", tiny_vit).replace("RESNET", tiny_resnet)


def recipe(**changes):
    return {"epochs": 2, "batch_size": 8, "learning_rate": 1e-3, "mixed_precision": False} | changes


@pytest.mark.parametrize("encoder", ["VIT", "VIT@found", "VIT@layers=2.5", "RESNET"])
@pytest.mark.parametrize("blocks", [2, 3, "all"])
def test_a_network_that_is_cut_anywhere_gives_what_the_whole_network_gives(named, encoder, blocks):
    expected = network_of(named(encoder)).trunk(PIXELS)
    network = network_of(named(f"{encoder}@blocks={blocks}"))
    cached = {name: values.float() for name, values in network.trunk(PIXELS).items()}
    for rank in (0, 4):
        for name, values in TunedBlocks(network, rank).eval()(cached).items():
            torch.testing.assert_close(values, expected[name].float(), atol=2e-2, rtol=1e-2)


@pytest.mark.parametrize(
    ("encoder", "changes", "trained"),
    [
        ("VIT@size=64", {"blocks": 3}, ["blocks.3.", "blocks.4."]),
        ("VIT@size=64", {"blocks": "all", "augment": True}, ["cls_token", "patch_embed.", "blocks."]),
        ("VIT@size=64", {"augment": True}, []),
        ("VIT@size=64@found", {"blocks": 1}, ["blocks.3."]),
        ("RESNET@size=64", {"blocks": 2, "augment": True}, ["layer3."]),
        ("RESNET@size=64", {"blocks": "all"}, ["conv1.", "bn1.", "layer1.", "layer2.", "layer3."]),
    ],
)
def test_the_asked_blocks_change_and_a_stored_model_has_them(named, sheet, tmp_path, encoder, changes, trained):
    fitted = Fitted(sheet, named(encoder), fine_tuning=recipe(**changes))
    pretrained = load_file(fitted.job.encoder.parts[0].weights_file())
    learned = {name[7:]: value for name, value in fitted.embedding.learned[0].items() if name.startswith("blocks.")}
    changed = {name for name, value in learned.items() if not np.array_equal(value, pretrained[name])}
    assert all(name.startswith(tuple(trained)) for name in changed)
    assert all(any(name.startswith(start) for name in changed) for start in trained)
    encoded = fitted.stored(tmp_path).encode(fitted.scans[0].pixels())
    np.testing.assert_allclose(encoded.embeddings[0][0], fitted.values[0], atol=2e-3)


def test_adapters_are_small_and_leave_the_shared_network_as_it_was(named, sheet, tmp_path):
    frozen = Fitted(sheet, named("VIT@size=64@found"))
    fitted = Fitted(sheet, named("VIT@size=64@found@blocks=3"), fine_tuning=recipe(rank=2, augment=True))
    learned = fitted.embedding.learned[0]
    assert {name.split(".")[-1] for name in learned if name.startswith("blocks.")} == {"up", "down"}
    assert all(value.any() for name, value in learned.items() if name.endswith(".up"))
    assert not np.array_equal(learned["finder.input.weight"], frozen.embedding.learned[0]["finder.input.weight"])
    assert "blocks 2 to 4 fine-tuned through adapters of rank 2" in fitted.job.encoder.describe()
    encoded = fitted.stored(tmp_path).encode(fitted.scans[0].pixels())
    np.testing.assert_allclose(encoded.embeddings[0][0], fitted.values[0], atol=2e-3)
    clear_cache("embeddings")
    np.testing.assert_array_equal(embed(fitted.job).values, fitted.values)


def test_no_label_or_mask_of_a_test_scan_reaches_joint_training(named, sheet):
    fitted = Fitted(sheet, named("VIT@size=64@found"), fine_tuning=recipe(blocks=2, augment=True))
    scans, test = fitted.job.scans.copy(), fitted.fold.test
    scans.loc[test, "label"] = 1 - scans.loc[test, "label"]
    scans.loc[test, ["mask_content", "has_outline"]] = ["", False]
    np.testing.assert_array_equal(embed(replace(fitted.job, scans=scans)).values, fitted.values)


@pytest.mark.parametrize(("augment", "is_cached"), [(False, True), (True, False)])
def test_frozen_blocks_run_again_only_on_altered_scans(named, sheet, monkeypatch, augment, is_cached):
    job, passes = Fitted(sheet, named("VIT@size=64"), fine_tuning=recipe(blocks=2, augment=augment)).job, []
    trunk = TimmNetwork.trunk
    monkeypatch.setattr(TimmNetwork, "trunk", lambda *arguments: passes.append(1) or trunk(*arguments))
    clear_cache("embeddings")
    embed(job)
    assert (not passes) == is_cached


@pytest.mark.parametrize("encoder", ["VIT@size=64@found", "RESNET@size=64"])
def test_a_training_that_was_killed_goes_on_to_the_same_result(named, sheet, encoder):
    fitted, said = Fitted(sheet, named(encoder), fine_tuning=recipe(blocks="all", augment=True, epochs=3)), []
    clear_cache("embeddings")

    def kill(message):
        if message.startswith("Epoch 1 of 3"):
            raise KeyboardInterrupt

    with listening(kill), pytest.raises(KeyboardInterrupt):
        embed(fitted.job)
    with listening(said.append):
        resumed = embed(fitted.job)
    assert [message[:12] for message in said] == ["Fine-tuning ", "Epoch 2 of 3", "Epoch 3 of 3"]
    np.testing.assert_array_equal(resumed.values, fitted.values)
    assert resumed.curve == fitted.embedding.curve
    assert not list(cache_dir().rglob("*.pt"))


def test_a_mask_moves_with_its_scan_and_the_skin_stays_at_the_top():
    torch.manual_seed(0)
    masks = torch.zeros(40, 96, 96)
    masks[:, 22:42, 20:44] = 1
    pictures, moved = augmented((200 * masks).byte(), masks)
    bright = pictures > pictures.amax((1, 2), keepdim=True) / 2
    assert dice(bright.float(), moved).min() > 0.85
    assert len({mask.sum().item() for mask in moved}) > 20
    rows, columns = ((moved.sum(axis) @ torch.arange(96.0)) / moved.sum((1, 2)) for axis in (2, 1))
    assert rows.max() < 56
    assert columns.min() < 40 < 56 < columns.max()


def test_found_stays_frozen_unless_blocks_are_asked_for(tiny_vit):
    def is_tuned(text, **settings):
        return resolve_encoder(tiny_vit + text, StudyConfig(**settings)).is_fine_tuned

    assert not is_tuned("@found", fine_tuning={"augment": True})
    assert not is_tuned("@found", fine_tuning={"blocks": 2}, frozen=True)
    assert not is_tuned("@frozen", fine_tuning={"blocks": 2})
    assert is_tuned("@found", fine_tuning={"blocks": 2})
    assert is_tuned("@found@blocks=all")


@pytest.mark.parametrize(
    ("encoder", "changes"),
    [
        ("VIT@found", {"augment": True}),
        ("hog", {"blocks": 2}),
        ("VIT", {"rank": 2}),
        ("RESNET@blocks=all", {"rank": 2}),
    ],
)
def test_a_setting_that_no_encoder_would_follow_is_refused(named, sheet, encoder, changes):
    with pytest.raises(BusError, match=f"`{next(iter(changes))}`"):
        make_plan(config(sheet, encoders=[named(encoder)], fine_tuning=changes))


@pytest.mark.parametrize("text", ["@blocks=0", "@blocks=some", "@blocks=2@frozen"])
def test_a_wrong_number_of_blocks_is_refused(tiny_vit, text):
    with pytest.raises(BusError, match="@blocks"):
        resolve_encoder(tiny_vit + text, StudyConfig())


@pytest.mark.parametrize("encoder", ["VIT@size=64@found+VIT@size=64@found@blocks=2", "RESNET@size=64@blocks=all"])
def test_a_tuned_model_says_its_time_promotes_and_scores_one_scan(named, sheet, tracker, capsys, encoder):
    tuning = recipe(augment=True, rank=2 if "VIT" in encoder else 0, patience=None, mixed_precision=True)
    run_study(config(sheet, encoders=[named(encoder)], heads=["linear"], fine_tuning=tuning))
    said = capsys.readouterr().err
    assert said.index("Fine-tuning will take about") < said.index("Epoch 1 of 2")
    model = load_model(promote(name=f"tuned-{tracker.experiment_id}").uri)
    assert 0 < model.predict(load_cohort(sheet).scans[0].file).probability < 1
