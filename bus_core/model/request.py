"""What a user asks of `bus promote`: one typed model behind the command and the Prefect form."""

from pydantic import Field

from bus_core.utils.strict import Strict


class Promotion(Strict):
    name: str = Field(pattern=r"^\w[\w.-]*$", max_length=200)
    """The registered model: letters, digits, dots, dashes and underscores."""
    experiment: str = ""
    """The MLflow experiment."""
    run: str = ""
    """The id of a study's run, to choose among its scans and folds instead of the latest study's."""
    encoder: str = ""
    """The encoder; the best on validation scans if not given."""
    head: str = ""
    """The head; the best on validation scans if not given."""
    sensitivity: float | None = Field(None, gt=0, le=1)
    """Set the threshold to reach this sensitivity on validation scans, instead of by Youden's index."""
    minimum_auc: float = Field(0.75, ge=0, le=1)
    """The least validation AUC of a champion; 0.75 by default."""
    allow_demo: bool = False
    """Let a model of simulated scans become the champion."""
    force: bool = False
    """Make it the champion whatever the gates say."""
