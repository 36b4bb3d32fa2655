"""Sets a model's threshold with heads that never learned from a source, to see how scores move at a new hospital.

Only the head is trained again. A finder or a fine-tuned encoder has still learned from the source.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from scipy.special import logit
from torch import Tensor

from bus_core.config import Context
from bus_core.evaluation.calibration import calibrate, fit_platt, pool_views
from bus_core.evaluation.cases import unit_numbers
from bus_core.heads.classifier import Classifier, Embedded
from bus_core.heads.spec import HeadSpec
from bus_core.heads.trainer import Trainer
from bus_core.targets import UNLABELLED, Target

MAX_REFITS = 5
"""More sources than this are left out several at a time."""
MIN_TRAINING_GROUPS = 5
"""Of each class. A head trained on fewer says nothing of the real one."""


@dataclass(frozen=True, eq=False)
class Refit:
    """All that a study trained one fold's head from."""

    scans: pd.DataFrame
    target: Target
    stored: dict[str, Tensor]
    """The fold's `embeddings`, `widths` and `variants`, and the rows `train` and `validation`."""
    head: HeadSpec
    context: Context
    seed: int

    def only(self, sections: np.ndarray) -> "Refit":
        """With the sections of the embedding where `sections` is true."""
        widths, kept = self.stored["widths"], torch.tensor(sections)
        columns = kept.repeat_interleave(widths)
        cut = {name: self.stored[name][..., columns] for name in ("embeddings", "variants") if name in self.stored}
        return replace(self, stored=self.stored | cut | {"widths": widths[kept]})

    def train(self, kept: np.ndarray) -> Classifier:
        """The head, trained as its study trained it, but only on the labelled scans where `kept` is true."""
        stored = self.stored
        train, validation = (rows[torch.tensor(kept)[rows]] for rows in (stored["train"], stored["validation"]))
        known, labels = torch.cat([train, validation]), torch.full((len(kept),), UNLABELLED)
        labels[known] = torch.tensor(self.scans["label"].to_numpy())[known]
        sources, widths = torch.tensor(self.scans["source"].factorize(sort=True)[0]), stored["widths"].tolist()
        embeddings, variants = stored["embeddings"], stored.get("variants")
        fold = Embedded(embeddings, widths, train, validation, labels, sources, variants, self.target)
        return Trainer(fold, self.seed).train(self.head, self.context)[0]

    def left_out_scores(self, encoder_saw_labels: bool) -> Iterator[pd.DataFrame]:
        """Rows of `scans` with a calibrated `probability`, for each source that the fold can do without.

        No test scan is used. A fine-tuned encoder has learned the labels of its training scans, so then only
        validation scans are scored.
        """
        scans = self.scans
        train, validation = (np.isin(np.arange(len(scans)), self.stored[split]) for split in ("train", "validation"))
        labels, sources = scans["label"].to_numpy(), scans["source"].factorize(sort=True)[0]
        present = np.unique(sources[train | validation])
        for start in range(min(len(present), MAX_REFITS)):
            held = np.isin(sources, present[start::MAX_REFITS]) & (train | validation)
            rest = ~scans["group"].isin(scans.loc[held, "group"]).to_numpy()
            checked, scored = validation & rest, held & validation if encoder_saw_labels else held
            groups = min(scans.loc[train & rest & (labels == own), "group"].nunique() for own in self.target.labels)
            if groups < MIN_TRAINING_GROUPS or len(set(labels[checked])) < len(self.target) or not scored.any():
                continue
            classifier = self.train(rest)
            own, new, everyone = (self._scores(classifier, rows) for rows in (checked, scored, validation))
            slope, intercept = fit_platt(own["label"], own["probability"])
            # The real head is calibrated to the share of positive scans in all sources, not in the remaining ones.
            intercept += logit(everyone["label"].mean()) - logit(own["label"].mean())
            yield new.assign(probability=calibrate(new["probability"], slope, intercept))

    def _scores(self, classifier: Classifier, rows: np.ndarray) -> pd.DataFrame:
        """The scans where `rows` is true, with their `probability`. A clip has one row."""
        scans, probabilities = self.scans[rows], classifier.predict(self.stored["embeddings"][torch.tensor(rows)])
        units = unit_numbers(scans["clip"])
        return scans.iloc[np.unique(units, return_index=True)[1]].assign(probability=pool_views(probabilities, units))
