"""What a model says about itself: a few plain sentences, and its card."""

from bus_core.heads.catalogue import head_kind
from bus_core.model.inference.ensemble import NO_NORMALS, Ensemble
from bus_core.model.inference.prediction import IF_REAL, NO_LESION
from bus_core.utils.plugins import is_plugin
from bus_core.utils.text import count, markdown_text, series


def meaning(model: Ensemble) -> str:
    """What the score means, for a reader who knows nothing of the method."""
    manifest, target = model.manifest, model.target
    subject = f"the outlined {manifest.organ} lesion" if model.encoder.finds_lesion else f"a {manifest.organ} scan"
    if target.is_binary:
        sentences = [
            f"The score estimates the probability that {subject} is {target.positive} and not {model.classes[0]}.",
            f"The model calls it {target.positive} from a score of {model.threshold:.3f}.",
        ]
    else:
        sentences = [f"The model gives a scan a score for each of {series(model.classes)}, and calls the highest."]
    if model.encoder.finds_lesion:
        sentences.append(IF_REAL)
        if manifest.lesion_cut is not None:
            sentences.append(f'Many normal scans get an outline too, and "{NO_LESION}" does not mean normal.')
        elif not manifest.knows_normal_scans:
            sentences.append(NO_NORMALS)
    return " ".join(sentences)


def head_description(model: Ensemble) -> str:
    description = head_kind(model.manifest.kind).description
    if model.classifiers[0].uses_neighbours and not model.uses_neighbours:
        return f"{description}, which has learned to use no neighbours and so is the linear head"
    return description


def model_card(model: Ensemble) -> str:
    """The card, in Markdown."""
    manifest, encoder, study, measured = model.manifest, model.encoder, model.manifest.study, model.measured
    inputs = ["the scan", "its mask"] if encoder.needs_mask else ["the scan"]
    method = (
        f"It is for B-mode {manifest.organ} scans, and takes {series([*inputs, *encoder.columns])}. The encoder is "
        f"{encoder.describe()}. The head is {head_description(model)}. It is the mean of "
        f"{count(len(manifest.folds), 'model')}, one for each fold, calibrated on validation scans."
    )
    if adaptation := manifest.adaptation:
        method += f" It is {adaptation.parent}, adapted to {series(source.name for source in adaptation.sources)}."
    limits = [
        *map(str, measured.cautions),
        "Its probabilities hold for the scanners and the shares of the classes that it was calibrated on.",
        "It holds no pixels or names, but is not anonymous: it can tell if a scan or a patient id was in training.",
        "The flag `unfamiliar` catches gross differences only, and not a scan of another organ.",
    ]
    if not manifest.knows_normal_scans:
        limits.append("It has not learned from normal scans, and gives one of its classes to them too.")
    if is_plugin(manifest.kind):
        limits.append(f"The head's class, {manifest.kind}, is not stored. It must be importable where the model runs.")
    licences = [
        *(f"{s.name}: {s.licence or 'no licence stated'}. {s.citation}" for s in manifest.all_sources),
        *(f"Weights of {b.architecture}: {b.licence or 'no licence stated'}." for b in encoder.backbones),
    ]
    warning = "**For research only. Not a medical device.** It must not inform the care of a patient."
    blocks = [
        f"# {_text(encoder.name)} with {_text(manifest.head)}",
        f"{warning} **Trained on simulated scans.**" if manifest.simulated else warning,
        _text(meaning(model)),
        _text(method),
        _text(measured.threshold),
        "## Results",
        _text(measured.method),
        _items([f"{each.name}: {each}" for each in measured.figures]),
        "## Cautions",
        _items(limits),
        "## Study, data and licences",
        _text(f"From the study '{study.name}'" + (f" (run {study.run_id})." if study.run_id else ".")),
        _items(licences),
    ]
    return "\n\n".join(blocks) + "\n"


def _items(lines: list[str]) -> str:
    return "\n".join(f"- {_text(line)}" for line in lines)


def _text(text: str) -> str:
    return markdown_text(text, keep_code=True)
