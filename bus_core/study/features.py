"""The ten clinical features of a cohort, as a table."""

import pandas as pd

from bus_core.cache.arrays import ArrayCache
from bus_core.data.cohort import Cohort, with_masks
from bus_core.encoders.clinical import ClinicalFeatures
from bus_core.encoders.prepared import prepare_views, scan_table, view_keys
from bus_core.encoders.spec import view_folder


def measure_cohort(cohort: Cohort) -> tuple[Cohort, pd.DataFrame]:
    """The scans that have a mask, and a row of features for each."""
    cohort = with_masks(cohort, "measuring a lesion")
    prepare_views(cohort, {"clinical"})
    values = ArrayCache(view_folder("clinical")).stack(view_keys("clinical", scan_table(cohort)))["view"]
    return cohort, pd.DataFrame(values, columns=ClinicalFeatures._fields)
