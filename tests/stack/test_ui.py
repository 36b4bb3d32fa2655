"""`bus ui`, in a real browser."""

import shutil
import signal
from contextlib import contextmanager

import psutil
import pytest
import requests
from playwright.sync_api import expect, sync_playwright
from requests.adapters import HTTPAdapter, Retry

from tests.support import BIN, answers, free_port, running, wait_for

pytestmark = pytest.mark.stack
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]

# On SQLite, Prefect answers 503 while another request writes, and expects a retry.
web = requests.Session()
web.mount(
    "http://", HTTPAdapter(max_retries=Retry(8, status_forcelist=[503], allowed_methods=None, backoff_factor=0.3))
)


@contextmanager
def ui(folder, mlflow_port, prefect_port):
    command = [BIN / "bus", "ui", "--mlflow-port", mlflow_port, "--prefect-port", prefect_port]
    with running(*command, cwd=folder, env={"PREFECT_HOME": str(folder / "prefect")}) as process:
        yield process
        family = process.children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        assert not [member for member in family if member.is_running() and member.status() != psutil.STATUS_ZOMBIE]


def test_launch_from_the_browser_and_keep_a_schedule_over_a_restart(tmp_path):
    ports = free_port(), free_port()
    site = f"http://127.0.0.1:{ports[1]}"
    report = f"{site}/api/deployments/name/report/report"

    with ui(tmp_path, *ports), sync_playwright() as playwright:
        wait_for(lambda: answers(f"{site}/api/deployments/name/study/study") and answers(report))
        study = web.get(f"{site}/api/deployments/name/study/study").json()
        small = {"config": study["parameters"]["config"] | {"encoders": ["clinical"], "heads": ["knn"]}}
        web.patch(f"{site}/api/deployments/{study['id']}", json={"parameters": small}).raise_for_status()
        nightly = [{"schedule": {"cron": "0 3 1 1 *"}, "active": True}]
        web.post(f"{site}/api/deployments/{web.get(report).json()['id']}/schedules", json=nightly).raise_for_status()

        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
        page.set_default_timeout(60_000)
        page.goto(f"{site}/deployments/deployment/{study['id']}")
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_text("Quick run").click()

        def finished():
            runs = web.post(
                f"{site}/api/flow_runs/filter", json={"deployments": {"id": {"any_": [study["id"]]}}}
            ).json()
            return next((run for run in runs if run["state_type"] in ("COMPLETED", "FAILED", "CRASHED")), None)

        assert wait_for(finished, 300)["state_type"] == "COMPLETED"
        link = web.get(f"{site}/api/artifacts/mlflow/latest").json()["data"]
        page.goto(link[link.index("(") + 1 : -1])
        expect(page.get_by_text("study: clinical").first).to_be_visible(timeout=90_000)
        before = web.get(report).json()

    with ui(tmp_path, *ports):
        wait_for(lambda: answers(report) and web.get(report).json()["last_polled"] != before["last_polled"])
        after = web.get(report).json()
        assert [(s["schedule"]["cron"], s["active"]) for s in after["schedules"]] == [("0 3 1 1 *", True)]
        assert not after["paused"]
