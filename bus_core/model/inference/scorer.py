"""From embeddings to a calibrated score: the folds' heads, and the step that `bus adapt` puts after them."""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from bus_core.encoders.class_maps import Slopes
from bus_core.encoders.pipeline import with_prefix
from bus_core.evaluation.calibration import calibrate, temper
from bus_core.formats.model_files import ModelFiles
from bus_core.heads.classifier import Classifier
from bus_core.model.inference.prediction import Score, as_score, pool

_DIRECT = "donot_use_mm_for_euclid_dist"
"""For one scan, the other way spends its time on copies of the known scans."""


class Scorer:
    def __init__(self, files: ModelFiles) -> None:
        self.manifest, self.record, self._probe = files.manifest, files.record, files.probe
        self.target, kind, widths = self.manifest.target, self.manifest.kind, self.manifest.widths
        self.classifiers, self._lock = [], threading.Lock()  # A user's head may not bear two threads.
        for index, (fold, state) in enumerate(zip(self.manifest.folds, files.folds, strict=True)):
            head = with_prefix(state, "head.") | ({"reference": self.record.embeddings[index]} if self.record else {})
            self.classifiers.append(Classifier.restore(kind, fold.settings, widths, head, self.target))

    @property
    def uses_neighbours(self) -> bool:
        """Whether a score depends on the nearest training scans. With a gate of 0, `gated-gnn` is the linear head."""
        return any(head.uses_neighbours and not head.has_shut_gate for head in self.classifiers)

    @torch.inference_mode()
    def score(self, embeddings: list[Tensor], weights: Sequence[float] = (1,)) -> tuple[Score, dict[int, Score]]:
        """The score of one scan or clip, and each fold's before calibration.

        `embeddings` has the shape (frames, width) for each fold, and `weights` has one for each frame.
        """
        with self._lock:
            by_fold = {
                fold.number: pool(classifier.predict(rows), weights)
                for fold, classifier, rows in zip(self.manifest.folds, self.classifiers, embeddings, strict=True)
            }
        score = self.mean_of_folds(by_fold)
        if self._probe and (adaptation := self.manifest.adaptation):
            means = mean_frame(embeddings, weights)
            correction = float(self.directions(means, self._probe["centre"])[0] @ self._probe["weight"])
            score = float(calibrate(score, adaptation.slope, adaptation.intercept + correction))
        return score, by_fold

    def mapped_label(self, score: Score) -> int:
        """The class that a class map speaks for: the positive one of two, or else the most probable one."""
        return 1 if self.target.is_binary else int(np.argmax(score))

    def slopes(self, embeddings: Tensor) -> Slopes:
        """How embeddings of shape (folds, scans, width) move the calibrated logit of each scan's `mapped_label`."""
        labels = torch.tensor([self.mapped_label(self.score(list(own))[0]) for own in embeddings.split(1, dim=1)])
        gradients, count = [], len(self.classifiers)
        for number, (fold, head) in enumerate(zip(self.manifest.folds, self.classifiers, strict=True)):
            gradient = fold.slope * cast(Tensor, head.gradient(embeddings[number], labels)) / count
            if self._probe and (adaptation := self.manifest.adaptation):
                length = ((embeddings[number] - self._probe["centre"][number]) / head.scale).norm(dim=1, keepdim=True)
                weight = self._probe["weight"].chunk(count)[number].float()
                gradient = adaptation.slope * gradient + weight / (head.scale * length * count**0.5)
            gradients.append(gradient)
        return Slopes(torch.stack(gradients), torch.stack([head.mean[None] for head in self.classifiers]))

    def mean_of_folds(self, by_fold: Mapping[int, Score]) -> Score:
        """The mean of the folds' calibrated scores: the score before any adaptation."""
        folds = self.manifest.folds
        if self.target.is_binary:
            return float(np.mean([calibrate(by_fold[fold.number], fold.slope, fold.intercept) for fold in folds]))
        return as_score(np.mean([temper(np.array([by_fold[fold.number]]), fold.slope)[0] for fold in folds], axis=0))

    def directions(self, embeddings: Sequence[Tensor] | Tensor, centre: Tensor) -> Tensor:
        """Unit vectors of shape (scans, folds * width): where each scan lies from the centre, in z-scores."""
        parts = [
            normalize((classifier.standardise(rows) - classifier.standardise(mean)).double())
            for classifier, rows, mean in zip(self.classifiers, embeddings, centre, strict=True)
        ]
        return torch.cat(parts, 1) / len(parts) ** 0.5

    def is_far_from_known_scans(self, embeddings: list[Tensor]) -> bool:
        """For one frame. Without a training record, the answer is always no."""
        if not self.record:
            return False
        folds = zip(self.classifiers, embeddings, self._known, strict=True)
        nearest = [torch.cdist(head.standardise(row), known, compute_mode=_DIRECT).min() for head, row, known in folds]
        return bool(np.mean(nearest) / sum(self.manifest.widths) ** 0.5 > self.manifest.familiar_distance)

    @cached_property
    def _known(self) -> list[Tensor]:
        """For each fold, the z-scores of the training scans, and of the local scans of an adapted model."""
        local = self.record.local_embeddings if self.record else None
        return [
            head.standardise(head.reference if local is None else torch.cat([head.reference, local[fold]]))
            for fold, head in enumerate(self.classifiers)
        ]


def mean_frame(embeddings: list[Tensor], weights: Sequence[float]) -> list[Tensor]:
    """For each fold, from the shape (frames, width) to the weighted mean, of the shape (1, width)."""
    return [torch.tensor([weights]).float() @ rows / sum(weights) for rows in embeddings]


def distances(classifier: Classifier, embeddings: Tensor, known: Tensor) -> Tensor:
    """Shape (embeddings, known): the root mean square difference of each pair, in the classifier's z-scores."""
    return torch.cdist(classifier.standardise(embeddings), classifier.standardise(known)) / known.shape[1] ** 0.5
