"""The ten clinical features of a cohort, as a table."""

import pandas as pd

from bus_core.cache.arrays import ArrayCache
from bus_core.data.cohort import Cohort, with_masks
from bus_core.encoders.clinical import ClinicalFeatures
from bus_core.encoders.prepared import input_keys, prepare_inputs, scan_table
from bus_core.encoders.preprocessing import Preprocessing


def measure_cohort(cohort: Cohort) -> tuple[Cohort, pd.DataFrame]:
    """The scans that have a mask, and a row of features for each."""
    cohort = with_masks(cohort, "measuring a lesion")
    step = Preprocessing("clinical")
    prepare_inputs(cohort, [step])
    values = ArrayCache(step.folder).stack(input_keys(step, scan_table(cohort)))["input"]
    return cohort, pd.DataFrame(values, columns=ClinicalFeatures._fields)
