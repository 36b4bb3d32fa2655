"""Every caution that a study, a report or a model can carry, with its wording."""

from bus_core.cautions import data, model, results, study
from bus_core.cautions.caution import Caution

__all__ = ["Caution", "data", "model", "results", "study"]
