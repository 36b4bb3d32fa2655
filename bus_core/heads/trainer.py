"""Trains heads on one fold."""

import random

import numpy as np
import torch

from bus_core.cache.files import digest
from bus_core.config import Context
from bus_core.heads.classifier import Classifier, Embedded
from bus_core.heads.spec import HeadSpec
from bus_core.heads.training import Epoch, Watcher

Trained = tuple[Classifier, list[Epoch]]


class Trainer:
    """Every training starts from the same seed, so equal settings are trained only once."""

    def __init__(self, fold: Embedded, seed: int, done: dict[str, Trained] | None = None) -> None:
        """Trainers of the same scans and training labels may share `done`."""
        self.fold, self.seed, self._done = fold, seed, {} if done is None else done

    def train(self, head: HeadSpec, context: Context, watch: Watcher | None = None) -> Trained:
        """The trained head and its learning curve.

        `watch` must see every epoch, so a watched training is neither reused nor kept.
        """
        key, fold = digest(head.kind, head.values, context), self.fold
        if key in self._done and not watch:
            return self._done[key]
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(self.seed)
        classifier = Classifier(head.kind, head.settings, fold.widths, fold.embeddings[fold.train], fold.target)
        trained = classifier, classifier.fit(fold, context, watch)
        head.check_code()  # Only now, because a plug-in may import a module while it trains.
        return trained if watch else self._done.setdefault(key, trained)
