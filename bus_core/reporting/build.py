"""From the tracking server to a folder with a report in it."""

import io
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
from rich.console import Console

from bus_core.cache.files import digest, lock
from bus_core.cache.keys import software_key
from bus_core.data.locations import known_scans
from bus_core.errors import BusError
from bus_core.evaluation.scores import Scores
from bus_core.reporting import records
from bus_core.reporting.render.marks import SHUFFLED, safe_folder
from bus_core.reporting.terminal import results_table
from bus_core.results.comparison import Comparison
from bus_core.results.rows import STUDY_TABLES
from bus_core.tracking.reading import Recorded, read_comparison
from bus_core.tracking.tracker import Tracker
from bus_core.tracking.writing import record_report
from bus_core.utils.folders import expanded
from bus_core.utils.outputs import written_files
from bus_core.utils.plugins import is_plugin
from bus_core.utils.progress import say


@dataclass(frozen=True, repr=False)
class Report:
    """What `run_study` and `evaluate` return. Jupyter shows it as a table."""

    comparison: Comparison
    """The tables that the report is made from."""
    page: Path
    run_id: str
    """The study whose scans and folds the report is about."""
    job_runs: list[str]
    """The runs that hold the results. Some may belong to earlier studies."""

    @cached_property
    def results(self) -> pd.DataFrame:
        """The rows of results.csv: one for each encoder, head, context and fold."""
        return records.results(Scores(self.comparison))

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The rows of predictions.csv: one for each encoder, head, context and test scan, with its file and label."""
        return records.predictions(Scores(self.comparison), known_scans(self.comparison.scans["scan"], self.run_id))

    def __repr__(self) -> str:
        return self._printed().export_text()

    def _repr_html_(self) -> str:
        return self._printed().export_html(inline_styles=True, code_format="<pre>{code}</pre>")

    def _printed(self) -> Console:
        """The table of `bus run`, with its cautions."""
        console = Console(file=io.StringIO(), record=True, width=130, force_jupyter=False, markup=False)
        console.print(results_table(self.comparison, self.page.parent), f"Report: {self.page}")
        return console


def default_folder(name: str) -> Path:
    return Path("reports") / (re.sub(r"[^\w-]+", "-", name).strip("-").lower() or digest(name))


def build_report(tracker: Tracker, out: Path | str | None = None, run_id: str = "", upload: bool = False) -> Report:
    """A folder that already holds this very report is left as it is. `upload` also stores it in the run."""
    recorded = read_comparison(tracker, run_id)
    comparison = recorded.comparison
    if comparison.predictions.empty:
        job = comparison.failures.iloc[0]
        raise BusError(f"No job has finished. {job['encoder']} fold {job['fold']}: {job['reason']}", public=True)

    name = f"{tracker.experiment} {SHUFFLED.folder}" if comparison.facts.shuffled else tracker.experiment
    out = safe_folder(expanded(out or default_folder(name)).absolute(), comparison.facts)

    local = known_scans(comparison.scans["scan"], recorded.anchor.info.run_id)
    inputs = digest(
        [(attempt.encoder, attempt.head) for attempt in recorded.attempts],
        sorted(recorded.results),
        comparison.facts.model_dump(exclude={"run_id", "date"}),
        [getattr(comparison, name).to_dict("list") for name in ("failures", *STUDY_TABLES)],
        {scan: str(one) for scan, one in local.items()},
        software_key(),
    )
    stamp = out / ".stamp"
    with lock(str(out)):
        # The page of a repeated study goes on naming the earlier run, as long as that run exists.
        if not stamp.exists() or not any(stamp.read_bytes() == _stamp(inputs, run, out) for run in recorded.studies):
            from bus_core.reporting.report import write_report

            write_report(comparison, out, local, _threshold(tracker, recorded))
            stamp.write_bytes(_stamp(inputs, comparison.facts.run_id, out))
        if upload:
            record_report(tracker, run_id, out)
    return Report(comparison, out / "index.html", recorded.anchor.info.run_id, list(recorded.results))


def _threshold(tracker: Tracker, recorded: Recorded) -> float | None:
    """The threshold that `bus promote` would give the winner. None where the report keeps each fold's own."""
    from bus_core.thresholds.shipped import shipped_threshold

    scores = Scores(recorded.comparison)
    # With sources left out, promotion sets its threshold on the very test scores that the report would measure.
    if (winner := scores.winner) is None or not scores.has_validation_thresholds or scores.design.leaves_sources_out:
        return None
    # With several sources, promotion trains the head again. A report runs no plug-in that a stored run names.
    plugin = is_plugin(winner["kind"]) or is_plugin(str(winner["settings"].get("graph", "")))
    if (plugin and scores.comparison.scans["source"].nunique() > 1) or winner["context"] != "single":
        return None
    try:
        with tracker.explaining():
            return shipped_threshold(tracker, recorded, winner["encoder"], winner["head"])
    except BusError as error:
        say(f"The report keeps each fold's own threshold, since that of `bus promote` is unknown: {error}")
        return None


def _stamp(inputs: str, run_id: str, out: Path) -> bytes:
    """Covers the folder's files too, so that one deleted or edited since is written again."""
    files = written_files(out, "report")
    return digest(inputs, run_id, [(str(file), file.stat().st_mtime_ns) for file in files]).encode()
