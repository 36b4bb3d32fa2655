"""The commands that make and use models."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bus_core
from bus_core.config import listed
from bus_core.errors import BusError
from bus_core.model.request import AdaptOptions, EvaluateOptions, PredictOptions, Promotion
from ml_project.commands.studies import show
from ml_project.options import command_line, options_of

if TYPE_CHECKING:
    from bus_core.model.predictor import Predictor


@options_of(Promotion)
def promote(**options: Any) -> None:
    Promotion.checked(options, "The options")  # Before the slow imports.
    print(bus_core.promote(**options).summary)


def rollback(*, name: str) -> None:
    """
    Args:
        name: The registered model.
    """
    print(f"Version {bus_core.rollback(name)} is the champion of {name} again.")


@options_of(PredictOptions, hide=("classes", "organ", "patient_ids"))
def predict(model_uri: str, /, *scans: Path, **options: Any) -> None:
    """
    Args:
        model_uri: Such as models:/NAME@champion.
        scans: Images, DICOM included, folders of them, or a sheet with the column `file`.
    """
    if not scans:
        raise BusError("No scan was given. Write files or folders after the model's URI.")
    model = _load(model_uri, PredictOptions.checked(options, "The options").device)
    table = bus_core.predict(model, scans, **options)

    from bus_core.utils.safe_csv import write_csv

    write_csv(table, sys.stdout)
    if table["probability"].isna().all():
        raise BusError(table["error"][0])


@options_of(EvaluateOptions, hide=("sensitivity",))
def evaluate(model_uri: str, /, *, data: list[str], out: Path | None = None, **options: Any) -> None:
    """
    Args:
        model_uri: Such as models:/NAME@champion.
        data: A dataset's name, a folder or a label sheet. Scans and patients known from training are left out.
            If the sheet has a split column, only its test scans are scored.
        out: The report's folder; reports/evaluation by default.
    """
    show(bus_core.evaluate(model_uri, listed(*data), out=out, command=command_line(sys.argv[1:]), **options))


@options_of(AdaptOptions)
def adapt(model_uri: str, /, *, data: list[str], **options: Any) -> None:
    """
    Args:
        model_uri: Such as models:/NAME@champion.
        data: A folder or a label sheet of local scans. About 50 patients are a good start.
    """
    print(bus_core.adapt(model_uri, listed(*data), **options).summary)


def _load(uri: str, device: str) -> "Predictor":
    """`load_model` for a fresh process, in which imports take most of the time."""
    from bus_core.runtime import Device
    from bus_core.tracking.download import fetching_model

    with fetching_model(uri) as fetched:
        chosen = Device.choose(device)
        from bus_core.model.predictor import Predictor

        return Predictor(*fetched(), device=chosen)
