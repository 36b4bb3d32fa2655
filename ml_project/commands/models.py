import sys
from pathlib import Path

from bus_core.errors import BusError
from ml_project.commands.studies import show
from ml_project.options import SheetOptions, command_line, listed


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
        Set the threshold to reach this sensitivity on validation scans, instead of by Youden's index.
    minimum_auc
        The least validation AUC of a champion; 0.75 by default.
    allow_demo
        Let a model of simulated scans become the champion.
    force
        Make it the champion whatever the gates say.
    """
    given = {option: value for option, value in locals().items() if value is not None}

    from bus_core.model.request import Promotion

    request = Promotion.checked(given, "The options")

    from bus_core.model import promotion

    print(promotion.promote(request).summary)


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


def predict(model_uri: str, /, *scans: Path, mask: list[Path] | None = None, page: Path | None = None) -> None:
    """Score files or folders, and print a CSV.

    Parameters
    ----------
    model_uri
        Such as models:/NAME@champion.
    scans
        Images, DICOM included, or folders of them.
    mask
        The mask of a single scan, for a model that needs one. NAME_mask.png beside a scan is found by itself.
    page
        Also write this HTML page, with each scan's nearest training scans and where the encoder looked.
    """
    from bus_core.model.inputs import scans_in

    if page and page.suffix.lower() not in (".html", ".htm"):
        raise BusError(f"--page takes the name of the page to write, such as page.html, not {page}.")
    files = scans_in(scans, mask or ())

    from bus_core.model.predictor import load_model
    from bus_core.model.scoring import score_all, to_table
    from bus_core.utils.progress import say, track
    from bus_core.utils.safe_csv import write_csv

    predictor = load_model(model_uri)
    results = list(score_all(predictor, track(files.items(), "Scoring"), explain=bool(page)))
    table = to_table(predictor, results)
    table.insert(0, "file", [str(file) for file in files])
    if predictor.manifest.study.cohort.simulated:
        say("The model was trained on simulated scans.")
        table["simulated"] = True
    write_csv(table, sys.stdout)
    if page:
        from bus_core.model.page import write_explanation

        write_explanation(predictor, dict(zip(files, results, strict=True)), page)
        say(f"Page: {page.absolute()}")
    errors = [result for result in results if isinstance(result, BusError)]
    if len(errors) == len(results):
        raise errors[0]
    if errors:
        say(f"{len(errors)} of {len(results)} files could not be scored; the column `error` says why.")


def evaluate(
    model_uri: str,
    /,
    *,
    data: list[str],
    experiment: str = "",
    out: Path | None = None,
    sheet: SheetOptions | None = None,
) -> None:
    """Validate a frozen model on new data.

    Parameters
    ----------
    model_uri
        Such as models:/NAME@champion.
    data
        A dataset's name, a folder or a label sheet. Scans and patients known from training are left out.
    experiment
        The MLflow experiment.
    out
        The report's folder; reports/evaluation by default.
    """
    from bus_core.data.cohort import load_cohort

    sheet = sheet or SheetOptions()
    cohort = load_cohort(listed(data), sheet.columns, sheet.labels)

    from bus_core.model import evaluation

    show(evaluation.evaluate(model_uri, cohort, experiment=experiment, out=out, command=command_line(sys.argv[1:])))
