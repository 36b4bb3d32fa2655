"""`bus ui`, in a real browser."""

import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest
import requests
from playwright.sync_api import expect, sync_playwright
from requests.adapters import HTTPAdapter, Retry

from bus_core.tracking.tracker import connect
from tests.support import BIN, answers, free_port, running, wait_for

pytestmark = pytest.mark.stack
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
ENDED = ("COMPLETED", "FAILED", "CRASHED")

# On SQLite, Prefect answers 503 while another request writes, and expects a retry.
web = requests.Session()
web.mount(
    "http://", HTTPAdapter(max_retries=Retry(8, status_forcelist=[503], allowed_methods=None, backoff_factor=0.3))
)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@contextmanager
def ui(folder, ports, stop):
    """Yields the printed address of MLflow. At the end, the signal `stop` must end every process."""
    command = [BIN / "bus", "ui", "--mlflow-port", ports[0], "--prefect-port", ports[1]]
    with running(*command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        yield next(line.split()[1] for line in process.stderr if line.startswith("MLflow:"))
        family = process.children(recursive=True)
        process.send_signal(stop)
        assert process.wait(120) == (0 if stop == signal.SIGINT else -stop)
        wait_for(lambda: not any(map(is_alive, family)), 0 if stop == signal.SIGINT else 120)


def test_schedule_launch_and_follow_a_study_then_stop_and_restart(tmp_path, sheet, monkeypatch):
    (folder := tmp_path / "prøve (1)").mkdir()
    for name in ("flows", "bus_core", "ml_project", "prefect", "mlflow", "uvicorn"):
        (folder / f"{name}.py").write_text("raise SystemExit('This is a file of the user.')")
    monkeypatch.chdir(folder)
    ports = free_port(), free_port()
    site = f"http://127.0.0.1:{ports[1]}"
    preset = f"{site}/api/deployments/name/study/best"

    def launch(**changes):
        address = f"{site}/api/deployments/{study['id']}/create_flow_run"
        return f"{site}/api/flow_runs/{web.post(address, json={'parameters': {'config': changes}}).json()['id']}"

    def flow_runs(*states):
        runs = web.post(f"{site}/api/flow_runs/filter", json={}).json()
        return [run for run in runs if run["state_type"] in states]

    def follow(key):
        link = web.get(f"{site}/api/artifacts/{key}/latest").json()["data"]
        page.goto(link[link.index("(") + 1 : -1])

    with ui(folder, ports, signal.SIGINT) as mlflow, sync_playwright() as playwright:
        wait_for(lambda: answers(preset), 400)
        study = web.get(preset).json()
        small = {"data": [sheet], "encoders": ["clinical"], "heads": ["knn"], "folds": 2, "k": 5, "out": "saved"}
        saved = {"config": study["parameters"]["config"] | small}
        web.patch(f"{site}/api/deployments/{study['id']}", json={"parameters": saved}).raise_for_status()

        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        page.route(lambda url: not url.startswith(("http://127.0.0.1:", "blob:")), lambda route: route.abort())
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        page.goto(f"{site}/v2/deployments/deployment/{study['id']}")
        page.get_by_role("button", name="Schedule").first.click()
        page.get_by_role("textbox", name="Value").fill("90000")
        with page.expect_response("**/schedules"):  # The page's requests pass only while we wait in Playwright.
            page.get_by_role("dialog").get_by_role("button", name="Save").click()
        page.goto("about:blank")
        scheduled = wait_for(lambda: flow_runs("SCHEDULED"))[0]
        assert "data" not in scheduled["parameters"]["config"]
        now = {"state": {"type": "SCHEDULED", "state_details": {"scheduled_time": scheduled["created"]}}, "force": True}
        web.post(f"{site}/api/flow_runs/{scheduled['id']}/set_state", json=now).raise_for_status()
        (first,) = wait_for(lambda: flow_runs(*ENDED), 400)
        assert (first["state_type"], first["parameters"]) == ("COMPLETED", saved)

        page.goto(f"{site}/v2/deployments/deployment/{study['id']}/run")
        expect(page.get_by_role("textbox").nth(1)).to_have_value(sheet)
        page.get_by_role("textbox").nth(1).fill(f"{sheet}\n")
        page.get_by_label("Out (Optional)").fill("")
        with page.expect_response("**/create_flow_run"):
            page.get_by_role("button", name="Submit").click()
        wait_for(lambda: len(flow_runs(*ENDED)) == 2, 400)
        assert len(flow_runs("COMPLETED")) == 2

        assert (folder / "saved/index.html").exists()
        assert (folder / "reports/default/index.html").exists()

        page.goto(mlflow)
        expect(page.get_by_text("best: clinical").first).to_be_visible()
        expect(page.get_by_role("link", name="Model registry")).to_be_visible()
        follow("mlflow")  # Of the repeated study, which has no jobs of its own.
        expect(page.get_by_text("clinical fold 2")).to_be_visible()
        follow("report")
        report = page.frame_locator("iframe").first
        report.locator("nav a").last.click()
        expect(report.locator("h2[id]").last).to_be_in_viewport()
        expect(report.get_by_text("tables/summary.csv").first).to_be_visible()

        endless = launch(heads=[{"kind": "gcn", "search": {"trials": 10_000}}])
        wait_for(lambda: len(connect().search(kind="job")) == 3, 400)
        before = web.get(preset).json()
    assert not connect().select("attributes.status = 'RUNNING'")

    log = (folder / ".bus/logs/deployments.log").read_text()
    assert "48 scans" in log

    (other := tmp_path / "other").mkdir()
    with ui(other, ports, signal.SIGINT):
        wait_for(lambda: answers(preset), 400)
        assert (web.get(preset).json()["schedules"], flow_runs("SCHEDULED", *ENDED)) == ([], [])

    folder = folder.rename(tmp_path / "moved")
    with ui(folder, ports, signal.SIGKILL):
        assert (folder / ".bus/logs/deployments.log").read_text().startswith(log)
        wait_for(lambda: answers(preset) and web.get(preset).json()["last_polled"] != before["last_polled"], 400)
        assert web.get(endless).json()["state_type"] in ("CRASHED", "CANCELLED")
        after = web.get(preset).json()
        assert (after["parameters"], after["paused"]) == (saved, False)
        assert [(s["parameters"], s["active"]) for s in after["schedules"]] == [
            (before["schedules"][0]["parameters"], True)
        ]
