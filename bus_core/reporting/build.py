"""From the tracking server to a folder with a report in it."""

import re
from dataclasses import dataclass
from pathlib import Path

from bus_core.cache.files import digest, lock
from bus_core.cache.keys import PACKAGE, code_digest
from bus_core.data.locations import known_files
from bus_core.errors import BusError
from bus_core.results.comparison import Comparison
from bus_core.tracking.reading import read_comparison
from bus_core.tracking.tracker import Tracker
from bus_core.tracking.writing import record_report
from bus_core.utils.outputs import written_files


@dataclass(frozen=True)
class Report:
    comparison: Comparison
    page: Path
    run_id: str
    """The study whose scans and folds it is about."""


def default_folder(name: str) -> Path:
    return Path("reports") / (re.sub(r"[^\w-]+", "-", name).strip("-").lower() or digest(name))


def build_report(tracker: Tracker, out: Path | None = None, run_id: str = "", upload: bool = False) -> Report:
    """A folder that already holds this very report is left as it is. `upload` also stores it in the run."""
    recorded = read_comparison(tracker, run_id)
    comparison = recorded.comparison
    if comparison.predictions.empty:
        job = comparison.failures.iloc[0]
        raise BusError(f"No job has finished. {job['encoder']} fold {job['fold']}: {job['reason']}")

    out = (out or default_folder(tracker.experiment)).absolute()
    files = known_files(comparison.scans["scan"])
    inputs = digest(
        [(share.encoder, share.heads) for share in recorded.shares],
        sorted(recorded.results),
        comparison.facts.model_dump(),
        comparison.failures.to_dict("list"),
        comparison.scans.to_dict("list"),
        {scan: str(file) for scan, file in files.items()},
        code_digest("**/*.py"),
        [file.read_text(encoding="utf-8") for file in sorted(PACKAGE.glob("*/templates/*"))],
    )
    stamp = out / ".stamp"
    with lock(str(out)):
        if not stamp.exists() or stamp.read_bytes() != _stamp(inputs, out):
            from bus_core.reporting.report import write_report

            write_report(comparison, out, files)
            stamp.write_bytes(_stamp(inputs, out))
        if upload:
            record_report(tracker, run_id, out)
    return Report(comparison, out / "index.html", recorded.anchor.info.run_id)


def _stamp(inputs: str, out: Path) -> bytes:
    """Covers the folder's files too, so that one deleted or edited since is written again."""
    files = written_files(out, "report")
    return digest(inputs, [(str(file), file.stat().st_mtime_ns) for file in files]).encode()
