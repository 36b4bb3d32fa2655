"""How the study was made, in paragraphs written from its recorded facts. Each function yields one paragraph's text."""

from collections.abc import Iterator, Mapping

from bus_core import cautions
from bus_core.data.discovery.listing import OWN_DATA
from bus_core.data.metadata import SourceMetadata
from bus_core.evaluation.bootstrap import REPLICATES
from bus_core.evaluation.clinical import birads, shortcuts
from bus_core.evaluation.lesion_check import KEPT
from bus_core.reporting.findings import readers
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.findings.results import shows_fixed_rates
from bus_core.reporting.render.wording import context_meanings, method_name, setting
from bus_core.utils.text import count, series

MAX_DESCRIBED = 10
SETTINGS = {
    "balance": "equal total weight for each class of each source",
    "augment": "random changes of crop, angle, mirroring, contrast and blur",
    "edge_filter": "the edge filter “{}”",
    "epochs": "at most {} epochs",
    "graph": "a {} graph",
    "inverse_penalty": "an inverse penalty (C) of {}",
    "k": "{} neighbours",
    "last_epoch_kept": "the last epoch kept",
    "patience": "a patience of {} epochs",
    "scaled": "standardised embeddings",
    "stop_on": "the epoch chosen by validation {}",
    "threshold": "a similarity threshold of {}",
}
"""The settings whose names do not explain themselves."""


def outline(context: ReportContext) -> str:
    """The line under the title."""
    scans, names = context.comparison.scans, [source.name for source in context.facts.cohort.sources]
    sources = f"{'Source' if len(names) == 1 else 'Sources'}: {series(names, most=4)}"
    return f"{context.census(scans, by_class=True)} · {sources} · {context.design.name}"


def paragraphs(context: ReportContext) -> dict[str, str]:
    """The methods by topic. A topic on which nothing is known is left out."""
    topics = {
        "Data": _data,
        "Partitions": _partitions,
        "Encoders": _encoders,
        "Heads": _heads,
        "The model": _model,
        "Thresholds": _thresholds,
        "Normal scans": _normal_scans,
        "Statistics": _statistics,
        "Shortcuts": _shortcuts,
        "Clinical analyses": _clinical,
        "Software": _software,
    }
    return {topic: text for topic, sentences in topics.items() if (text := " ".join(sentences(context)))}


def _source(source: SourceMetadata) -> str:
    """A source is named after its dataset or its folder, and a name such as `A` is no phrase by itself."""
    if source.name.startswith(OWN_DATA):
        return source.name.replace(OWN_DATA, "our own collection")
    if source.simulated:
        return f"the simulated source “{source.name}”"
    return f"the dataset {source.name} ({source.citation})" if source.citation else f"the collection “{source.name}”"


def _named(names: list[str]) -> str:
    return series((_source(SourceMetadata(name=name)) for name in names), most=20)


def _settings(values: Mapping[str, object]) -> str:
    """`7 neighbours and dropout 0.5`. A setting that is off or not set is left out."""
    words = {
        name: setting(value).replace("auc", "AUC") if name == "stop_on" else setting(value)
        for name, value in values.items()
    }
    phrases = (
        SETTINGS[name].format(word) if name in SETTINGS else f"{name.replace('_', ' ')} {word}".removesuffix(" True")
        for name, word in words.items()
        if word.lower() not in ("none", "false")
    )
    return series(phrases, most=40)


def _data(context: ReportContext) -> Iterator[str]:
    cohort, scans = context.facts.cohort, context.comparison.scans
    yield f"We studied {cohort.organ} ultrasound, with {context.census(scans, by_class=True)}"
    yield f"from {series(map(_source, cohort.sources), most=20)}."
    if excluded := context.exclusions:
        reasons = "; ".join(f"{reason}: {n:,}" for reason, n in excluded.items())
        yield f"Of {count(cohort.found, 'file')} found, we left out {sum(excluded.values()):,} ({reasons})."
    if (scans["clip"] != "").any():
        yield f"From each clip we scored up to {count(cohort.frames, 'evenly spaced frame')}. The clip's score was"
        yield "the mean of their logits," if context.design.trains else "the model's own answer for those frames,"
        yield "and a clip counted once in every figure."
    yield f"The {context.nouns} of one patient and their near-duplicates formed a group;"
    yield f"there were {count(scans['group'].nunique(), 'group')}."
    if anonymous := [source.name for source in cohort.sources if not source.has_patients]:
        yield f"Patients were not identified in {_named(anonymous)}, so one patient may be in several groups."


def _partitions(context: ReportContext) -> Iterator[str]:
    design, folds, methods = context.design, context.comparison.folds, context.scores.methods
    yield f"We used {design.name}. {design.explanation.replace('scan', context.noun)}"
    if design.locked and (methods["context"] == "joint").any():
        yield "As an exception, the transductive methods see the features of the test scans."
    if design.locked and methods["leaks"].any():
        yield "As an exception, the heads marked LEAKS read test labels."
    if design.trains:
        if context.folds == 1 and not folds.empty:
            sizes = folds["split"].value_counts().reindex(["train", "validation", "test"], fill_value=0)
            yield "There were {:,} training, {:,} validation and {:,} test {}.".format(*sizes, context.nouns)
        yield f"A group was never divided between these parts. The random seed was {context.facts.seed}."
    if seeds := sorted(set(context.comparison.repeats["seed"]) - {context.facts.seed}):
        yield f"The study was repeated with other seeds ({series(seeds, most=20)}), which are reported separately."
    if failed := len(context.comparison.failures.drop_duplicates(["encoder", "fold"])):
        yield f"Some or all heads failed in {count(failed, 'job')} (one encoder on one fold), and have no results."


def _encoders(context: ReportContext) -> Iterator[str]:
    described = [name for name in context.encoders if name in context.facts.encoders]
    yield "Every picture was read as an 8-bit grey image, and an encoder turned it into a vector, its embedding."
    for name in described[:MAX_DESCRIBED]:
        own = context.analysis.summary[context.analysis.summary["encoder"] == name]
        yield f"The encoder “{name}” used {context.facts.encoders[name].rstrip('.')}."
        for recipe in filter(None, own["recipe"].unique()):
            yield f"It was trained with {_settings(dict(pair.partition(' = ')[::2] for pair in recipe.split(', ')))}."
        if own["needs_mask"].any():
            yield "It was given the mask of every scan, also of the test scans."
    if len(described) > MAX_DESCRIBED:
        yield f"The other {len(described) - MAX_DESCRIBED} encoders are in tables/models.csv."


def _heads(context: ReportContext) -> Iterator[str]:
    methods = context.scores.methods.query("listed")
    if not methods.empty:
        classes = f"the class {context.positive}" if context.target.is_binary else "each class"
        yield f"A head turned the embedding into the probability of {classes}."
    for head, own in methods.groupby("head", sort=False):
        yield f"The head “{head}” was {own['description'].iloc[0].rstrip('.')}."
        settings = own["settings"]
        if idle := [method_name(methods.loc[method]) for method in own.index if method in context.without_neighbours]:
            yield f"The neighbours had no weight in any score of {series(idle, most=MAX_DESCRIBED)}."
        if len(idle) == len(own):
            settings = [{name: value for name, value in values.items() if name != "k"} for values in settings]
        if any(words := set(map(_settings, settings))):
            yield f"It used {words.pop() if len(words) == 1 else 'the settings in tables/models.csv'}."
    if tuned := [head for head in context.comparison.trials["head"].unique() if head in set(methods["head"])]:
        yield f"Further settings of {series(tuned)} were tuned on each fold's validation {context.nouns}."
    yield from context_meanings(methods.drop([*context.scores.identical, *context.without_neighbours], errors="ignore"))


def _model(context: ReportContext) -> Iterator[str]:
    for note in context.facts.notes:
        if note.is_a(cautions.model.model_trained_on):
            yield f"The model had been trained on {_named(note.values['sources'])}."
            if adapted := note.values["adapted_to"]:
                yield f"It had then been adapted to {_named(adapted)}."
    if not (context.has_model and context.design.trains):
        return
    if (methods := len(context.analysis.ranked)) > 1:
        yield f"Among {methods:,} methods (an encoder with a head), we chose {method_name(context.chosen)}"
        yield f"as the model, by its {context.metric_name} on validation {context.nouns}."
        yield f"Methods that can score one new {context.noun} without a given mask had priority."
    scaling = "Platt's method" if context.target.is_binary else "temperature scaling"
    yield f"The model's probabilities were calibrated on validation {context.nouns} by {scaling}."
    if context.folds > 1:
        yield f"For use on new {context.nouns}, the calibrated probabilities of the {context.folds} folds' models are"
        yield "averaged. The test figures are those of each fold's model alone, and not of this ensemble."


def _thresholds(context: ReportContext) -> Iterator[str]:
    if not context.target.is_binary:
        yield f"A {context.noun} was given its most probable class."
    if not context.positive:
        return
    if context.target.is_binary:
        yield f"The positive class was {context.positive}."
    else:
        yield f"The clinical analyses set the class {context.positive} against all others, by its probability."
    yield context.design.threshold_rule
    if context.threshold is not None:
        yield f"By this rule the model got one threshold, {context.threshold:.3g}, on its calibrated probability."
        if context.comparison.scans["source"].nunique() > 1:
            yield "If sources were large enough to be left out of the head's training in turn, the threshold was set on"
            yield "their scores, with a margin for a new source. The encoder was not trained again without them."
        if context.folds > 1:
            yield "All folds helped to set it, so the test rates are not an independent check of this threshold."
    if shows_fixed_rates(context.scores):
        yield f"We also report the rates at a fixed threshold of {context.facts.threshold:.3g}."


def _normal_scans(context: ReportContext) -> Iterator[str]:
    if context.has_model and context.lesion_step:
        yield f"Normal {context.nouns} took no part in the diagnosis. A separate score told them from those with a"
        yield f"lesion. Its cut was set on validation {context.nouns} to keep {KEPT:.0%} of the"
        yield f"{context.positive or 'lesion'} cases."


def _statistics(context: ReportContext) -> Iterator[str]:
    if not context.target.is_binary:
        yield "Each class was measured against the rest. Macro AUC and macro F1 are the means over the classes, and"
        yield "balanced accuracy is the mean of their sensitivities."
    if context.folds > 1:
        yield "AUC and the other summary scores are means over the test folds. The model's sensitivity, specificity"
        yield "and calibration pool the folds."
    yield (
        "Confidence intervals are at 95%. For accuracy, sensitivity, specificity and predictive values, they are "
        "Jeffreys intervals on the effective number of patients. For other scores, they are percentile intervals from "
        f"{REPLICATES:,} bootstrap samples of the {count(context.analysis.bootstrap.groups, 'test group')}. They cover "
        f"the sampling of test {context.nouns}, and not the variation from training again."
    )
    if context.target.is_binary:
        yield "The calibration slope and intercept come from logistic regressions of the label on the model's log odds."
    if len(context.analysis.ranked) > 1:
        yield (
            f"Differences in {context.metric_name} were paired on the same bootstrap samples, and tested with a "
            "two-sided t-test on their bootstrap standard error. A difference was significant at p below 0.05 after "
            "Holm's correction within its family of comparisons. Where the best of several heads was compared, it was "
            f"chosen on validation {context.nouns}."
        )


def _shortcuts(context: ReportContext) -> Iterator[str]:
    if not context.has_model or (table := context.clinical.shortcuts).empty:
        return
    how = (
        "on the model's own splits" if context.design.trains else f"by {shortcuts.FOLDS}-fold grouped cross-validation"
    )
    yield f"To find shortcuts, we predicted the label from one property at a time ({', '.join(sorted(table['name']))}),"
    yield f"{how}. Each AUC was tested against 0.5 by a rank test over groups, with Holm's correction,"
    yield f"at the level {shortcuts.ALPHA}."


def _clinical(context: ReportContext) -> Iterator[str]:
    if not context.is_clinical:
        return
    clinical, validation = context.clinical, f"the validation {context.nouns}"
    if units := " or ".join(clinical.larger):
        yield f"The score of a {units} was the mean of the logits of its {context.nouns}."
        patients = context.comparison.scans.query("patient != ''").groupby("patient")
        if "patient" in clinical.larger and patients["lesion"].nunique().max() > 1:
            yield "A patient with several lesions had the highest of their scores."
        yield f"A {units} counted as {context.positive} if any of its {context.nouns} was, and a {context.noun}"
        yield "without an id was a unit of its own."
    if not clinical.comparators.empty:
        yield f"Each comparator was compared with the model on the test {context.nouns} that both had scored, by the"
        yield "paired bootstrap with Holm's correction."
        if (clinical.comparators["measure"] == "sensitivity").any():
            yield "For a yes-or-no call, the model's sensitivity was read from its ROC curve at the comparator's"
            yield "specificity, anew in each draw."
        if birads.NAME in clinical.by_name:
            yield "BI-RADS 0 and 6 were not counted as ratings."
    yield from filter(None, [readers.methods(context)])
    if not clinical.added_value.empty:
        inputs = "the model's calibrated log odds and those of the middle of the BI-RADS category's range of risk"
        if clinical.added_value["fitted"].all():
            yield f"To combine the model with BI-RADS, a logistic regression on {inputs} was fitted on {validation}."
        else:
            yield f"To combine the model with BI-RADS, {inputs} were added. This rule was fixed in advance,"
            yield f"for use with fewer than {birads.MIN_TO_FIT} rated validation {context.nouns} of a class."
    if not clinical.utility.empty and context.facts.prevalence:
        yield "Values at the stated prevalence follow from sensitivity and specificity by Bayes' rule."


def _software(context: ReportContext) -> Iterator[str]:
    versions = context.facts.versions
    if libraries := [f"{name} {version}" for name, version in versions.items() if name != "device"]:
        yield f"We used {series(libraries, most=20)}."
    if "device" in versions:
        yield f"The encoders ran on this device: {versions['device']}."
    if len(codes := sorted(set(context.analysis.summary["code"]) - {""})) > 1:
        yield f"The results come from bus-graph {series(codes)}; see tables/origins.csv."
