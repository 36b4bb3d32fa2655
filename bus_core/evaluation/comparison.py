"""Everything a report is made from: jobs that share their scans and folds, as plain tables."""

from dataclasses import dataclass

import pandas as pd
from pydantic import BaseModel

ENTRY = ["encoder", "head", "context"]
"""The columns that name one row of the results table."""


class SourceFacts(BaseModel):
    name: str
    citation: str = ""
    licence: str = ""
    simulated: bool = False
    has_patients: bool = False


class CohortFacts(BaseModel):
    """What may be said of a cohort in public: no file names, no patient ids."""

    fingerprint: str
    sources: list[SourceFacts]
    found: int
    left_out: dict[str, int]
    """Images that were found and not used, counted by reason."""
    duplicate_groups: int

    @property
    def simulated(self) -> bool:
        return any(source.simulated for source in self.sources)


class Facts(BaseModel):
    """How a comparison was made."""

    name: str
    cohort: CohortFacts
    protocol: str
    """`cv`, `holdout`, `leave-source-out`, or `external` for a frozen model on new data."""
    fold_names: list[str]
    """One for each fold, which count from 1. Under `leave-source-out` it is the tested source."""
    seed: int
    command: str
    """The command that repeats it."""
    versions: dict[str, str]
    encoders: dict[str, str]
    """A sentence on each encoder, for the methods paragraph."""
    threshold: float = 0.5
    """The probability from which a scan counts as malignant."""
    notes: list[str] = []
    """What a reader must know before trusting the figures."""


@dataclass(frozen=True)
class Comparison:
    """Folds count from 1; labels are 0 (benign) and 1 (malignant). Tables may be empty, but have their columns."""

    facts: Facts
    scans: pd.DataFrame
    """`scan, source, group, label, birads, device`; the last two are "" where unknown."""
    heads: pd.DataFrame
    """`encoder, head, kind, description, settings, uses_graph, experiment, leaks`.

    `settings` is a dict. A head with an `experiment` name is a side experiment, and one that `leaks` has read
    test labels: neither kind is ranked.
    """
    predictions: pd.DataFrame
    """ENTRY, then `fold, split, scan, probability`; `split` is `validation` or `test`."""
    graphs: pd.DataFrame
    """ENTRY, then `fold, edges, homophily, chance, adjusted, benign, malignant, between_groups, within_source`.

    Measured on the edges that touch a test scan. Heads without a graph have no row.
    """
    curves: pd.DataFrame
    """ENTRY, then `fold, epoch, train_loss, validation_loss, train_accuracy, validation_accuracy`.

    Fine-tuning the encoder itself has the head `encoder`.
    """
    trials: pd.DataFrame
    """`encoder, head, fold, sampler, trial, state, chosen, factor, params, score, accuracy, edges, homophily`.

    The trials of heads that were tuned. `sampler` is `tpe`, `gp`, `grid` or `stepwise`; `state` is `complete` or
    `pruned`; `chosen` marks a fold's winner; `params` is a dict; `factor` names the setting that a `stepwise`
    trial varies. `score` is validation AUC and `accuracy` validation accuracy; no test label is involved.
    """
    importances: pd.DataFrame
    """`encoder, head, fold, setting, importance`."""
    maps: pd.DataFrame
    """`encoder, scan, x, y`: the first two principal components of the first fold's test embeddings."""
    edges: pd.DataFrame
    """`encoder, head, source, target`: part of the first fold's Spearman graph, between scan ids, to draw."""
    failures: pd.DataFrame
    """`encoder, fold, reason`: jobs that did not finish."""
