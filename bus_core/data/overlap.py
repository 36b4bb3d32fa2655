# TEMPORARY: use fingerprints.TrainingFingerprints.
# ruff: noqa
# mypy: ignore-errors
from bus_core.data.fingerprints import EXACT, GROUP, NEAR, PATIENT, TrainingFingerprints
from bus_core.data.identity.groups import is_private

remember = lambda cohort, private_ids=True: TrainingFingerprints.of(cohort, private_ids).arrays
add_patients = lambda memory, keys: TrainingFingerprints(memory).with_patients(keys).arrays
add_scans = lambda memory, cohort: TrainingFingerprints(memory).with_scans(cohort).arrays
scan_ids = lambda memory: TrainingFingerprints(memory).scan_ids
has_seen = lambda memory, pixels, near=True: TrainingFingerprints(memory).has_seen(pixels, near)
leave_out_seen = lambda memory, cohort, sources=(): TrainingFingerprints(memory).leave_out_seen(cohort, sources)
