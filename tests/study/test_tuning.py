import pandas as pd
import pytest
import torch

from bus_core.cache.files import cache_dir
from bus_core.config import StudyConfig
from bus_core.heads.classifier import Embedded
from bus_core.heads.spec import resolve_heads
from bus_core.heads.trainer import Trainer
from bus_core.study.tuning import Tuner
from bus_core.targets import UNLABELLED

LABELS = torch.arange(100) % 2
X = torch.randn(100, 6, generator=torch.Generator().manual_seed(0)) + 0.4 * LABELS[:, None]
FOLD = Embedded(X, [6], torch.arange(50), torch.arange(50, 80), LABELS.where(torch.arange(100) < 80, UNLABELLED))


def tuner(key="key", epochs=5, kind=Tuner, **search):
    head = {"kind": "gcn", "settings": {"epochs": epochs}, "search": search}
    return kind(resolve_heads(StudyConfig(heads=[head]), "mae")[0], Trainer(FOLD, 0), key)


def trials(search):
    search.run()
    return pd.DataFrame(search.trial_rows())


def test_the_papers_setting_comes_first_and_the_best_wins():
    search = tuner(trials=14, epochs=45)
    winner = search.run()
    table = pd.DataFrame(search.trial_rows())
    paper = {"k": 7, "width": 256, "dropout": 0.5, "edge_dropout": 0.2, "learning_rate": 1e-3, "weight_decay": 1e-4}
    assert table["params"][0] == paper
    assert set(table["state"]) == {"complete", "pruned"}
    assert table["chosen"].tolist() == (table.index == table["score"].idxmax()).tolist()
    assert winner.settings.k == table["params"][table["score"].idxmax()]["k"]
    assert sum(row.importance for row in search.importance_rows()) == pytest.approx(1)


def test_a_stopped_search_ends_like_an_unstopped_one_and_repeats_no_trial():
    evaluated = []

    class Stopping(Tuner):
        def _evaluate(self, trial, head):
            evaluated.append(trial.params)
            if len(evaluated) == 7:
                raise KeyboardInterrupt
            return super()._evaluate(trial, head)

    with pytest.raises(KeyboardInterrupt):
        tuner(trials=13, kind=Stopping).run()
    resumed = trials(tuner(trials=13, kind=Stopping))
    assert len(evaluated) == 14
    assert resumed["params"].astype(str).is_unique
    pd.testing.assert_frame_equal(resumed, trials(tuner("another", trials=13)), check_like=True)


def test_a_grid_tries_all_and_counts_edges():
    table = trials(tuner(sampler="grid", space={"graph": ["spearman"], "threshold": [None, 0.9]}))
    assert [params["threshold"] for params in table["params"]] == [None, 0.9]
    assert table["edges"][0] == 50 * 49 / 2 > table["edges"][1]


def test_stepwise_keeps_each_factors_best_value():
    table = trials(tuner(sampler="stepwise", space={"k": [1, 7, 20], "width": [8, 256]}))
    assert table["factor"].tolist() == ["", "k", "k", "width"]
    assert table["params"][3] == {"k": table["params"][table["score"][:3].idxmax()]["k"], "width": 8}


def test_the_gaussian_process_sampler_runs():
    assert trials(tuner(sampler="gp", trials=7))["state"].tolist() == ["complete"] * 7


def test_a_damaged_search_starts_over():
    before = trials(tuner(trials=2))
    next((cache_dir() / "searches").glob("*.db")).write_bytes(b"damaged" * 1000)
    pd.testing.assert_frame_equal(trials(tuner(trials=2)), before)


def test_a_trial_that_cannot_be_trained_does_not_end_the_search():
    table = trials(tuner(sampler="grid", space={"learning_rate": [1e37, 1e-3]}))
    assert table[["state", "chosen"]].values.tolist() == [["pruned", False], ["complete", True]]


def test_a_search_stopped_with_a_queued_trial_goes_on_with_that_trial(monkeypatch):
    search = {"sampler": "grid", "space": {"k": [1, 3, 5]}}
    stopped = tuner(**search)
    with monkeypatch.context() as patch:
        patch.setattr(Tuner, "_sampler", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            stopped.run()
    resumed = tuner(**search)
    resumed.run()
    assert [trial.params["k"] for trial in resumed.trials] == [1, 3, 5]


def test_trials_are_stored_inside_a_cache_with_any_name(tmp_path, monkeypatch):
    monkeypatch.setenv("BUS_CACHE_DIR", str(tmp_path / "50%25 done?"))
    trials(tuner(trials=1))
    assert [file.parent for file in tmp_path.rglob("*") if file.is_file() and file.stat().st_size] == [
        cache_dir() / "searches"
    ]
