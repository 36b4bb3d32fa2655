"""Seeded comparisons with a known truth: each encoder has a separation, and each head loses some of it."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from bus_core.config import CLASSES, ORGAN
from bus_core.data.metadata import CohortMetadata, SourceMetadata
from bus_core.results.comparison import Comparison, StudyMetadata
from bus_core.results.rows import COLUMNS, OriginRow


def head(name, contexts=("single",), loss=0.0, graph=False, experiment="", leaks=False, **settings):
    return {
        "head": name,
        "kind": name.split("-tuned")[0],
        "description": f"The {name} head.",
        "settings": settings,
        "uses_graph": graph,
        "experiment": experiment,
        "leaks": leaks,
        "fitted_settings": settings,
        "contexts": contexts,
        "loss": loss,
    }


USUAL_HEADS = [
    head("gcn", ("split", "single"), loss=0.6, graph=True, k=7),
    head("linear"),
    head("mlp", loss=0.1),
    head("knn", loss=0.8, k=7),
]
FILTERS = {"none": 0.3, "train": 0.2, "leak": -3}
EXPERIMENT_HEADS = [
    head("ffn-gnn", ("joint", "single"), loss=0.2, graph=True, threshold=0.95),
    head("linear"),
    head("gcn-tuned", loss=0.3, graph=True),
    head("sweep", ("joint",), graph=True, experiment="threshold sweep"),
    head("ablation", ("joint",), graph=True, experiment="ablation"),
    head("bayes", ("joint",), graph=True, experiment="Bayesian optimisation"),
    *(
        head(f"{how}-{cut}", ("joint",), loss, True, "edge filter", how == "leak", threshold=cut, edge_filter=how)
        for how, loss in FILTERS.items()
        for cut in (None, 0.7, 0.95)
    ),
]
ABLATION = {"width": [32, 64], "learning_rate": [0.001, 0.01], "activation": ["relu", "elu", "tanh"]}


def search(name, rng):
    """The sampler, factor and settings of each trial of a head; none for a fixed head."""
    if name == "sweep":
        return [("grid", "", {"threshold": cut}) for cut in (None, 0.7, 0.8, 0.9, 0.95)]
    if name == "ablation":
        start = {key: values[0] for key, values in ABLATION.items()}
        changes = [(key, value) for key, values in ABLATION.items() for value in values[1:]]
        return [("stepwise", "", start), *(("stepwise", key, start | {key: value}) for key, value in changes)]
    if name == "bayes":
        return [("gp", "", {"width": int(rng.integers(16, 128))}) for _ in range(8)]
    if name == "gcn-tuned":
        return [("tpe", "", {"k": int(rng.integers(2, 30)), "dropout": rng.random() / 2}) for _ in range(20)]
    return []


def make_scans(count, rng, prevalence):
    group = np.sort(rng.integers(0, int(count * 0.8), count))
    label = (rng.random(count) < prevalence)[group].astype(int)
    second = (rng.random(count) < 0.3)[group]
    return pd.DataFrame(
        {
            "scan": [f"s{number:06x}" for number in range(count)],
            "source": np.where(second, "north", "south"),
            "group": [f"g{number:06x}" for number in group],
            "label": label,
            "birads": np.where(second, np.array(["2", "3", "4a", "5"])[rng.integers(0, 3, count) + label], ""),
            "device": "",
            "patient": [f"p{number:06x}" for number in group],
            "lesion": "",
            "clip": "",
            "frame": 0,
        }
    )


def build(
    encoders=None,
    heads=USUAL_HEADS,
    scans=240,
    folds=3,
    protocol="cv",
    failed=(),
    prevalence=0.35,
    seed=0,
    simulated=False,
    needs_mask=(),
    classes=CLASSES,
    organ=ORGAN,
    **facts,
):
    """`encoders` maps names to separations; `failed` lists (encoder, fold) pairs; `needs_mask` lists encoders.

    The protocol `given` with one fold is a locked test set of a third of the groups.
    """
    encoders = encoders or {"mae": 2.0}
    rng = np.random.default_rng(seed)
    table = make_scans(scans, rng, prevalence)
    group, label, ids = pd.factorize(table["group"])[0], table["label"].to_numpy(), table["scan"].to_numpy()
    fold_names = [f"fold {number + 1}" for number in range(folds)]
    part = group % (10 if protocol == "holdout" else 3 if (protocol, folds) == ("given", 1) else folds)
    if protocol == "leave-source-out":
        part, sources = pd.factorize(table["source"])
        fold_names = list(sources)
    hardness = rng.normal(size=scans)[group]
    rows = {name: [] for name in COLUMNS if name not in ("scans", "predictions")}
    predictions, splits = [], {}
    for fold in range(1, len(fold_names) + 1):
        validated = rng.random(scans)[group] < (0 if protocol == "external" else 0.25)
        splits[fold] = np.select([part == fold - 1, validated], ["test", "validation"], "train")
        rows["folds"] += [(fold, *pair) for pair in zip(ids, splits[fold], strict=True)]
    for encoder, separation in encoders.items():
        noise = 0.7 * hardness + 0.6 * rng.normal(size=scans)
        rows["heads"] += [{"encoder": encoder, "fold": 1, **one} for one in heads]
        rows["origins"] += [OriginRow(encoder, one["head"], "0.1.0", "", encoder in needs_mask) for one in heads]
        for fold in range(1, len(fold_names) + 1):
            if (encoder, fold) in failed:
                rows["failures"].append((encoder, fold, "out of memory", ""))
                continue
            used = np.flatnonzero(splits[fold] != "train")
            for one in heads:
                gap = separation - one["loss"]
                for context in one["contexts"]:
                    logit = gap * (label[used] - 0.5) + noise[used] + 0.35 * rng.normal(size=len(used))
                    entry = (encoder, fold, one["head"], context)
                    predictions.append((entry, splits[fold][used], ids[used], expit(2 * logit - 0.5)))
                    if one["uses_graph"]:
                        h = min(0.55 + 0.12 * gap + 0.015 * rng.normal(), 0.99)
                        measured = (1400, h, 0.55, (h - 0.55) / 0.45, h, h - 0.1, h - 0.02, 0.8)
                        rows["graphs"].append((*entry, *measured, True))
                add_training(rows, (encoder, fold, one["head"], one["contexts"][0]), rng)
                if one["head"] == "ffn-gnn" and fold == 1:
                    near = ids[np.argsort(separation * label + noise)][:: max(1, scans // 60)]
                    pairs = [(a, b) for step in (1, 2, 3) for a, b in zip(near, near[step:], strict=False)]
                    rows["edges"] += [(encoder, fold, "ffn-gnn", *pair) for pair in pairs if rng.random() < 0.6]

    entries, splits, scored, probabilities = zip(*predictions, strict=True) if predictions else [()] * 4
    long = pd.DataFrame(list(entries), columns=COLUMNS["predictions"][:4])
    long = long.loc[long.index.repeat([len(split) for split in splits])].reset_index(drop=True)
    for name, parts in {"split": splits, "scan": scored, "probability": probabilities}.items():
        long[name] = np.concatenate(parts) if parts else []
    long["probabilities"] = [()] * len(long)
    cohort = CohortMetadata(
        fingerprint="f00dfeed",
        sources=[
            SourceMetadata(has_patients=True, name=name, licence="CC BY 4.0", simulated=simulated)
            for name in ("north", "south")
        ],
        found=scans + 14,
        left_out={"normal": 12, "unreadable": 2},
        duplicate_groups=5,
        classes=classes,
        organ=organ,
    )
    usual = {
        "name": "A synthetic study",
        "command": "bus run --data demo",
        "versions": {"bus-graph": "0.1.0", "torch": "2.9"},
        "encoders": dict.fromkeys(encoders, "A network that was never trained."),
    }
    return Comparison(
        facts=StudyMetadata(cohort=cohort, protocol=protocol, fold_names=fold_names, seed=seed, **(usual | facts)),
        scans=table,
        predictions=long,
        **{name: pd.DataFrame(own, columns=COLUMNS[name]) for name, own in rows.items()},
    )


def with_everything(comparison):
    """With a subgroup of the user's and the Dice of found lesions."""
    rng, ids = np.random.default_rng(0), comparison.scans["scan"]
    ages = [("Age (years)", scan, rng.choice(["9 to 50", "≥ 50", "under 9"]), ()) for scan in ids[20:]]
    tested = comparison.predictions.query("split == 'test'")[["encoder", "fold", "scan"]].drop_duplicates()
    return replace(
        comparison,
        subgroups=pd.DataFrame(ages, columns=COLUMNS["subgroups"]),
        dice=tested.assign(dice=rng.beta(5, 2, len(tested))),
    )


def with_classes(comparison, classes=("normal", "benign", "malignant"), positive="", separation=2.0, seed=0):
    """The same methods and folds on several classes. `separation` is a number, or has one for each encoder."""
    rng, scans, rows = np.random.default_rng(seed), comparison.scans, comparison.predictions
    group = pd.factorize(scans["group"])[0]
    labels, hardness = rng.integers(len(classes), size=len(scans))[group], rng.normal(size=(len(scans), len(classes)))
    scan = pd.Index(scans["scan"]).get_indexer(rows["scan"])
    gap = rows["encoder"].map(separation).to_numpy()[:, None] if isinstance(separation, dict) else separation
    noise = 0.8 * hardness[group[scan]] + 0.6 * rng.normal(size=(len(rows), len(classes)))
    probabilities = softmax(1.5 * (gap * np.eye(len(classes))[labels[scan]] + noise), axis=1)
    cohort = comparison.facts.cohort.model_copy(update={"classes": tuple(classes), "positive": positive})
    of_positive = probabilities[:, classes.index(cohort.target.positive)] if cohort.target.positive else np.nan
    return replace(
        comparison,
        facts=comparison.facts.model_copy(update={"cohort": cohort}),
        scans=scans.assign(label=labels),
        predictions=rows.assign(probability=of_positive, probabilities=list(map(tuple, probabilities))),
    )


def as_clips(comparison):
    """The scans of each group become the frames of one clip."""
    scans = comparison.scans
    return replace(comparison, scans=scans.assign(clip=scans["group"], frame=scans.groupby("group").cumcount()))


def rescored(comparison, where, probability):
    """With the predictions that match the query `where` replaced by `probability(label)`."""
    rows = comparison.predictions.merge(comparison.scans[["scan", "label"]], how="left")
    rows["probability"] = rows["probability"].mask(rows.eval(where), probability(rows["label"]))
    return replace(comparison, predictions=rows.drop(columns="label"))


def add_training(rows, entry, rng):
    encoder, fold, name, _ = entry
    if name in ("gcn", "ffn-gnn", "mlp"):
        for epoch in range(1, int(rng.integers(15, 30))):
            loss = 0.7 * 0.9**epoch
            rows["curves"].append((*entry, epoch, loss, loss + 0.2, 1 - loss / 2, 0.9 - loss / 2, 0.95 - loss / 2))
    trials = search(name, rng)
    merit = 0.8 + 0.1 * rng.random(len(trials))
    for number, (sampler, factor, params) in enumerate(trials):
        chosen = number == merit.argmax()
        state = "pruned" if sampler == "tpe" and number % 4 == 3 and not chosen else "complete"
        measures = (merit[number], merit[number] - 0.05, 20000 // (number + 1), 0.6 + 0.2 * rng.random())
        rows["trials"].append((encoder, fold, name, sampler, number, state, chosen, factor, params, *measures))
    if name == "gcn-tuned":
        rows["importances"] += [(encoder, fold, name, "k", 0.7), (encoder, fold, name, "dropout", 0.3)]
