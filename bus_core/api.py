"""The public functions that join several packages. Each imports what it needs when it is called, to start quickly."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bus_core.config import DataOptions, ReportOptions, StudyConfig, read_study
from bus_core.errors import explaining_os_errors
from bus_core.utils.folders import expanded

if TYPE_CHECKING:
    from bus_core.reporting.build import Report

AnyPath = str | os.PathLike[str]
Data = AnyPath | Sequence[AnyPath]


@explaining_os_errors()
def inspect(data: Data = "demo", out: AnyPath = "reports/inspection", **options: Any) -> str:
    """Read and audit data without training: duplicates, conflicting labels, bad files and masks.

    Args:
        data: `demo`, a public dataset's name, a folder or a label sheet; or a list of those.
        out: The folder for `scans.csv` and `audit.html`.
        **options: How the data is read, as in `load_cohort`.

    Returns:
        The summary that `bus inspect` prints.

    Example:
        print(inspect("clinic/labels.xlsx", out="audit", columns={"label": "Befund"}))
    """
    from bus_core.reporting.pages.audit import page

    return page.inspect(data, expanded(out), DataOptions.checked(options, "The options"))


@explaining_os_errors()
def features(data: Data = "demo", out: AnyPath = "reports/features", **options: Any) -> str:
    """Measure the ten clinical features of each lesion, and test how each differs between the classes.

    Args:
        data: `demo`, a public dataset's name, a folder or a label sheet, with masks; or a list of those.
        out: The folder for `features.csv` (a row for each scan), `statistics.csv` and `index.html`.
        **options: How the data is read, as in `load_cohort`.

    Returns:
        The summary that `bus features` prints.

    Example:
        print(features("busi", out="features"))
    """
    from bus_core.data.cohort import read_cohort
    from bus_core.reporting.pages.features import write_features
    from bus_core.study.features import measure_cohort

    cohort, values = measure_cohort(read_cohort(data, DataOptions.checked(options, "The options")))
    return write_features(cohort, values, expanded(out))


@explaining_os_errors()
def embed(
    data: Data, out: AnyPath = "embeddings.csv", encoder: str = "dinov2", device: str = "", **options: Any
) -> str:
    """Write each scan's embedding into a table that the encoder `table:FILE` reads. Labels are not needed.

    Args:
        data: A public dataset's name, a folder or a sheet; or a list of those.
        out: A `.csv` or `.parquet` file. It gets the column `file`, and a column for each number of an embedding.
        encoder: An encoder that learns nothing from the scans. It is used frozen.
        device: `cpu`, `cuda`, `cuda:1` or `mps`.
        **options: How the data is read, as in `load_cohort`.

    Returns:
        The summary that `bus embed` prints.

    Example:
        embed("pool/", out="pool.parquet", encoder="mae")
    """
    from bus_core.encoders import unlabelled

    return unlabelled.embed(data, encoder, expanded(out), DataOptions.checked(options, "The options"), device)


@explaining_os_errors()
def suggest(
    data: Data,
    count: int = 20,
    out: AnyPath = "label-first.csv",
    encoder: str = "dinov2",
    device: str = "",
    **options: Any,
) -> str:
    """Write a sheet of the scans to label first: spread over the pool, and with no two of one group.

    Args:
        data: A folder or a sheet with scans that have no label; or a list of those.
        count: How many scans to choose.
        out: A `.csv` file with an empty column `label`. The other scans go into `NAME-rest.csv` beside it.
        encoder: The encoder by whose embeddings the scans are spread.
        device: `cpu`, `cuda`, `cuda:1` or `mps`.
        **options: How the data is read, as in `load_cohort`.

    Returns:
        The summary that `bus suggest` prints.

    Example:
        suggest("pool/", count=50, out="first.csv")
    """
    from bus_core.encoders import unlabelled

    return unlabelled.suggest(data, count, expanded(out), DataOptions.checked(options, "The options"), encoder, device)


def tune(config: StudyConfig | AnyPath, trials: int = 50, out: str | Path | None = None) -> "Report":
    """Run a study in which each graph head has a tuned twin. Each fold searches on its own validation scans.

    Args:
        config: The settings, a study's YAML file, or the name of a study that ships.
        trials: Trials for each encoder, head and fold.
        out: The report's folder; reports/EXPERIMENT if not given.

    Returns:
        The report, as from `run_study`.

    Example:
        tune(StudyConfig(encoders="clinical", heads="gcn"), trials=20).results
    """
    from bus_core.heads.spec import with_search
    from bus_core.study.runner import run_study

    return run_study(with_search(config if isinstance(config, StudyConfig) else read_study(config), trials), out)


@explaining_os_errors()
def report(out: str | Path | None = None, *, launcher: str = "", **options: Any) -> "Report":
    """Rebuild a report from the tracking server alone.

    Args:
        out: The report's folder; reports/EXPERIMENT if not given.
        launcher: The id of the run that `mlflow run` has opened. It tells the experiment.
        **options: `experiment`, and `run`: the id of a study's run, if the latest study is not the one meant.

    Returns:
        The report, as from `run_study`.

    Example:
        report(experiment="thyroid").page
    """
    from bus_core.reporting.build import build_report
    from bus_core.tracking.tracker import connect

    request = ReportOptions.checked(options, "The options")
    return build_report(connect(request.experiment, beside_run=request.run or launcher), out, request.run)


def rollback(name: str) -> str:
    """Give the alias `champion` back to the version that had it before.

    Args:
        name: The registered model.

    Returns:
        The version that is the champion again.

    Example:
        rollback("lesions")
    """
    from bus_core.tracking.registry import Registry
    from bus_core.tracking.tracker import connect_server

    tracker = connect_server()
    with tracker.explaining():
        return str(Registry(tracker, name).roll_back())
