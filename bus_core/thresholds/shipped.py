"""The threshold that `bus promote` gives a method of a study."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bus_core.evaluation.design import Design
from bus_core.thresholds.candidate import Candidate, choose
from bus_core.thresholds.figures import Threshold, positives
from bus_core.tracking.reading import Recorded, TrainedHead
from bus_core.tracking.tracker import Tracker


def shipped_threshold(tracker: Tracker, recorded: Recorded, encoder: str, head: str) -> float:
    """The default threshold of the method's model, for calibrated scores. The study must have a positive class."""
    candidate = choose(recorded.comparison, encoder, head)
    sensitivity = recorded.comparison.facts.sensitivity
    return fit_threshold(tracker, recorded.trained(encoder, head), candidate, sensitivity).value


def fit_threshold(tracker: Tracker, trained: TrainedHead, candidate: Candidate, sensitivity: float) -> Threshold:
    """The threshold for the positive class against the rest. With more than two classes, no decision depends on it."""
    validation = candidate.against_the_rest("validation")
    if Design.of(candidate.comparison.facts).leaves_sources_out:
        return model_threshold(validation, [candidate.against_the_rest("test")], sensitivity)
    if not candidate.target.is_binary or candidate.scans["source"].nunique() < 2:
        return model_threshold(validation, [], sensitivity)
    thresholds = [model_threshold(validation, scores, sensitivity) for scores in _refitted(tracker, trained, candidate)]
    return min(thresholds, key=lambda threshold: (threshold.value, -threshold.sources_left_out))


def model_threshold(validation: pd.DataFrame, left_out: list[pd.DataFrame], sensitivity: float) -> Threshold:
    """From the scores of sources left out if there are two or more, and otherwise from the validation scores."""
    inside, outside = _mean_of_folds(validation), _mean_of_folds(pd.concat([validation[:0], *left_out]))
    if positives(outside)["source"].nunique() < 2:
        return Threshold.choose(inside, sensitivity)
    threshold = Threshold.choose(outside, sensitivity, left_out=True)
    # Heads trained on fewer sources give less extreme scores, so the margin must hold on the model's own scores too.
    return replace(threshold, value=min(threshold.value, Threshold.choose(inside, sensitivity, left_out=True).value))


def _refitted(tracker: Tracker, trained: TrainedHead, candidate: Candidate) -> list[list[pd.DataFrame]]:
    """The scores of the sources left out: from the whole embedding, and from the parts of it that saw no label.

    A fine-tuned part knows every source, and so hides how far the scores fall at a new one. The other parts show it.
    """
    # These import PyTorch, which the report of a study of one source does without.
    from safetensors.torch import load

    from bus_core.encoders.parts import EncoderSpec
    from bus_core.heads.spec import stored_head
    from bus_core.thresholds.left_out import Refit

    parts, seed = EncoderSpec.model_validate(trained.encoder).parts, candidate.comparison.facts.seed
    tuned = np.repeat([part.readout_kind.uses_labels for part in parts], [part.sections for part in parts])
    whole, frozen = list[pd.DataFrame](), list[pd.DataFrame]()
    for run, row in zip(trained.runs, trained.rows, strict=True):
        stored, head = load(tracker.download(run, "embeddings.safetensors")), row.fitted_settings or {}
        refit = Refit(
            candidate.scans, candidate.target, stored, stored_head(row.kind, head), candidate.trained_in, seed
        )
        whole += refit.left_out_scores(encoder_saw_labels=bool(tuned.any()))
        if tuned.any() and not tuned.all():
            frozen += refit.only(~tuned).left_out_scores(encoder_saw_labels=False)
    return [whole, frozen] if frozen else [whole]


def _mean_of_folds(scores: pd.DataFrame) -> pd.DataFrame:
    return scores.groupby(["scan", "label", "group", "source"], as_index=False).agg({"probability": "mean"})
