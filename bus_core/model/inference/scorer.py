"""From embeddings to a calibrated score: the folds' heads, and the step that `bus adapt` puts after them."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from bus_core.encoders.pipeline import with_prefix
from bus_core.evaluation.calibration import calibrate, temper
from bus_core.formats.model_files import ModelFiles
from bus_core.heads.classifier import Classifier
from bus_core.model.inference.prediction import Score, as_score, pool


class Scorer:
    def __init__(self, files: ModelFiles) -> None:
        self.manifest, self.record, self._probe = files.manifest, files.record, files.probe
        self.target, kind, widths = self.manifest.target, self.manifest.kind, self.manifest.widths
        self.classifiers = []
        for index, (fold, state) in enumerate(zip(self.manifest.folds, files.folds, strict=True)):
            head = with_prefix(state, "head.") | ({"reference": self.record.embeddings[index]} if self.record else {})
            self.classifiers.append(Classifier.restore(kind, fold.settings, widths, head, self.target))

    @property
    def uses_neighbours(self) -> bool:
        """Whether a score depends on the nearest training scans. With a gate of 0, `gated-gnn` is the linear head."""
        return any(head.uses_neighbours and getattr(head.network, "gate", 1) != 0 for head in self.classifiers)

    @torch.inference_mode()
    def score(self, embeddings: list[Tensor]) -> tuple[Score, dict[int, Score]]:
        """The score of one scan or clip, and each fold's before calibration.

        `embeddings` has the shape (frames, width) for each fold.
        """
        by_fold = {
            fold.number: pool(classifier.predict(rows))
            for fold, classifier, rows in zip(self.manifest.folds, self.classifiers, embeddings, strict=True)
        }
        score = self.mean_of_folds(by_fold)
        if self._probe and (adaptation := self.manifest.adaptation):
            means = [rows.mean(0, keepdim=True) for rows in embeddings]
            correction = float(self.directions(means, self._probe["centre"])[0] @ self._probe["weight"])
            score = float(calibrate(score, adaptation.slope, adaptation.intercept + correction))
        return score, by_fold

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
        local, nearest = self.record.local_embeddings, []
        for fold, (classifier, embedding) in enumerate(zip(self.classifiers, embeddings, strict=True)):
            known = [classifier.reference] if local is None else [classifier.reference, local[fold]]
            nearest.append(min(float(distances(classifier, embedding, rows).min()) for rows in known))
        return bool(np.mean(nearest) > self.manifest.familiar_distance)


def distances(classifier: Classifier, embeddings: Tensor, known: Tensor) -> Tensor:
    """Shape (embeddings, known): the root mean square difference of each pair, in the classifier's z-scores."""
    return torch.cdist(classifier.standardise(embeddings), classifier.standardise(known)) / known.shape[1] ** 0.5
