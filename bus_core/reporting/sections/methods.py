"""How the study was made, in paragraphs written from its recorded facts."""

from bus_core.evaluation.bootstrap import REPLICATES
from bus_core.reporting.clinical import parts as clinical
from bus_core.reporting.context import ReportContext
from bus_core.reporting.sections.flow import exclusions, tally
from bus_core.reporting.wording import CONTEXTS, entry_name, percent, settings
from bus_core.utils.text import count, series

MAX_DESCRIBED = 10


def design(context: ReportContext) -> tuple[str, str]:
    """The protocol's name, and a sentence that explains it."""
    facts, folds = context.facts, context.folds
    if facts.test_from and facts.protocol != "external":
        return "a split by date", f"The scans from {facts.test_from} on were tested, and earlier ones were trained on."
    if facts.protocol == "given" and folds == 1:
        entries = context.analysis.scores.entries
        exceptions = series(
            ["the transductive entries, which see their features"] * bool((entries["context"] == "joint").any())
            + ["the heads marked LEAKS"] * bool(entries["leaks"].any())
        )
        return "a locked test set", (
            "The test scans were given with the data, and no training or choice used them"
            + (f", except in {exceptions}." if exceptions else ".")
        )
    return {
        "cv": (
            f"{folds}-fold cross-validation",
            "Each scan was tested once, and each fold took its validation scans from the rest.",
        ),
        "given": (f"cross-validation on {folds} given folds", "The folds were given with the data."),
        "holdout": (
            "one hold-out split" if folds == 1 else f"{folds} disjoint hold-out splits",
            "No scan was tested twice, and not every scan was tested.",
        ),
        "leave-source-out": (
            f"leave-source-out validation over {folds} sources",
            "Each source was tested by models that were trained and validated on the others.",
        ),
        "external": ("external validation of a frozen model", "Nothing was trained or chosen on these scans."),
    }[facts.protocol]


def outline(context: ReportContext) -> str:
    """The line under the title."""
    scans = context.comparison.scans
    sources = series(sorted(scans["source"].unique()), most=4)
    parts = [f"{count(len(scans), 'scan')} ({tally(context, scans)}) from {sources}", design(context)[0]]
    if (entries := len(context.analysis.ranked)) > 1:
        parts.append(f"{entries:,} entries (an encoder with a head)")
    return " · ".join(parts)


def paragraphs(context: ReportContext) -> dict[str, str]:
    """The methods by topic. A topic on which nothing is known is left out."""
    parts = {
        "Data": _data(context),
        "Partitions": _partitions(context),
        "Encoders": _encoders(context),
        "Heads": _heads(context),
        "Thresholds": _thresholds(context),
        "Statistics": _statistics(context),
        "Clinical analyses": " ".join(clinical.methods(context)),
        "Software": _software(context),
    }
    return {topic: text for topic, text in parts.items() if text}


def _sentence(text: str) -> str:
    return text.strip().removesuffix(".") + "."


def _data(context: ReportContext) -> str:
    cohort, scans = context.facts.cohort, context.comparison.scans
    text = f"We used {count(len(scans), f'{cohort.organ} ultrasound scan')} ({tally(context, scans)}) from "
    text += series((source.name + " (simulated)" * source.simulated for source in cohort.sources), most=20) + "."
    if excluded := exclusions(context):
        reasons = "; ".join(f"{reason}: {n:,}" for reason, n in excluded.items())
        text += f" Of {count(cohort.found, 'image')} found, we left out {sum(excluded.values()):,} ({reasons})."
    groups = count(scans["group"].nunique(), "group")
    text += f" The scans of one patient and their near-duplicates form a group; there were {groups}"
    text += f", and {count(cohort.duplicate_groups, 'set')} of near-duplicates." if cohort.duplicate_groups else "."
    if anonymous := [source.name for source in cohort.sources if not source.has_patients]:
        text += f" Patients are not identified in {series(anonymous)}, so one patient may be in several groups."
    return text


def _partitions(context: ReportContext) -> str:
    name, explanation = design(context)
    text, folds = f"We used {name}. {explanation}", context.comparison.folds
    if context.facts.protocol != "external":
        if context.folds == 1 and not folds.empty:
            sizes = folds["split"].value_counts().reindex(["train", "validation", "test"], fill_value=0)
            text += " There were {:,} training, {:,} validation and {:,} test scans.".format(*sizes)
        text += f" In a split, all scans of a group were on the same side. The random seed was {context.facts.seed}."
    if failed := len(context.comparison.failures.drop_duplicates(["encoder", "fold"])):
        text += f" Some or all heads failed in {count(failed, 'job')} (one encoder on one fold), and have no results."
    return text


def _encoders(context: ReportContext) -> str:
    described = [name for name in context.encoders if name in context.facts.encoders]
    parts = ["Every scan was read as an 8-bit grey image. An encoder turns it into a vector, its embedding."]
    for name in described[:MAX_DESCRIBED]:
        own = context.analysis.summary[context.analysis.summary["encoder"] == name]
        parts.append(f"Encoder {name}: {_sentence(context.facts.encoders[name])}")
        parts += [f"Its training: {_sentence(recipe)}" for recipe in own["recipe"].unique() if recipe]
        if own["needs_mask"].any():
            parts.append("It was given the mask of every scan, also of the test scans.")
    if len(described) > MAX_DESCRIBED:
        parts.append(f"The other {len(described) - MAX_DESCRIBED} encoders are in tables/models.csv.")
    return " ".join(parts)


def _heads(context: ReportContext) -> str:
    entries = context.analysis.scores.entries.query("listed")
    parts = (
        [] if entries.empty else [f"A head turns embeddings into the probability of the class {context.classes[1]}."]
    )
    for head, own in entries.groupby("head", sort=False):
        parts.append(f"Head {head}: {_sentence(own['description'].iloc[0])}")
        if any(words := set(map(settings, own["settings"]))):
            parts.append(f"Its settings: {words.pop() if len(words) == 1 else 'see tables/models.csv'}.")
    trials = context.comparison.trials
    if tuned := [head for head in trials["head"].unique() if head in set(entries["head"])]:
        parts.append(f"Further settings of {series(tuned)} were tuned on each fold's validation scans.")
    used = set(entries.loc[entries["uses_graph"], "context"])
    return " ".join([*parts, *(meaning for name, meaning in CONTEXTS.items() if name in used)])


def _thresholds(context: ReportContext) -> str:
    facts, positive = context.facts, context.classes[1]
    text = f"The positive class is {positive}. A scan was called {positive} from a probability of {facts.threshold:.3g}"
    if facts.protocol == "external":
        return f"{text}, the model's own threshold, which was fixed before it saw these scans."
    if not context.analysis.scores.has_validation_thresholds:
        return f"{text}."
    return (
        f"{text}, and also from a validation threshold: the highest threshold that gave a sensitivity of at least "
        f"{percent(facts.sensitivity)} on the validation scans{' of its fold' * (context.folds > 1)}. We report the "
        "sensitivity that this reached on the test scans, which can be lower."
    )


def _statistics(context: ReportContext) -> str:
    text = "The main figures are means over the test folds. " if context.folds > 1 else ""
    text += (
        f"Confidence intervals are 95% percentile intervals from {REPLICATES:,} bootstrap samples of the "
        f"{count(context.analysis.bootstrap.groups, 'test group')}. They cover the sampling of test scans, "
        "and not the variation from training again."
    )
    if len(context.analysis.ranked) > 1:
        text += (
            f" Differences in {context.metric_name} were paired on the same scans and bootstrap samples, and tested "
            "with a two-sided t-test on their bootstrap standard error. A difference is significant if p < 0.05 "
            "after Holm's correction within its family of comparisons. Where the best of several heads was "
            "compared, it was chosen on validation scans."
        )
        text += f" The detailed analyses are of {entry_name(context.chosen)}, which was chosen in the same way."
    return text


def _software(context: ReportContext) -> str:
    versions = dict(context.facts.versions)
    parts = [f"The encoders ran on: {versions.pop('device')}."] if "device" in versions else []
    if versions:
        parts.insert(0, f"We used {series((f'{name} {version}' for name, version in versions.items()), most=20)}.")
    if len(codes := sorted(set(context.analysis.summary["code"]) - {""})) > 1:
        parts.append(f"The entries come from bus-graph {series(codes)}; see tables/origins.csv.")
    return " ".join(parts)
