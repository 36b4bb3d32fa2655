"""Fine-tunes one part of an encoder on one fold. A long training goes on from its last epoch after a kill."""

import math
import pickle
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import ConstantLR, OneCycleLR

from bus_core.cache.arrays import ArrayCache
from bus_core.cache.files import atomic_write
from bus_core.encoders.feature_cache import FeatureCache
from bus_core.encoders.inputs.prepared import prepared
from bus_core.encoders.job import EncoderJob
from bus_core.encoders.networks.base import Features
from bus_core.encoders.pipeline import Pipeline
from bus_core.encoders.tuning.learners import JointLearner, Learner
from bus_core.heads.training import Epoch, Scored, Training
from bus_core.segmentation.maps import to_variant
from bus_core.utils.progress import say, track

MASK_SIDE = 128
"""Masks are brought to the size of the finder's map from this size."""
WARM_UP_EPOCHS = 2
"""At most. A longer rise of the learning rate would use up the patience."""
SAVING_SHARE = 0.05
"""At most this share of the time goes to saving the state."""


class FineTuner:
    def __init__(self, pipeline: Pipeline, cache: FeatureCache, job: EncoderJob, masks: Tensor | None) -> None:
        """The job's test labels are hidden. `masks` has one for each scan, with negative values if it is unknown."""
        self.cache, self.job, self.recipe, self.masks = cache, job, job.recipe, masks
        self.labels = torch.tensor(job.scans["label"].to_numpy()).to(job.device.name)
        self.learner = (JointLearner if pipeline.finder else Learner)(cache.part, pipeline, job)
        rates = {module: times * job.recipe.learning_rate for module, times in self.learner.rates().items()}
        groups = [{"params": module.parameters(), "lr": rate} for module, rate in rates.items()]
        optimiser = torch.optim.Adam(groups, weight_decay=job.recipe.weight_decay, fused=True)
        steps = job.recipe.epochs * math.ceil(len(job.fold.train) / job.recipe.batch_size)
        warm_up = min(0.3, WARM_UP_EPOCHS / job.recipe.epochs)
        self.schedule = (
            OneCycleLR(optimiser, list(rates.values()), total_steps=steps + 1, pct_start=warm_up)
            if self.learner.warms_up
            else ConstantLR(optimiser, factor=1)
        )
        self.training = Training(self.learner, optimiser, job.recipe.patience, job.recipe.stop_on)
        self._next_saving = 0.0

    def fit(self, state: Path) -> list[Epoch]:
        """Train, and return the figures of each epoch. A long training keeps its progress in the file `state`."""
        with suppress(OSError, EOFError, RuntimeError, pickle.UnpicklingError):  # Then it starts anew.
            saved = torch.load(state, "cpu", weights_only=True)
            self.training.load_state_dict(saved)
            self.schedule.load_state_dict(saved["schedule"])
            say(f"Fine-tuning goes on after epoch {len(self.training.curve)}.", public=True)
        epochs = range(len(self.training.curve), self.recipe.epochs)
        if not self.job.trains_long(self.cache.part):
            return self.training.run(self._batches, self._validate, track(epochs, "Fine-tuning"))
        return self.training.run(self._batches, self._validate, epochs, lambda epoch: self._record(epoch, state))

    def seconds_per_scan(self) -> tuple[float, float]:
        """How long a training step takes, and a pass of all variants without training. This changes the weights."""
        rows, variants, seconds = self.learner.batches()[0], range(len(self.cache.stores)), np.zeros(3)
        for warm, variant in product((False, True), variants):
            clock = [time.perf_counter()]
            features, masks = self._fresh(rows, variant)
            clock.append(time.perf_counter())
            self.training.step(*self._scored(rows, features, masks))[0].cpu()  # The copy waits for a GPU.
            clock.append(time.perf_counter())
            with torch.no_grad():
                self.learner([features])[0].cpu()
            if warm:
                seconds += np.diff([*clock, time.perf_counter()]) / len(rows)
        fresh, step, passed = seconds
        return (fresh + step if self.recipe.augment else step) / len(variants), passed

    def _batches(self) -> Iterator[Scored]:
        batches: Iterable[np.ndarray] = self.learner.batches()
        if self.job.trains_long(self.cache.part):
            batches = track(batches, f"Epoch {len(self.training.curve) + 1}")
        for rows in batches:
            variant = self.schedule.last_epoch % len(self.cache.stores)
            yield self._scored(rows, *(self._fresh if self.recipe.augment else self._cached)(rows, variant))
            self.schedule.step()

    def _scored(self, rows: np.ndarray, features: Features, masks: Tensor | None) -> Scored:
        logits, *losses = self.learner([features], masks)
        return logits, self.labels[rows], *losses

    def _cached(self, rows: np.ndarray, variant: int) -> tuple[Features, Tensor | None]:
        features = self.cache.read(rows, variant, self.job.device.precision(self.recipe))
        return features, self._masks(rows, features["frame"].cpu(), MASK_SIDE)

    def _fresh(self, rows: np.ndarray, variant: int) -> tuple[Features, Tensor | None]:
        """The frozen blocks' output for freshly altered scans, and their masks."""
        from bus_core.encoders.tuning.augmentation import augmented

        cache, keys = self.cache, [self.cache.keys[row] for row in rows]
        inputs = self._pictures[variant].stack(keys)
        pictures, frames = torch.from_numpy(inputs["input"]), torch.from_numpy(inputs["frame"])
        pictures, masks = augmented(pictures, self._masks(rows, frames, pictures.shape[1]))
        features = cache.network.extract({"input": pictures.numpy()}, cache.device)
        return {name: values.to(torch.float32, copy=True) for name, values in features.items()}, masks

    @cached_property
    def _pictures(self) -> list[ArrayCache]:
        return [prepared(step, self.cache.keys, self.cache.bucket) for step in self.cache.part.inputs]

    def _masks(self, rows: np.ndarray, frames: Tensor, side: int) -> Tensor | None:
        return None if self.masks is None else to_variant(self.masks[rows], frames, side)

    def _validate(self) -> Scored:
        rows, precision = torch.tensor(self.job.fold.validation), self.job.device.precision(self.recipe)
        logits = [
            self.learner([self.cache.read(batch, variant, precision) for variant in range(len(self.cache.stores))])[0]
            for batch in rows.split(self.recipe.batch_size)
        ]
        return torch.cat(logits), self.labels[rows]

    def _record(self, epoch: Epoch, state: Path) -> None:
        if (start := time.monotonic()) >= self._next_saving:
            with atomic_write(state) as scratch:
                torch.save(self.training.state_dict() | {"schedule": self.schedule.state_dict()}, scratch)
            self._next_saving = start + (time.monotonic() - start) / SAVING_SHARE
        say(
            f"Epoch {epoch.epoch} of {self.recipe.epochs}: training loss {epoch.train_loss:.3f}, "
            f"validation AUC {epoch.validation_auc:.3f}.",
            public=True,
        )
