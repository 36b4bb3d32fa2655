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

    def __init__(self, fold: Embedded, seed: int) -> None:
        self.fold, self.seed = fold, seed
        self._done: dict[str, Trained] = {}

    def train(self, head: HeadSpec, context: Context, watch: Watcher | None = None) -> Trained:
        """The trained head and its learning curve.

        `watch` must see every epoch, so a watched training is neither reused nor kept.
        """
        if watch:
            return self._fresh(head, context, watch)
        key = digest(head.kind, head.values, context)
        if key not in self._done:
            self._done[key] = self._fresh(head, context)
        return self._done[key]

    def _fresh(self, head: HeadSpec, context: Context, watch: Watcher | None = None) -> Trained:
        fold = self.fold
        head.check_code()
        for seed in (torch.manual_seed, np.random.seed, random.seed):
            seed(self.seed)
        classifier = Classifier(head.kind, head.settings, fold.widths, fold.embeddings[fold.train], fold.target)
        curve = classifier.fit(fold, context, watch)
        head.check_code()  # A plug-in may import a module only now, after it was edited.
        return classifier, curve
