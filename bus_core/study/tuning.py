"""Searches a head's settings on one fold's validation scans.

Each fold has a search of its own, because another fold's validation scans are this fold's test scans.
"""

import itertools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import URL, func, select
from sqlalchemy.exc import DatabaseError

from bus_core.cache.files import cache_dir, digest, lock
from bus_core.config import Range
from bus_core.errors import BusError, Halt
from bus_core.graphs.homophily import between_units, edge_homophily
from bus_core.heads.spec import HeadSpec
from bus_core.heads.trainer import Trainer
from bus_core.heads.training import Epoch
from bus_core.results.rows import ImportanceRow, TrialRow
from bus_core.study.scoring import clip_metrics
from bus_core.utils.environment import Environment
from bus_core.utils.progress import say, track

PRUNING_INTERVAL = 20
STARTUP_TRIALS = 5

optuna.logging.set_verbosity(optuna.logging.WARNING)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
warnings.filterwarnings("ignore", "Choices for a categorical distribution")  # Lists are stored well too.


class _Pruned(BusError):
    """Ends a weak trial. As a `BusError`, it is not taken for a plug-in's fault."""


class Tuner:
    """A stopped search goes on from its last finished trial, and ends as if it had never stopped."""

    def __init__(self, head: HeadSpec, trainer: Trainer, embedding_key: str, clips: np.ndarray | None = None) -> None:
        """`clips` are the `clip_rows` of the fold's scans. Without them, every scan is a still."""
        assert head.search
        self.head, self.search, self.trainer = head, head.search, trainer
        self.fold, self.seed = trainer.fold, trainer.seed
        self.clips = np.arange(len(self.fold.labels)) if clips is None else clips
        # Without the number of trials, so that asking for more continues the same search.
        asked = head.model_dump(mode="json", exclude={"search": {"trials"}})
        split = [rows.tolist() for rows in (self.fold.train, self.fold.validation, self.fold.labels)]
        self.name = digest(embedding_key, asked, split, self.seed)
        self.trials: list[FrozenTrial] = []

    def run(self) -> HeadSpec:
        """The head with the settings of the best trial."""
        with _exclusive_storage(self.name) as storage:
            self.study = self._open(storage)
            self.stored = self.study.get_trials(states=(TrialState.COMPLETE, TrialState.PRUNED))
            space = self.search.space
            start = {name: self.head.value(name) for name in space}
            if self.search.sampler == "grid":
                for values in track(list(itertools.product(*space.values())), "Tuning"):
                    self._try(dict(zip(space, values, strict=True)))
            elif self.search.sampler == "stepwise":
                self._try(start)
                for factor, choices in track(space.items(), "Tuning"):
                    best = self._best().user_attrs["params"]
                    for value in choices:
                        if value != best[factor]:
                            self._try(best | {factor: value}, factor)
            else:
                self._try(start)
                for _ in track(range(self.search.trials - 1), "Tuning"):
                    self._try({})
        return self.head.varied(self._best().user_attrs["params"])

    def trial_rows(self) -> list[TrialRow]:
        head, sampler, best = self.head.name, self.search.sampler, self._best()
        return [
            TrialRow(head, sampler, number, trial.state.name.lower(), trial is best, **trial.user_attrs)
            for number, trial in enumerate(self.trials)
        ]

    def importance_rows(self) -> list[ImportanceRow]:
        complete = [trial for trial in self.trials if trial.state == TrialState.COMPLETE]
        if self.search.sampler not in ("tpe", "gp") or len({trial.value for trial in complete}) < STARTUP_TRIALS:
            return []
        study = optuna.create_study(direction="maximize")
        study.add_trials(complete)
        shares = optuna.importance.get_param_importances(study)
        return [ImportanceRow(self.head.name, setting, share) for setting, share in shares.items()]

    def _best(self) -> FrozenTrial:
        complete = [trial for trial in self.trials if trial.state == TrialState.COMPLETE]
        if not complete:
            raise BusError(f"No trial of {self.head.name} could be trained. Change its settings or its space.")
        return max(complete, key=lambda trial: trial.value or 0)

    def _try(self, fixed: dict[str, Any], factor: str = "") -> None:
        """Run the next trial, with the sampler's choice for each setting that is not `fixed`."""
        number = len(self.trials)
        if number < len(self.stored):
            self.trials.append(self.stored[number])
            return
        distributions = {name: _distribution(values) for name, values in self.search.space.items()}
        # A trial that is still waiting is this very one, queued just before the search was stopped.
        if fixed and not self.study.get_trials(states=(TrialState.WAITING,)):
            self.study.enqueue_trial({name: fixed[name] for name in fixed if _holds(distributions[name], fixed[name])})
        self.study.sampler = self._sampler(number)
        trial = self.study.ask(distributions)
        params = trial.params | fixed
        trial.set_user_attr("params", params)
        trial.set_user_attr("factor", factor)
        try:
            value = self._evaluate(trial, self.head.varied(params))
        except BusError as error:
            if not isinstance(error, _Pruned):  # It diverged, its graph is too dense, or a plug-in failed.
                say(f"Trial {number} of {self.head.name} is left out. {error}", public=True)
            self.trials.append(self.study.tell(trial, state=TrialState.PRUNED))
        else:
            self.trials.append(self.study.tell(trial, value))

    def _evaluate(self, trial: optuna.Trial, head: HeadSpec) -> float:
        def watch(epoch: Epoch) -> None:
            if epoch.epoch % PRUNING_INTERVAL == 0:
                trial.report(epoch.metric(head.values.get("stop_on", "auc")), epoch.epoch)
                if trial.should_prune():
                    raise _Pruned("The trial is weak.")

        # A deployed model scores in the single context, which also does not depend on the validation set's size.
        fitted = head.contexts[0]
        context = "single" if fitted == "split" and "single" in head.contexts else fitted
        classifier, _ = self.trainer.train(head, fitted, watch if self.search.sampler == "tpe" else None)
        scores = classifier.score(self.fold, self.fold.validation, context)
        labels = self.fold.labels.numpy()
        metrics = clip_metrics(labels, self.clips[self.fold.validation.numpy()], scores.probabilities)
        trial.set_user_attr("score", metrics["auc"])
        trial.set_user_attr("accuracy", metrics["accuracy"])
        if head.graph:
            trial.set_user_attr("edges", len(classifier.training_graph(self.fold)[1]))
            trial.set_user_attr("homophily", edge_homophily(between_units(scores.edges, self.clips), labels))
        return metrics["auc"]

    def _sampler(self, number: int) -> optuna.samplers.BaseSampler:
        # A sampler that is seeded once would start over on resuming, and repeat its trials.
        seed = (self.seed * 10_007 + number) % 2**32
        if self.search.sampler == "gp":
            return optuna.samplers.GPSampler(seed=seed, n_startup_trials=STARTUP_TRIALS)
        return optuna.samplers.TPESampler(seed=seed, constant_liar=False)

    def _open(self, storage: optuna.storages.RDBStorage) -> optuna.Study:
        study = optuna.create_study(
            storage=storage,
            study_name=self.name,
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=STARTUP_TRIALS),
            load_if_exists=True,
        )
        for abandoned in study.get_trials(states=(TrialState.RUNNING,)):
            study.tell(abandoned.number, state=TrialState.FAIL)
        return study


@contextmanager
def _exclusive_storage(name: str) -> Iterator[optuna.storages.RDBStorage]:
    """One process at a time runs a search, so a trial that it finds RUNNING was abandoned."""
    with lock(name):
        storage = _storage(name)
        with storage.engine.begin() as connection:
            if connection.dialect.name == "postgresql":
                connection.execute(select(func.pg_advisory_xact_lock(int(name[:7], 16))))
            yield storage
        storage.engine.dispose()


def _storage(name: str) -> optuna.storages.RDBStorage:
    if url := Environment().optuna_url:
        try:
            return optuna.storages.RDBStorage(url)
        except (DatabaseError, ImportError) as error:
            raise Halt(
                f"Cannot open the database in BUS_OPTUNA_URL ({type(error).__name__}). Check that it is up, "
                "and that the extra `postgres` is installed."
            ) from None
    file = cache_dir() / "searches" / f"{name}.db"
    file.parent.mkdir(parents=True, exist_ok=True)
    url = URL.create("sqlite", database=str(file)).render_as_string()
    try:
        return optuna.storages.RDBStorage(url)
    except DatabaseError:
        file.unlink()
        return optuna.storages.RDBStorage(url)


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if isinstance(values, list):
        return CategoricalDistribution(values)
    if isinstance(values.low, int) and isinstance(values.high, int):
        return IntDistribution(values.low, values.high, log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


def _holds(distribution: Any, value: Any) -> bool:
    if isinstance(distribution, CategoricalDistribution):
        return value in distribution.choices
    return isinstance(value, int | float) and distribution.low <= value <= distribution.high
