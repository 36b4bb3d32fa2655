"""The model card: its figures as data, and its text in Markdown."""

import math
import re

import pandas as pd

from bus_core.data.metadata import SourceMetadata
from bus_core.evaluation.analysis import Analysis
from bus_core.heads.catalogue import head_kind
from bus_core.model.candidate import Candidate
from bus_core.model.figures import auc_figure, figure, rates
from bus_core.model.threshold import Threshold
from bus_core.reporting.cautions import cautions
from bus_core.tracking.manifest import Figure, Manifest, Measured
from bus_core.utils.plugins import is_plugin
from bus_core.utils.text import count, series

UNRELIABLE = "The threshold is unreliable"
ONE_SOURCE = (
    "The threshold was not checked on a source left out. Expect a lower sensitivity at another hospital, "
    "and set the threshold there with `bus adapt`."
)
NO_VARIANTS = (
    "The study's run holds no variants of its scans, so the heads that set the threshold were trained without them. "
    "Repeat the study, and promote again."
)


def without_patient_ids(scans: pd.DataFrame, sources: list[SourceMetadata]) -> str:
    """A caution if some of the scans, which are rows of `ScanRow`, have no patient id; otherwise ""."""
    incomplete = [source.name for source in sources if not source.has_patients]
    anonymous = scans[scans["source"].isin(incomplete) & (scans["patient"] == "")]
    if anonymous.empty:
        return ""
    return (
        f"{count(len(anonymous), 'scan')} of {series(anonymous['source'].unique())} without a patient id are counted "
        "as one patient each. If a patient has several, the figures and the numbers of cases are too high."
    )


def held_out_auc(candidate: Candidate) -> Figure | None:
    """The report's figure: the mean over test folds. None if no test fold has both classes."""
    value, low, high = Analysis(candidate.comparison).summary.iloc[0][["auc", "auc_low", "auc_high"]]
    return None if math.isnan(value) else figure("AUC", value, low, high)


def measure(candidate: Candidate, test: pd.DataFrame, threshold: Threshold, basis: str, needs_mask: bool) -> Measured:
    """`test` has the calibrated scores of the test scans, and `basis` names the scans behind the threshold."""
    facts = candidate.comparison.facts
    positive = facts.cohort.classes[1]
    sources = [
        (name, rows) for name, rows in candidate.scores("test").groupby("source") if rows["label"].nunique() == 2
    ]
    figures = [auc_figure(rows, f"AUC on {name}") for name, rows in sources] if sources[1:] else []
    # Some sources' outlines nearly give the label away, and a pooled figure would hide that.
    if not (needs_mask and figures) and (pooled := held_out_auc(candidate)):
        figures.insert(0, pooled)
    method = (
        f"Measured on {count(len(test), 'test scan')} ({test['label'].sum()} {positive}) in "
        f"{count(test['group'].nunique(), 'group')}, with the protocol {facts.protocol}. Each was scored by the model "
        "of the fold that tested it, not by the ensemble. The rates are at the model's threshold, and the intervals "
        "are 95%."
    )
    if test["scan"].isin(threshold.scores["scan"]).any():
        method += (
            " Scans that one fold tests helped to set the threshold, so the rates are not an independent check of it; "
            "`bus evaluate` on new scans is one."
        )
    notes = cautions(candidate.comparison)
    if anonymous := without_patient_ids(candidate.comparison.scans, facts.cohort.sources):
        notes.append(anonymous)
    if shortfall := threshold.shortfall(positive):
        notes.append(f"{UNRELIABLE}: {shortfall}.")
    if not threshold.has_margin:
        notes.append(ONE_SOURCE)
    figures += rates(test, threshold.value)
    return Measured(figures=figures, method=method, threshold=threshold.describe(positive, basis), cautions=notes)


def model_card(manifest: Manifest) -> str:
    facts, encoder, measured = manifest.study, manifest.encoder, manifest.measured
    assert measured
    negative, positive = facts.cohort.classes
    inputs = ["the scan", *["its mask"] * encoder.needs_mask, *encoder.columns]
    weights = encoder.backbones
    task = (
        f"It gives the probability that a B-mode {facts.cohort.organ} scan is {positive} and not {negative}, from "
        f"{series(inputs)}. The encoder is {encoder.describe()}. The head is {head_kind(manifest.kind).description}. "
        f"It is the mean of {count(len(manifest.members), 'model')}, one for each fold, calibrated on validation scans."
    )
    if adaptation := manifest.adaptation:
        task += f" It is {adaptation.parent}, adapted to {series(source.name for source in adaptation.sources)}."
    limits = [
        "It knows two classes, and gives one of them to a scan without a lesion too.",
        f"Its probabilities hold for the scanners and the share of {positive} scans that it was calibrated on.",
        "It holds no pixels or names, but is not anonymous: it can tell if a scan or patient id was in training.",
        "The flag `unfamiliar` catches gross differences only.",
    ]
    if is_plugin(manifest.kind):
        limits.append(f"The head's class, {manifest.kind}, is not stored. It must be importable where the model runs.")
    licences = [
        *(f"{s.name}: {s.licence or 'no licence stated'}. {s.citation}" for s in manifest.sources),
        *(f"Weights of {b.architecture}: {b.licence or 'no licence stated'}." for b in weights),
    ]
    blocks = [
        f"# {_text(encoder.name)} with {_text(manifest.head)}",
        "**For research only. Not a medical device.** It must not inform the care of a patient.",
        *["**Trained on simulated scans.**"] * manifest.simulated,
        _text(task),
        _text(measured.threshold),
        "## Results",
        _text(measured.method),
        _items([f"{each.name}: {each}" for each in measured.figures]),
        "## Cautions",
        _items([*measured.cautions, *limits]),
        "## Study, data and licences",
        _text(f"From the study '{facts.name}'" + (f" (run {facts.run_id})." if facts.run_id else ".")),
        _items(licences),
    ]
    return "\n\n".join(blocks) + "\n"


def _items(lines: list[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _text(text: str) -> str:
    """Text that Markdown shows as it is, except for our own commands and columns in backticks."""
    pieces = re.split(r"(`[a-z][a-z -]*`)", " ".join(text.split()))
    pieces[::2] = [re.sub(r"([\\`*_\[\]<>&|#~$])", r"\\\1", piece) for piece in pieces[::2]]
    return "".join(pieces)
