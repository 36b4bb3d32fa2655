"""The model card, in Markdown."""

import re
from dataclasses import replace

from bus_core.evaluation.analysis import Analysis
from bus_core.evaluation.metrics import METRICS
from bus_core.heads.catalogue import HEADS
from bus_core.model.candidate import Candidate
from bus_core.reporting.wording import metric_name, with_interval
from bus_core.results.comparison import Comparison
from bus_core.tracking.manifest import Manifest


def model_card(manifest: Manifest, comparison: Comparison, candidate: Candidate, sensitivity: float | None) -> str:
    facts, encoder = manifest.study, manifest.encoder
    own = comparison.predictions.query(
        "encoder == @candidate.encoder and head == @candidate.head and context == 'single'"
    )
    figures = Analysis(replace(comparison, predictions=own)).summary.iloc[0]
    rule = f"reaches a sensitivity of {sensitivity}" if sensitivity else "maximises Youden's index"
    labels = comparison.scans["label"]
    weights = dict.fromkeys(part.backbone for part in encoder.parts if part.weights)
    lines = [
        f"# {_text(encoder.name)} with {_text(manifest.head)}",
        "",
        "**For research only. Not a medical device.** It must not inform the care of a patient.",
        *(["", "**Trained on simulated scans.**"] if facts.cohort.simulated else []),
        "",
        f"It gives the probability that the lesion in a B-mode breast scan is malignant, from the scan"
        f"{' and its mask' if encoder.needs_mask else ' alone'}. The encoder is {_text(encoder.describe())}. "
        f"The head is {HEADS[manifest.kind].description}. The models of {len(manifest.members)} folds are each "
        f"calibrated on their validation scans, and averaged. The threshold, {manifest.threshold:.3f}, {rule} "
        "on those scans.",
        "",
        "## Results",
        "",
        f"Mean over the test folds ({facts.protocol}) of each fold's own model, uncalibrated and at 0.5, with 95% "
        "intervals by bootstrap over groups. The ensemble has seen these scans: measure it with `bus evaluate`.",
        "",
        *(f"- {metric_name(metric)}: {with_interval(figures, metric)}" for metric in METRICS),
        f"- validation AUC, on which it was chosen: {candidate.validation_auc:.3f}",
        "",
        "## Limits",
        "",
        "- It knows two classes, and gives one of them to a scan without a lesion too.",
        "- Calibration and threshold hold for the training data's scanners and share of malignant scans.",
        "- It holds no pixels or names, but is not anonymous: it can tell if a scan or patient id was in training.",
        "- Scores fall at other hospitals. The flag `unfamiliar` catches gross differences only.",
        *(f"- {_text(note)}" for note in facts.notes),
        "",
        "## Data and licences",
        "",
        f"{len(labels)} scans, {labels.sum()} of them malignant, in {comparison.scans['group'].nunique()} groups.",
        "",
        *(
            f"- {_text(s.name)}: {_text(s.licence or 'no licence stated')}. {_text(s.citation)}"
            for s in facts.cohort.sources
        ),
        *(f"- Weights of {_text(b.architecture)}: {_text(b.licence or 'no licence stated')}." for b in weights),
    ]
    return "\n".join(lines) + "\n"


def _text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>&|#~$])", r"\\\1", " ".join(text.split()))
