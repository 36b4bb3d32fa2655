"""Cautions about how a study was run, and about earlier studies that its report joins or leaves out."""

from bus_core.cautions.caution import caution
from bus_core.utils.text import count, series


@caution("alert")
def labels_shuffled() -> str:
    return "The labels were randomly permuted as a control: every AUC should be near 0.5."


@caution("alert")
def few_training_masks(encoder: str, masks: int, scans: int) -> str:
    return f"{encoder} learns from masks, and {masks} of the {scans} scans have a usable one."


@caution("limit")
def ready_finder(masks: int) -> str:
    return (
        ("This encoder does not learn from the given masks. " if masks else "No scan has a mask. ")
        + "The lesion finder is that of ready:breast, which learned from breast scans of other hospitals. "
        "Check its outlines in errors.html."
    )


@caution("alert")
def pretrained_on_sources(encoder: str, sources: list[str]) -> str:
    return f"{encoder} was pretrained on {series(sources)}, so its figures on those scans are not independent."


@caution("alert")
def graph_without_edges(head: str, unit: str) -> str:
    return f"The graph of {head} has no edges, because no two scans are known to be of one {unit}."


@caution("limit")
def unlabelled_nodes(scans: int) -> str:
    return (
        f"{count(scans, 'scan')} without a label served as nodes of the graphs. Heads without a graph did not use them."
    )


@caution("alert")
def results_of_other_inputs(encoders: list[str]) -> str:
    return (
        f"Earlier results of {series(encoders)} are left out: the masks or columns that they used "
        "differ from this study's, or were not recorded. Run those encoders again."
    )


@caution("alert")
def results_of_other_embeddings(methods: list[str]) -> str:
    return (
        f"Earlier results of {series(methods)} are left out: the encoder's settings, code or device have "
        "changed since. Run those heads again."
    )


@caution("alert")
def earlier_results_shown(methods: list[str]) -> str:
    return f"This study did not finish {series(methods)}. The results of an earlier study are shown instead."


@caution("alert")
def option_outdated(option: str) -> str:
    return f"The sheet or the masks have changed since {option} was given. Give it again."


@caution("alert")
def unrelated_studies(studies: int) -> str:
    return f"Studies on other scans or folds are not part of this report ({studies} in the experiment)."
