"""The ten clinical features of a cohort, as a table."""

import pandas as pd

from bus_core.data.cohort import Cohort
from bus_core.encoders.clinical import ClinicalFeatures
from bus_core.encoders.prepared import prepare_views, scan_table, view_keys
from bus_core.encoders.spec import view_shelf
from bus_core.shelf import Shelf
from bus_core.study.plan import with_masks


def measure_cohort(cohort: Cohort) -> tuple[Cohort, pd.DataFrame]:
    """The scans that have a mask, and a row of features for each."""
    cohort = with_masks(cohort, "measuring a lesion")
    prepare_views(cohort, {"clinical"})
    values = Shelf(view_shelf("clinical")).stack(view_keys("clinical", scan_table(cohort)))["view"]
    return cohort, pd.DataFrame(values, columns=ClinicalFeatures._fields)
