import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bus_core.errors import BusError
from ml_project.commands.studies import show
from ml_project.options import ComparisonOptions, SheetOptions, command_line, listed

if TYPE_CHECKING:
    from bus_core.model.predictor import Predictor


def promote(
    *,
    name: str,
    experiment: str = "",
    encoder: str = "",
    head: str = "",
    run: str = "",
    sensitivity: float | None = None,
    minimum_auc: float | None = None,
    allow_demo: bool = False,
    force: bool = False,
) -> None:
    """Register a study's best model, and make it the champion if it passes the gates.

    Parameters
    ----------
    name
        The registered model.
    experiment
        The MLflow experiment.
    encoder
        The encoder; the best on validation scans if not given.
    head
        The head; the best on validation scans if not given.
    run
        The id of a study's run, to choose among its scans and folds instead of the latest study's.
    sensitivity
        The sensitivity for which the threshold is set; by default the study's, which is 0.9 unless it was set.
    minimum_auc
        A champion's test AUC has a 95% interval that starts here or higher; 0.7 by default.
    allow_demo
        Let a model of simulated scans become the champion.
    force
        Make it the champion whatever the gates say.
    """
    given = {option: value for option, value in locals().items() if value is not None}

    from bus_core.model.request import Promotion

    Promotion.checked(given, "The options")  # Before the slow imports.

    from bus_core.model import promotion

    print(promotion.promote(**given).summary)


def rollback(*, name: str) -> None:
    """Give the alias `champion` back to the version that had it before.

    Parameters
    ----------
    name
        The registered model.
    """
    from bus_core.tracking.registry import Registry
    from bus_core.tracking.tracker import connect_server

    tracker = connect_server()
    with tracker.explaining():
        print(f"Version {Registry(tracker, name).roll_back()} is the champion of {name} again.")


def predict(
    model_uri: str,
    /,
    *scans: Path,
    mask: list[Path] | None = None,
    box: str = "",
    value: list[str] | None = None,
    together: bool = False,
    save_masks: Path | None = None,
    page: Path | None = None,
    show_training: bool = False,
    device: str = "",
) -> None:
    """Score files or folders, and print a CSV.

    Parameters
    ----------
    model_uri
        Such as models:/NAME@champion.
    scans
        Images, DICOM included, folders of them, or a sheet with the column `file`.
    mask
        The mask of a single scan, for a model that needs one. NAME_mask.png beside a scan is found by itself.
    box
        X0,Y0,X1,Y1: a box around the lesion of a single scan, in pixels. It replaces the lesion finder.
    value
        NAME=VALUE, such as age=54, for a model that takes a column. A sheet that has the column wins.
    together
        Give one answer for the views of each lesion. Scans of different patients or sites are never joined.
    save_masks
        Write each found lesion into this folder, as NAME_found.png.
    page
        Also write this HTML page, with each scan, its lesion and where the encoder looked.
    show_training
        Also picture and name the nearest training scans on the page. They are other patients' data.
    device
        cpu, cuda, cuda:1 or mps.
    """
    if not scans:
        raise BusError("No scan was given. Write files or folders after the model's URI.")
    if faulty := [pair for pair in value or () if "=" not in pair]:
        raise BusError(f"--value takes a name and a value, as in age=54, not {faulty[0]!r}.")

    from bus_core.model.predict_options import PredictOptions

    options: dict[str, Any] = {
        "masks": mask or [],
        "box": box,
        "values": dict(pair.split("=", 1) for pair in value or ()),
    }
    options |= {"together": together, "save_masks": save_masks, "page": page, "show_training": show_training}
    PredictOptions.checked(options, "The options")  # Before the slow imports.
    model = _load(model_uri, device)

    from bus_core.model import predicting
    from bus_core.utils.safe_csv import write_csv

    table = predicting.predict(model, scans, **options)
    write_csv(table, sys.stdout)
    if table["probability"].isna().all():
        raise BusError(table["error"][0])


def evaluate(
    model_uri: str,
    /,
    *,
    data: list[str],
    test_from: str | None = None,
    experiment: str = "",
    device: str = "",
    out: Path | None = None,
    sheet: SheetOptions | None = None,
    comparison: ComparisonOptions | None = None,
) -> None:
    """Validate a frozen model on new data.

    Parameters
    ----------
    model_uri
        Such as models:/NAME@champion.
    data
        A dataset's name, a folder or a label sheet. Scans and patients known from training are left out.
        If the sheet has a split column, only its test scans are scored.
    test_from
        Score only the scans from this day on, written as 2024-03-01. Needs a date column.
    experiment
        The MLflow experiment.
    device
        cpu, cuda, cuda:1 or mps.
    out
        The report's folder; reports/evaluation by default.
    """
    options = (sheet or SheetOptions()).given() | (comparison or ComparisonOptions()).given()
    options |= {"test_from": test_from, "experiment": experiment, "device": device}

    from bus_core.model import evaluation

    show(evaluation.evaluate(model_uri, listed(data), out=out, command=command_line(sys.argv[1:]), **options))


def adapt(
    model_uri: str,
    /,
    *,
    data: list[str],
    name: str,
    sensitivity: float | None = None,
    experiment: str = "",
    device: str = "",
    allow_demo: bool = False,
    force: bool = False,
    sheet: SheetOptions | None = None,
) -> None:
    """Fit a model to your hospital from some labelled scans, and register the result.

    Parameters
    ----------
    model_uri
        Such as models:/NAME@champion.
    data
        A folder or a label sheet of local scans. About 50 patients are a good start.
    name
        The registered model that gets the new version.
    sensitivity
        The sensitivity for which the threshold is set; 0.9 by default.
    experiment
        The MLflow experiment.
    device
        cpu, cuda, cuda:1 or mps.
    allow_demo
        Let a model of simulated scans become the champion.
    force
        Make it the champion whatever the gates say.
    """
    options = {"sensitivity": sensitivity, "experiment": experiment, "device": device}
    options |= {"allow_demo": allow_demo, "force": force, **(sheet or SheetOptions()).given()}

    from bus_core.model import adaptation

    print(adaptation.adapt(model_uri, listed(data), name=name, **options).summary)


def _load(uri: str, device: str) -> "Predictor":
    """`load_model` for a fresh process, in which imports take most of the time."""
    from bus_core.encoders.device import use_device
    from bus_core.tracking.download import fetching_model

    with fetching_model(uri) as fetched:
        use_device(device)
        from bus_core.model.predictor import Predictor

        return Predictor(*fetched())
