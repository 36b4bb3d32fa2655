"""Cautions about the scans, their patients and their splits."""

from bus_core.cautions.caution import caution
from bus_core.utils.text import count, series


@caution("limit")
def versions_of_pictures(scans: int, pictures: int) -> str:
    return (
        f"{scans:,} scans are near-duplicates or augmented versions of {count(pictures, 'picture')}. The versions of "
        "a picture stay on one side of each split, and a test set counts every version that it holds."
    )


@caution("limit")
def remark_on_scans(remark: str, advice: str, scans: int) -> str:
    return f"There is {remark} in {count(scans, 'scan')}. {advice}"


@caution("limit")
def rounded_patient_ids(scans: int) -> str:
    return (
        f"The patient ids of {count(scans, 'scan')} are damaged: a spreadsheet has rounded them to scientific "
        "notation. Scans with equal rounded ids stay together, but are not known to be of one patient."
    )


@caution("limit")
def undecided_patient_ids(ids: int, sources: list[str]) -> str:
    return (
        f"The sources {series(sources)} have {count(ids, 'patient id')} in common. Scans with equal ids stay on one "
        "side of each split, but count as different patients. To decide this, add `--patient-ids shared` or "
        "`--patient-ids per-source`."
    )


@caution("limit")
def patient_ids_per_source(ids: int, sources: list[str]) -> str:
    return (
        f"The sources {series(sources)} have {count(ids, 'patient id')} in common. By `--patient-ids per-source`, "
        "equal ids are different patients. If they are the same people, the scores are too high."
    )


@caution("limit")
def source_of_training(sources: list[str]) -> str:
    return (
        f"The model was trained on {series(sources)} too, so scans with a known patient id are left out there. "
        "If this is another hospital, give it another name in a `source` column."
    )


@caution("alert")
def training_patients_unknown() -> str:
    return (
        "The model was registered without the ids of its training patients, so it recognises only their pictures. "
        "If these data hold other scans of the same patients, the scores are too high."
    )


@caution("alert")
def split_column_unused(protocol: str) -> str:
    return f"The split that the data's columns or folders give is not used, because the protocol is {protocol}."


@caution("alert")
def own_split_unused() -> str:
    return "The data comes with a split of its own, which is not used. `--protocol given` uses it."


@caution("alert")
def fold_column_unused() -> str:
    return "The `split` column names the test set, so the `fold` column is not used."


@caution("alert")
def tested_by_date() -> str:
    return "The test set is chosen by date, so the split that the data's columns or folders give is not used."


@caution("alert")
def validation_is_tested() -> str:
    return "No scan is marked as test, so the validation scans are tested. Validation is drawn from the training scans."


@caution("alert")
def several_test_sets(names: list[str]) -> str:
    return f"The main figures pool {series(names)}. The results by `test set` give the figure of each."


@caution("alert")
def folds_renumbered(names: list[str]) -> str:
    return f"Folds 1 to {len(names)} are the given folds {series(names, most=12)}, in that order."


@caution("alert")
def never_tested(scans: int) -> str:
    return f"Never tested, because they have no fold: {count(scans, 'scan')}."


@caution("alert")
def left_out_of_folds(scans: dict[str, int]) -> str:
    parts = [f"{count(number, 'scan')} when {fold} is tested" for fold, number in scans.items()]
    return f"Left out of training, because of the same patient id or picture as a test scan: {series(parts, 12)}."


@caution("alert")
def left_out_of_side(side: str, scans: int, patients: int, reason: str) -> str:
    of_whom = f" of {count(patients, 'patient')}" if patients else ""
    return f"Left out of {side}: {count(scans, 'scan')}{of_whom} with the {reason}."


@caution("alert")
def left_out_of_split(scans: int, reason: str) -> str:
    return f"Left out, {reason}: {count(scans, 'scan')}."


@caution("alert")
def opposite_labels_in_test(sets: int) -> str:
    return f"The test set is kept whole, with {count(sets, 'set')} of near-duplicates that have opposite labels."
