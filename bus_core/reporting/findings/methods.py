"""How the study was made, in paragraphs written from its recorded facts. Each function yields one paragraph's text."""

from collections.abc import Iterator

from bus_core.evaluation.bootstrap import REPLICATES
from bus_core.evaluation.clinical import birads, shortcuts
from bus_core.reporting.findings.context import ReportContext
from bus_core.reporting.findings.results import shows_fixed_rates
from bus_core.reporting.render.wording import context_meanings, settings
from bus_core.utils.text import count, series

MAX_DESCRIBED = 10


def outline(context: ReportContext) -> str:
    """The line under the title."""
    scans = context.comparison.scans
    sources = series(sorted(scans["source"].unique()), most=4)
    parts = [f"{count(len(scans), 'scan')} ({context.tally(scans)}) from {sources}", context.design.name]
    if (methods := len(context.analysis.ranked)) > 1:
        parts.append(f"{methods:,} methods (an encoder with a head)")
    return " · ".join(parts)


def paragraphs(context: ReportContext) -> dict[str, str]:
    """The methods by topic. A topic on which nothing is known is left out."""
    topics = {
        "Data": _data,
        "Partitions": _partitions,
        "Encoders": _encoders,
        "Heads": _heads,
        "Thresholds": _thresholds,
        "Statistics": _statistics,
        "Clinical analyses": _clinical,
        "Software": _software,
    }
    return {topic: text for topic, sentences in topics.items() if (text := " ".join(sentences(context)))}


def _sentence(text: str) -> str:
    return text.strip().removesuffix(".") + "."


def _data(context: ReportContext) -> Iterator[str]:
    cohort, scans = context.facts.cohort, context.comparison.scans
    sources = series((f"{one.name} (simulated)" if one.simulated else one.name for one in cohort.sources), most=20)
    yield f"We used {count(len(scans), f'{cohort.organ} ultrasound scan')} ({context.tally(scans)}) from {sources}."
    if excluded := context.exclusions:
        reasons = "; ".join(f"{reason}: {n:,}" for reason, n in excluded.items())
        yield f"Of {count(cohort.found, 'image')} found, we left out {sum(excluded.values()):,} ({reasons})."
    groups = count(scans["group"].nunique(), "group")
    yield f"The scans of one patient and their near-duplicates form a group; there were {groups}."
    if anonymous := [source.name for source in cohort.sources if not source.has_patients]:
        yield f"Patients are not identified in {series(anonymous)}, so one patient may be in several groups."


def _partitions(context: ReportContext) -> Iterator[str]:
    design, folds, methods = context.design, context.comparison.folds, context.scores.methods
    yield f"We used {design.name}. {design.explanation}"
    if design.locked and (methods["context"] == "joint").any():
        yield "As an exception, the transductive methods see the features of the test scans."
    if design.locked and methods["leaks"].any():
        yield "As an exception, the heads marked LEAKS read test labels."
    if design.trains:
        if context.folds == 1 and not folds.empty:
            sizes = folds["split"].value_counts().reindex(["train", "validation", "test"], fill_value=0)
            yield "There were {:,} training, {:,} validation and {:,} test scans.".format(*sizes)
        yield f"In a split, all scans of a group were on the same side. The random seed was {context.facts.seed}."
    if failed := len(context.comparison.failures.drop_duplicates(["encoder", "fold"])):
        yield f"Some or all heads failed in {count(failed, 'job')} (one encoder on one fold), and have no results."


def _encoders(context: ReportContext) -> Iterator[str]:
    described = [name for name in context.encoders if name in context.facts.encoders]
    yield "Every scan was read as an 8-bit grey image. An encoder turns it into a vector, its embedding."
    for name in described[:MAX_DESCRIBED]:
        own = context.analysis.summary[context.analysis.summary["encoder"] == name]
        yield f"Encoder {name}: {_sentence(context.facts.encoders[name])}"
        yield from (f"Its training: {_sentence(recipe)}" for recipe in own["recipe"].unique() if recipe)
        if own["needs_mask"].any():
            yield "It was given the mask of every scan, also of the test scans."
    if len(described) > MAX_DESCRIBED:
        yield f"The other {len(described) - MAX_DESCRIBED} encoders are in tables/models.csv."


def _heads(context: ReportContext) -> Iterator[str]:
    methods = context.scores.methods.query("listed")
    if not methods.empty:
        yield f"A head turns embeddings into the probability of the class {context.positive}."
    for head, own in methods.groupby("head", sort=False):
        yield f"Head {head}: {_sentence(own['description'].iloc[0])}"
        if any(words := set(map(settings, own["settings"]))):
            yield f"Its settings: {words.pop() if len(words) == 1 else 'see tables/models.csv'}."
    if tuned := [head for head in context.comparison.trials["head"].unique() if head in set(methods["head"])]:
        yield f"Further settings of {series(tuned)} were tuned on each fold's validation scans."
    yield from context_meanings(methods)


def _thresholds(context: ReportContext) -> Iterator[str]:
    yield f"The positive class is {context.positive}. {context.design.threshold_rule}"
    if shows_fixed_rates(context.scores):
        yield f"We also report the rates at a fixed threshold of {context.facts.threshold:.3g}."


def _statistics(context: ReportContext) -> Iterator[str]:
    if context.folds > 1:
        yield "The main figures are means over the test folds."
    yield (
        "Confidence intervals are at 95%. For accuracy, sensitivity, specificity and predictive values, they are "
        "Jeffreys intervals on the effective number of patients. For other figures, they are percentile intervals from "
        f"{REPLICATES:,} bootstrap samples of the {count(context.analysis.bootstrap.groups, 'test group')}. They cover "
        "the sampling of test scans, and not the variation from training again."
    )
    if len(context.analysis.ranked) > 1:
        yield (
            f"Differences in {context.metric_name} were paired on the same scans and bootstrap samples, and tested "
            "with a two-sided t-test on their bootstrap standard error. A difference is significant if p < 0.05 "
            "after Holm's correction within its family of comparisons. Where the best of several heads was "
            f"compared, it was chosen on validation scans. The detailed analyses are of {context.chosen_name}, which "
            "was chosen on validation scans too, preferring methods that score one new scan without a given mask."
        )


def _clinical(context: ReportContext) -> Iterator[str]:
    if context.analysis.ranked.empty:
        return
    clinical, trains = context.clinical, context.design.trains
    validation = context.if_folds("each fold's validation scans", "the validation scans")
    if not clinical.shortcuts.empty:
        names = ", ".join(sorted(clinical.shortcuts["name"]))
        how = "on the model's training and test scans" if trains else f"by {shortcuts.FOLDS}-fold grouped validation"
        yield f"To find shortcuts, the label was predicted from one property at a time ({names}), {how}."
        yield "Each AUC was tested against 0.5 by a rank test over groups, with Holm's correction,"
        yield f"at the level {shortcuts.ALPHA}."
    if units := " or ".join(context.larger_units["unit"]):
        yield f"The score of a {units} is the mean of the logits of its scans. A {units} with scans of both classes"
        yield f"counts as {context.positive}, and a scan without an id is a unit of its own."
    if not clinical.comparators.empty:
        yield "Each comparator was compared with the model on the test scans that both had scored, by the paired"
        yield "bootstrap with Holm's correction."
        if (clinical.comparators["measure"] == "sensitivity").any():
            yield "For a yes-or-no call, the model's sensitivity was read from its ROC curve at the comparator's"
            yield "specificity, anew in each draw."
        if birads.NAME in clinical.by_name:
            yield "BI-RADS 0 and 6 were not counted as ratings."
    if not clinical.added_value.empty:
        inputs = "the model's calibrated log odds and those of the middle of the BI-RADS category's range of risk"
        if clinical.added_value["fitted"].all():
            yield f"To combine the model with BI-RADS, a logistic regression on {inputs} was fitted on {validation}."
        else:
            yield f"To combine the model with BI-RADS, {inputs} were added. This rule was fixed in advance,"
            yield f"for use with fewer than {birads.MIN_TO_FIT} rated validation scans of a class."
    if not clinical.utility.empty and context.facts.prevalence:
        yield "Values at the stated prevalence follow from sensitivity and specificity by Bayes' rule."
    if not clinical.utility.empty and trains:
        yield f"For the decision curve, probabilities were calibrated on {validation} (Platt)."


def _software(context: ReportContext) -> Iterator[str]:
    versions = context.facts.versions
    if libraries := [f"{name} {version}" for name, version in versions.items() if name != "device"]:
        yield f"We used {series(libraries, most=20)}."
    if "device" in versions:
        yield f"The encoders ran on: {versions['device']}."
    if len(codes := sorted(set(context.analysis.summary["code"]) - {""})) > 1:
        yield f"The results come from bus-graph {series(codes)}; see tables/origins.csv."
