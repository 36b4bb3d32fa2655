"""The ten clinical features of a cohort, as a table."""

import pandas as pd

from bus_core.cache.arrays import ArrayCache
from bus_core.data.cohort import Cohort, with_masks
from bus_core.encoders.inputs.prepared import prepare_inputs, scan_table
from bus_core.encoders.inputs.steps import Measurement
from bus_core.segmentation.measurements import ClinicalFeatures


def measure_cohort(cohort: Cohort) -> tuple[Cohort, pd.DataFrame]:
    """The scans that have a mask, and a row of features for each."""
    cohort = with_masks(cohort, "measuring a lesion")
    step = Measurement("clinical")
    prepare_inputs(cohort, [step])
    values = ArrayCache(step.folder).stack(step.keys(scan_table(cohort)))["input"]
    return cohort, pd.DataFrame(values, columns=ClinicalFeatures._fields)
