"""One function for each command. Each imports the library when it runs, so that its `--help` is quick."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import bus_core
from bus_core.config import PRESETS, DataOptions, ReportOptions, StudyConfig, listed, read_study
from bus_core.errors import BusError
from bus_core.model.request import AdaptOptions, EvaluateOptions, Inference, PredictOptions, Promotion
from bus_core.utils.folders import READY
from ml_project.options import command_line, options_of

if TYPE_CHECKING:
    from bus_core.model.predictor import Predictor
    from bus_core.reporting.build import Report

Study = Annotated[str, Parameter(help=f"A YAML file, or one of {', '.join(PRESETS)}. Other options override it.")]
Out = Annotated[Path | None, Parameter(help="The report's folder; reports/EXPERIMENT by default.")]
ModelUri = Annotated[str, Parameter(help=f"Such as models:/NAME@champion, or {READY}, the model that ships.")]
Encoder = Annotated[str, Parameter(help="An encoder, which is used frozen.", show_default=True)]
Device = Annotated[str, Parameter(help=Inference.model_fields["device"].description)]
Port = Annotated[int, Parameter(help="A port on this machine.", show_default=True)]


@options_of(StudyConfig)
def run(*, study: Study = "", out: Out = None, **options: Any) -> None:
    _conduct(_config(study, options), out)


@options_of(StudyConfig)
def tune(*, study: Study = "", trials: int = 50, out: Out = None, **options: Any) -> None:
    """
    Args:
        trials: Trials for each encoder, head and fold; 50 by default.
    """
    from bus_core.heads.spec import with_search

    _conduct(with_search(_config(study, options), trials), out)


@options_of(ReportOptions)
def report(*, out: Out = None, **options: Any) -> None:
    show(bus_core.report(out, launcher=_launcher(), **options))


@options_of(ReportOptions)
def export(*, out: Path, **options: Any) -> None:
    """
    Args:
        out: The folder to write. `bus_core.load_graph` reads it.
    """
    print(bus_core.export(out, **options))


@options_of(DataOptions)
def inspect(*data: str, out: Path = Path("reports/inspection"), **options: Any) -> None:
    """
    Args:
        data: demo (the default), a dataset's name, a folder or a label sheet.
        out: The folder for scans.csv and audit.html; reports/inspection by default.
    """
    print(bus_core.inspect(listed(*data) or "demo", out, **options))


@options_of(DataOptions)
def split(*data: str, out: Path, test: float = 0.2, seed: int = 0, **options: Any) -> None:
    """
    Args:
        data: A dataset's name, a folder or a label sheet.
        out: The new sheet, a .csv file. It gets the column `split`.
        test: The share of the scans that goes into the test set; 0.2 by default.
        seed: Decides which patients are drawn; 0 by default.
    """
    print(bus_core.lock_test_set(_given(data), out, test, seed, **options))


def fetch(name: str, /) -> None:
    """
    Args:
        name: busi, breast-lesions-usg, bus-uclm, bus-uc, bus-bra, us3m, qamebi, hover-trans or breast-bus.
    """
    print(bus_core.fetch(name))


@options_of(DataOptions)
def features(*data: str, out: Path = Path("reports/features"), **options: Any) -> None:
    """
    Args:
        data: demo (the default), a dataset's name, a folder or a label sheet, with masks.
        out: The folder for features.csv, statistics.csv and index.html; reports/features by default.
    """
    print(bus_core.features(listed(*data) or "demo", out, **options))


@options_of(DataOptions)
def embed(
    *data: str, encoder: Encoder = "dinov2", out: Path = Path("embeddings.csv"), device: Device = "", **options: Any
) -> None:
    """
    Args:
        data: A dataset's name, a folder or a sheet. Labels are not needed.
        out: A .csv or .parquet file; embeddings.csv by default.
    """
    print(bus_core.embed(_given(data), out, encoder, device, **options))


@options_of(DataOptions)
def suggest(
    *data: str,
    count: int = 20,
    encoder: Encoder = "dinov2",
    out: Path = Path("label-first.csv"),
    device: Device = "",
    **options: Any,
) -> None:
    """
    Args:
        data: A folder or a sheet with scans that have no label.
        count: How many scans to choose; 20 by default.
        out: The sheet to fill in; label-first.csv by default.
    """
    print(bus_core.suggest(_given(data), count, out, encoder, device, **options))


def cache(*, clear: list[str] | None = None) -> None:
    """
    Args:
        clear: A section that this command lists, or all. Downloaded datasets stay.
    """
    from bus_core.cache.clearing import SECTIONS
    from bus_core.cache.files import cache_dir

    bus_core.clear_cache(*listed(*clear or ()))
    print(cache_dir())
    for section, size in bus_core.cache_usage().items():
        print(f"  {section:<11}{size / 1e6:>10,.1f} MB  {SECTIONS.get(section, 'downloaded datasets and the demo')}")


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


@options_of(PredictOptions, hide=("classes", "positive", "organ", "patient_ids"))
def predict(model_uri: ModelUri, /, *scans: Path, **options: Any) -> None:
    """
    Args:
        scans: Images, DICOM included, folders of them, or a sheet with the column `file`.
    """
    if not scans:
        raise BusError("No scan was given. Write files or folders after the model's URI.")
    model = _load(model_uri, PredictOptions.checked(options, "The options").device)
    table = bus_core.predict(model, scans, **options)

    from bus_core.utils.safe_csv import write_csv

    write_csv(table, sys.stdout)
    if table["error"].astype(bool).all():
        raise BusError(table["error"][0])


@options_of(EvaluateOptions, hide=("sensitivity",))
def evaluate(model_uri: ModelUri, /, *, data: list[str], out: Path | None = None, **options: Any) -> None:
    """
    Args:
        data: A dataset's name, a folder or a label sheet. Scans and patients known from training are left out.
            If the sheet has a split column, only its test scans are scored.
        out: The report's folder; reports/evaluation by default.
    """
    show(bus_core.evaluate(model_uri, listed(*data), out=out, command=command_line(sys.argv[1:]), **options))


@options_of(AdaptOptions)
def adapt(model_uri: ModelUri, /, *, data: list[str], **options: Any) -> None:
    """
    Args:
        data: A folder or a label sheet of local scans. About 50 patients are a good start.
    """
    print(bus_core.adapt(model_uri, listed(*data), **options).summary)


def ui(*, mlflow_port: Port = 5000, prefect_port: Port = 4200) -> None:
    from flows.embedded import run_services

    run_services(mlflow_port, prefect_port)


def serve() -> None:
    from flows.deployments import serve_deployments

    serve_deployments([read_study(name) for name in PRESETS])


@options_of(Inference)
def app(model_uri: ModelUri = READY, /, *, port: Port = 7860, **options: Any) -> None:
    from ml_project.app import server

    server.serve(bus_core.load_model(model_uri, **options), port)


def _given(data: tuple[str, ...]) -> list[str]:
    if not (sources := listed(*data)):
        raise BusError("No data was given. Write a folder or a sheet after the command.")
    return sources


def _config(study: str, options: dict[str, Any]) -> StudyConfig:
    return (read_study(study) if study else StudyConfig()).overridden(**options)


def show(report: "Report") -> None:
    from rich.console import Console

    from bus_core.reporting.terminal import results_table

    Console(width=None if sys.stdout.isatty() else 160).print(results_table(report.comparison, report.page.parent))
    print(f"Run: {report.run_id}\nReport: {report.page}")
    if (mistakes := report.page.with_name("errors.html")).exists():
        print(f"Misclassified scans: {mistakes}")


def _conduct(config: StudyConfig, out: Path | None) -> None:
    from bus_core.study.study import JobsFailed
    from flows.run import run_study

    try:
        show(run_study(config, out, command_line(sys.argv[1:]), _launcher()))
    except JobsFailed as failure:
        show(failure.report)
        raise


def _launcher() -> str:
    """The run that `mlflow run` opened. Left in the environment, MLflow would hand it to the first job."""
    return os.environ.pop("MLFLOW_RUN_ID", "")


def _load(uri: str, device: str) -> "Predictor":
    """`load_model` for a fresh process, in which imports take most of the time."""
    from bus_core.runtime import Device
    from bus_core.tracking.download import fetching_model

    with fetching_model(uri) as fetched:
        chosen = Device.choose(device)
        from bus_core.model.predictor import Predictor

        return Predictor(*fetched(), device=chosen)
