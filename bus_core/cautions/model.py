"""Cautions about a registered model and its evaluation on new scans, and the objections of the gates."""

from shlex import quote

from bus_core.cautions.caution import Caution, caution
from bus_core.utils.text import count, series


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
def too_few_cases(sensitivity: float, needed: int | None, cases: int, positive: str) -> str:
    """The clause that `threshold_unreliable` and `threshold_unsupported` share."""
    if needed is None:
        return "no number of cases can support a sensitivity of 100%"
    return (
        f"a sensitivity of {100 * sensitivity:g}% needs at least {needed} {positive} cases to set the threshold on, "
        f"and there are {cases}"
    )


@caution("alert")
def threshold_unreliable(reason: Caution) -> str:
    return f"The threshold is unreliable: {Caution.model_validate(reason)}."


@caution("limit")
def threshold_from_one_source() -> str:
    return (
        "The threshold was not checked on a source left out. Expect a lower sensitivity at another hospital, "
        "and set the threshold there with `bus adapt`."
    )


@caution("limit")
def threshold_without_variants() -> str:
    return (
        "The study's run holds no variants of its scans, so the heads that set the threshold were trained without "
        "them. Repeat the study, and promote again."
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
    text = f"The model was trained on {series(sources)}"
    text += f", and adapted to {series(adapted_to)}." if adapted_to else "."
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


# The objections of the gates. Each completes "It is not the champion: ...".


@caution("alert")
def rolled_back() -> str:
    return "it was rolled back. Pass --force to make it the champion all the same."


@caution("alert")
def weights_rolled_back(version: str) -> str:
    return f"its weights were rolled back, as version {version}. Pass --force to make it the champion all the same."


@caution("alert")
def replaced_before(version: str) -> str:
    return f"it was the champion before, as version {version}, and was replaced. Pass --force to bring it back."


@caution("alert")
def demo_not_allowed() -> str:
    return "it was trained on simulated scans. Pass --allow-demo if you mean it."


@caution("alert")
def plugin_unchecked() -> str:
    return (
        "its encoder is a plug-in, and the study's scans are not here to check that it repeats their scores. "
        "Promote it in the project that ran the study, or pass --force."
    )


@caution("alert")
def too_little_evidence(groups: int, label: str, needed: int) -> str:
    return (
        f"there is too little evidence. It was tested on {count(groups, f'{label} group')} (patients, where they are "
        f"known), and a champion needs {needed} of each class. Add patients, or pass --force."
    )


@caution("alert")
def no_test_auc() -> str:
    return "no test fold has both classes, so it has no test AUC. Choose other folds, or pass --force."


@caution("alert")
def auc_below_minimum(auc: str, minimum: float) -> str:
    return f"the lower bound of its test AUC, {auc}, is below the minimum of {minimum} (--minimum-auc)."


@caution("alert")
def threshold_unsupported(reason: Caution) -> str:
    return f"{Caution.model_validate(reason)}. Add patients, ask for less with --sensitivity, or pass --force."


@caution("alert")
def patient_ids_elsewhere() -> str:
    return (
        "its patients' ids stay in the folder in which its study ran, so `bus evaluate` could not leave them out. "
        "Promote it there, or repeat the study here (its jobs are reused), or pass --force."
    )


@caution("alert")
def champion_not_comparable(version: str) -> str:
    return (
        f"the champion, version {version}, was validated on other scans or folds. "
        "Compare the two with `bus evaluate`, then pass --force or move the alias."
    )


@caution("alert")
def champion_needs_no_masks(version: str) -> str:
    return f"it needs masks, and the champion, version {version}, does not. Pass --force if its users have them."


@caution("alert")
def champion_is_better(version: str, auc: float) -> str:
    return f"the champion, version {version}, has a higher validation AUC ({auc:.3f})."


@caution("alert")
def champion_in_use(name: str, version: str) -> str:
    return (
        f"{name} has a champion, version {version}, which other hospitals may use. "
        "Pass --force to replace it, or choose another --name."
    )


@caution("alert")
def parent_below_chance(auc: str) -> str:
    return f"its parent's local AUC, {auc}, is below chance. Check that the labels are not swapped."


@caution("alert")
def local_auc_near_chance(auc: str) -> str:
    return f"its local AUC, {auc}, may be no better than chance. Add patients, or train on local scans."
