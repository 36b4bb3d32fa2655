"""What a user asks of `bus promote`, `adapt` and `evaluate`: typed settings behind the commands and Prefect's form."""

from datetime import date

from pydantic import Field

from bus_core.config import ClinicalOptions, DataOptions
from bus_core.utils.strict import Strict


class Registration(Strict):
    name: str = Field(pattern=r"^\w[\w.-]*$", max_length=200)
    """The registered model: letters, digits, dots, dashes and underscores."""
    experiment: str = ""
    """The MLflow experiment."""
    sensitivity: float | None = Field(None, gt=0, le=1)
    """The sensitivity for which the threshold is set; 0.9 by default."""
    allow_demo: bool = False
    """Let a model of simulated scans become the champion."""
    force: bool = False
    """Make it the champion whatever the gates say."""


class Promotion(Registration):
    run: str = ""
    """The id of a study's run, to choose among its scans and folds instead of the latest study's."""
    encoder: str = ""
    """The encoder; the best on validation scans if not given."""
    head: str = ""
    """The head; the best on validation scans if not given."""
    minimum_auc: float = Field(0.7, ge=0, le=1)
    """A champion's test AUC has a 95% interval that starts here or higher; 0.7 by default."""


class AdaptOptions(Registration, DataOptions):
    device: str = ""


class EvaluateOptions(ClinicalOptions, DataOptions):
    experiment: str = ""
    """The MLflow experiment."""
    device: str = ""
    test_from: date | None = None
    """Score only the scans from this day on."""
