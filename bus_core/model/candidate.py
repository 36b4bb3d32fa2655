"""Chooses what to promote, on validation scans."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bus_core.config import Context
from bus_core.errors import BusError
from bus_core.evaluation.metrics import auc
from bus_core.results.comparison import Comparison


@dataclass(frozen=True)
class Candidate:
    encoder: str
    head: str
    validation_auc: float
    comparison: Comparison
    """The study, with the predictions of this encoder and head alone."""
    trained_in: Context = "single"
    """The context whose validation scores stopped the head's training."""
    passed_over: str = ""
    """An encoder that has a higher validation AUC, but needs masks."""

    def scores(self, split: str) -> pd.DataFrame:
        """`fold`, `probability` and the columns of `ScanRow`, for the `validation` or `test` scans."""
        rows = self.comparison.predictions
        return rows.loc[rows["split"] == split, ["fold", "scan", "probability"]].merge(self.comparison.scans)


def choose(comparison: Comparison, encoder: str = "", head: str = "") -> Candidate:
    """The highest mean validation AUC in the single context, among the entries that match what is named.

    An entry that needs masks is chosen only if its encoder is named, or if there is no other.
    """
    heads = comparison.heads
    if comparison.facts.protocol == "external":
        raise BusError("That run evaluated a finished model, and trained none. Name a study with --run, or run one.")
    if heads.empty:
        raise BusError("No job of the study has finished. Repeat its command first.")
    for column, name in (("encoder", encoder), ("head", head)):
        if name and name not in set(heads[column]):
            raise BusError(f"The study has no {column} {name!r}. It has: {', '.join(heads[column].unique())}.")
        heads = heads[heads[column] == name] if name else heads
    if heads["leaks"].all():
        raise BusError(f"The head {head} has read test labels, and cannot be promoted. Choose another.")
    heads = heads[~heads["leaks"] & ((heads["experiment"] == "") | bool(head))]
    is_table = heads["encoder"].str.contains(r"(?:^|\+)table:")  # It cannot score a new scan.
    heads = heads if is_table.all() else heads[~is_table]

    rows = comparison.predictions.query("split == 'validation' and context == 'single'")
    rows = rows.merge(heads[["encoder", "head"]]).merge(comparison.scans[["scan", "label"]])
    merits = {}
    for (its_encoder, its_head), table in rows.groupby(["encoder", "head"]):
        by_fold = [auc(fold["label"], fold["probability"]) for _, fold in table.groupby("fold")]
        if len(by_fold) == len(comparison.facts.fold_names):
            merits[its_encoder, its_head] = float(np.mean(by_fold))
    if not merits:
        raise BusError("No such head has finished every fold in the context `single`. Run or complete its study first.")
    with_masks = set(comparison.origins.loc[comparison.origins["needs_mask"], "encoder"])
    highest = max(merits, key=merits.__getitem__)[0]
    encoder, head = max(merits, key=lambda entry: (entry[0] not in with_masks, merits[entry]))
    predictions = comparison.predictions.query("encoder == @encoder and head == @head and context != 'joint'")
    own = replace(
        comparison,
        predictions=predictions.query("context == 'single'"),
        heads=comparison.heads.query("encoder == @encoder and head == @head"),
        origins=comparison.origins.query("encoder == @encoder and head == @head"),
        failures=comparison.failures[:0],
    )
    passed_over = "" if highest == encoder else highest
    return Candidate(encoder, head, merits[encoder, head], own, predictions["context"].iloc[0], passed_over)
