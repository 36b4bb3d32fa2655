"""What a user asks of a model: the typed settings behind the commands, the Python functions and Prefect's forms."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from bus_core.config import ClinicalOptions, DataOptions, Day, DeviceName, Experiment, StudyRun, as_list
from bus_core.utils.folders import expanded
from bus_core.utils.strict import Strict


class Registration(Strict):
    name: str = Field(pattern=r"^\w[\w.-]*$", max_length=200)
    """The registered model: letters, digits, dots, dashes and underscores."""
    experiment: Experiment = ""
    sensitivity: float | None = Field(None, gt=0, le=1)
    """The sensitivity for which the threshold is set; by default that of the study, or of the adapted model."""
    allow_demo: bool = False
    """Let a model of simulated scans become the champion."""
    force: bool = False
    """Make it the champion whatever the gates say."""


class Promotion(Registration):
    run: StudyRun = ""
    encoder: str = ""
    """The encoder; the best on validation scans if not given."""
    head: str = ""
    """The head; the best on validation scans if not given."""
    minimum_auc: float = Field(0.7, ge=0, le=1)
    """A champion's test AUC has a 95% interval that starts here or higher."""


class Inference(Strict):
    device: DeviceName = ""


class AdaptOptions(Inference, Registration, DataOptions):
    pass


class EvaluateOptions(Inference, ClinicalOptions, DataOptions):
    test_from: Day = None
    """Score only the scans from this day on. The data needs dates."""
    experiment: Experiment = ""


class PredictOptions(Inference, DataOptions):
    masks: Annotated[list[Path], BeforeValidator(as_list)] = Field([])
    """The mask of a single scan, for a model that needs one. NAME_mask.png beside a scan is found by itself."""
    box: str | list[float] = ""
    """A box around the lesion of a single scan, in pixels. It replaces the lesion finder."""
    values: dict[str, Any] = Field({})
    """Such as age=54, for a model that takes a column. A sheet that has the column wins."""
    together: bool = False
    """Give one answer for the views of each lesion. Scans of different patients or sites are never joined."""
    save_masks: Path | None = None
    """Write each found lesion into this folder, as NAME_found.png."""
    page: Path | None = None
    """Also write this HTML page, with each scan, its lesion and its class map."""
    show_training: bool = False
    """Also picture and name the nearest training scans on the page. They are other patients' data."""

    @field_validator("page")
    @classmethod
    def _html(cls, page: Path | None) -> Path | None:
        if page and page.suffix.lower() not in (".html", ".htm"):
            raise ValueError("give the name of the page to write, such as page.html")
        return page and expanded(page)
