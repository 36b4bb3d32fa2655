"""Cautions about a registered model and its evaluation on new scans."""

import re
from shlex import quote

from bus_core.cautions.caution import Caution, caution
from bus_core.utils.text import count, series


def _named(sources: list[str]) -> str:
    return series(re.sub(r"^own data\b", "an unnamed collection", source) for source in sources)


@caution("limit")
def inherited(original: Caution) -> str:
    return f"From the study that trained it: {Caution.model_validate(original)}"


@caution("limit")
def adapted_to_one_hospital() -> str:
    return "The calibration and the threshold hold for the hospital that the model was adapted to."


@caution("limit")
def scans_counted_as_patients(scans: int, sources: list[str]) -> str:
    return (
        f"{count(scans, 'scan')} of {series(sources)} without a patient id are counted as one patient each. "
        "If a patient has several, the figures and the numbers of cases are too high."
    )


@caution("alert")
def threshold_unreliable(reason: str) -> str:
    return f"The threshold is unreliable: {reason}."


@caution("limit")
def threshold_from_one_source() -> str:
    return (
        "The threshold was not checked on a source left out. Expect a lower sensitivity at another hospital, "
        "and set the threshold there with `bus adapt`."
    )


@caution("limit")
def encoder_knew_sources(learned_from: str) -> str:
    return (
        "To set the threshold, sources were left out of the head's training only. The encoder had learned from their "
        f"{learned_from}, so the figures on those sources may be too good. Check the threshold at a new hospital with "
        "`bus evaluate`."
    )


@caution("alert")
def no_training_record() -> str:
    return (
        "The model has no record of its training scans, so they and their patients could not be left out. "
        "If these data hold any of them, the scores are too high."
    )


@caution("alert")
def far_below_chance(auc: str, negative: str, positive: str) -> str:
    return (
        f"The model is far below chance on these labels: its AUC is {auc}. Check whether {negative} and {positive} "
        f"are swapped. If 0 means {positive} in the sheet, add --label {quote(f'0={positive}')} "
        f"--label {quote(f'1={negative}')}."
    )


@caution("alert")
def model_trained_on(sources: list[str], adapted_to: list[str], seen: int | None) -> str:
    """`seen` counts the scans that were left out as known to the model. It is None without a training record."""
    text = f"The model was trained on {_named(sources)}"
    text += f", and adapted to {_named(adapted_to)}." if adapted_to else "."
    if seen:
        text += f" {seen} scans here are training scans, copies of them or of the same patients, and are left out."
    elif seen == 0:
        text += " No scan here is a training scan, a copy of one or of a patient known from training."
    return text


@caution("alert")
def model_simulated() -> str:
    return "The model was trained on simulated scans."


@caution("alert")
def unfamiliar_scans(scans: int, total: int) -> str:
    return f"{scans} of the {total} scans are unlike any training scan. They are included."


@caution("alert")
def scans_without_lesion(scans: int, total: int) -> str:
    return f"{scans} of the {total} scans show no lesion that the model can find. They are included."


@caution("alert")
def sensitivity_in_use(sensitivity: str, positive: str) -> str:
    return (
        f'Some {positive} scans get "no lesion found" or no decision. If those count as missed, the sensitivity is '
        f"{sensitivity}."
    )


@caution("limit")
def lesion_cut_unreliable(cases: int, needed: int, positive: str) -> str:
    return (
        f'The cut for "no lesion found" needs {needed} {positive} cases to be set on, and there were {cases}. '
        "It was set on all lesions, and may lose more than 2% of new cases."
    )


@caution("alert")
def lesion_step(figures: dict[str, str]) -> str:
    return (
        'The model says "no lesion found" below a cut of its lesion score. The other figures use the scores of those '
        f"scans all the same. Of this step: {'; '.join(f'{name} {value}' for name, value in figures.items())}."
    )


@caution("alert")
def positives_without_verdict(scans: int, total: int, positive: str) -> str:
    return (
        f'{scans} of the {total} local {positive} scans get "no lesion found" or no decision. The figures use their '
        "scores all the same, so the sensitivity in use is lower."
    )
