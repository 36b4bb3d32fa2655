from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save
from scipy.stats import beta, norm

from bus_core import BusError
from bus_core.config import StudyConfig
from bus_core.encoders.names import resolve_encoder
from bus_core.heads.spec import stored_head
from bus_core.model.promotion.screening import familiar_distance
from bus_core.results.rows import HeadRow
from bus_core.targets import Target
from bus_core.thresholds.figures import Threshold, rates
from bus_core.thresholds.left_out import Refit
from bus_core.thresholds.shipped import fit_threshold, model_threshold
from bus_core.tracking.reading import TrainedHead


def cases(scores, group=None, source="a"):
    return pd.DataFrame({"probability": scores, "label": 1, "group": group or range(len(scores)), "source": source})


@pytest.mark.parametrize(
    ("count", "target", "rank"), [(9, 0.9, 1), (18, 0.9, 1), (19, 0.9, 2), (19, 0.8, 4), (3, 0.9, 1)]
)
def test_the_threshold_is_the_order_statistic_that_keeps_the_target(count, target, rank):
    assert Threshold.choose(cases(np.arange(1, count + 1) / 100), target).value == pytest.approx(rank / 100)


def test_many_views_of_one_patient_count_as_one_case():
    threshold = Threshold.choose(cases([0.1, 0.2, *[0.9] * 40], group=[0, 1, *[2] * 40]), 0.9)
    assert (threshold.cases, threshold.value) == (3, pytest.approx(0.1))


def test_a_target_that_the_cases_cannot_support_is_refused_with_one_that_they_can():
    scores = cases(np.linspace(0.1, 0.9, 40))
    with pytest.raises(BusError, match=r"98% needs at least 49 malignant cases .* there are 40. Ask for 0.97 or less"):
        Threshold.choose(scores, 0.98).check_supported("malignant")
    Threshold.choose(scores, 0.97).check_supported("malignant")
    with pytest.raises(BusError, match="100%"):
        Threshold.choose(scores, 1).check_supported("malignant")


def test_the_margin_keeps_the_target_at_a_new_source_whose_scores_are_shifted():
    random, reached = np.random.default_rng(0), []
    for _ in range(150):
        *shifts, new = random.normal(0, 0.75, 3)
        scores = cases(random.normal(np.repeat(shifts, 120)), source=np.repeat(["a", "b"], 120))
        reached.append([norm.sf(Threshold.choose(scores, 0.9, margin).value - new) for margin in (False, True)])
    without, with_margin = np.mean(reached, axis=0)
    assert without < 0.88 < 0.895 < with_margin


def test_the_margin_holds_on_the_models_own_scores_too():
    sources = np.tile(["a", "b"], 50)[:99]
    validation = cases(np.arange(1, 100) / 100, source=sources).assign(scan=range(99))
    less_extreme = validation.assign(probability=0.3 + 0.4 * validation["probability"])
    assert model_threshold(validation, [less_extreme], 0.9).value == pytest.approx(0.05, abs=0.011)


def test_the_interval_of_a_rate_is_jeffreys_on_patients():
    (sensitivity,) = rates(cases([0.5] * 120, group=list(range(30)) * 4), 0.1)
    assert (sensitivity.low, sensitivity.high) == pytest.approx((beta.ppf(0.025, 30.5, 0.5), 1), abs=1e-3)


def test_the_familiar_distance_admits_99_percent_and_leaves_room_when_all_are_equally_far():
    assert familiar_distance(np.arange(101.0)) == pytest.approx(99)
    assert familiar_distance(np.linspace(0.99, 1.01, 101)) == pytest.approx(1.6)


@pytest.fixture
def fold():
    """The first feature tells the label at source a, and its opposite at source b."""
    rows = np.arange(240)
    scans = pd.DataFrame({"scan": rows, "group": rows, "label": rows % 2, "source": np.where(rows % 4 < 2, "a", "b")})
    x = np.random.default_rng(0).normal(size=(240, 3))
    x[:, 0] += 4 * (scans["label"] == (scans["source"] == "a"))
    split = {"train": torch.arange(120), "validation": torch.arange(120, 180)}
    return scans.assign(clip=""), {"embeddings": torch.tensor(x).float(), "widths": torch.tensor([3]), **split}


def scored(scans, stored, tuned=False):
    return pd.concat(
        Refit(scans, Target(("a", "b")), stored, stored_head("linear", {}), "single", 0).left_out_scores(tuned)
    ).sort_index()


def test_each_source_is_scored_by_a_head_that_never_saw_it_nor_any_test_label(fold):
    scans, stored = fold
    scores = scored(scans, stored)
    assert list(scores.index) == list(range(180))
    assert ((scores["probability"] > 0.5) == scores["label"]).mean() < 0.1
    flipped = scans.assign(label=scans["label"].mask(scans.index >= 180, 1))
    assert scored(flipped, stored)["probability"].equals(scores["probability"])


def test_scans_that_a_fine_tuned_encoder_learned_from_are_not_scored(fold):
    assert list(scored(*fold, tuned=True).index) == list(range(120, 180))


def test_a_graph_with_unlabelled_nodes_keeps_the_margin_for_a_new_source(fold):
    scans, stored = fold
    stored["unlabelled"] = torch.zeros(4, 3)
    refit = Refit(scans, Target(("a", "b")), stored, stored_head("label-propagation", {}), "single", 0)
    assert len(pd.concat(refit.left_out_scores(False))) == 180


def test_a_fine_tuned_part_does_not_hide_how_far_the_scores_fall_at_a_new_source(fold):
    """Source b shifts the frozen feature. The tuned one has learned to undo that, and would not at a third source."""
    scans, stored = fold
    label, noise = scans["label"].to_numpy(), np.random.default_rng(0).normal(size=(2, 240))
    x = np.stack([3 * label - 2 * (scans["source"] == "b"), 3 * label], 1) + noise.T
    stored |= {"embeddings": torch.tensor(x).float(), "widths": torch.tensor([1, 1])}
    encoder = resolve_encoder("hog+cnn", StudyConfig()).model_dump()
    trained = TrainedHead(["run"], [HeadRow("linear", "linear", "", {}, False)], encoder, None)
    facts = SimpleNamespace(fold_names=["1"], protocol="cv", test_from="", seed=0)
    validation = scans[120:180].assign(probability=0.1 + 0.8 * label[120:180])
    candidate = SimpleNamespace(
        scans=scans,
        target=Target(("a", "b")),
        trained_in="single",
        comparison=SimpleNamespace(facts=facts),
        against_the_rest=lambda _: validation,
    )
    tracker = SimpleNamespace(download=lambda *_: save({name: value.contiguous() for name, value in stored.items()}))
    frozen = scored(scans, stored | {"embeddings": stored["embeddings"][:, :1], "widths": torch.tensor([1])})
    hidden = model_threshold(validation, [scored(scans, stored, tuned=True)], 0.9).value
    assert fit_threshold(tracker, trained, candidate, 0.9).value == model_threshold(validation, [frozen], 0.9).value
    assert model_threshold(validation, [frozen], 0.9).value < hidden / 2
