"""The backup and the restore of docs/how-to/team-stack.md, as written there, on real PostgreSQL and MinIO."""

import re
import subprocess

import optuna
import pytest
import requests

from bus_core.tracking.lifecycle import open_run
from bus_core.tracking.tracker import connect
from tests.stack.services import Stack
from tests.support import ROOT

pytestmark = pytest.mark.stack
PASSWORD = "a password for the team"


def follow_the_docs(step, host, superuser, folder):
    """Run here what the block runs in containers. The test itself starts and stops the services."""
    section = (ROOT / "docs/how-to/team-stack.md").read_text().partition("## Backup and restore")[2]
    block = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)[("backup", "restore").index(step)]

    def as_process(match):
        service, command = host.services[match[1]], match[2]
        for volume in service["volumes"]:
            if volume["type"] == "volume":
                (host.folder / volume["source"]).mkdir(exist_ok=True)
                command = command.replace(f" {volume['target']} ", f" {host.folder / volume['source']} ")
        # Compose prints the progress of a build to standard output.
        return f"sh -c 'echo building; {command.strip() or 'true'}'" if "build" in service else command

    block = re.sub(r"docker compose (?:exec|run)(?: -\S+)* (\w+)([^<>\n]*)", as_process, block)
    block = re.sub(r"docker compose (up|stop) .*", "", block)
    assert "docker" not in block
    subprocess.run(["sh", "-eu", "-c", block], cwd=folder, env=superuser, check=True)


def test_a_backup_restores_runs_artifacts_accounts_flows_and_trials_on_a_new_host(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text(f"TEAM_PASSWORD='{PASSWORD}'")
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    admin, colleague, weights = ("admin", PASSWORD), ("colleague", "another password"), bytes(range(256)) * 8000

    def host(name):
        (tmp_path / name).mkdir()
        stack = Stack(tmp_path / name, tmp_path)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", stack.user["MLFLOW_TRACKING_URI"])
        return stack, stack.user["PREFECT_API_URL"], f"{stack.user['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/users"

    old, prefect, users = host("old")
    with old.databases() as superuser:
        with old.up("minio", "mlflow", "prefect"):
            tracker = connect("kept", create=True)
            with open_run(tracker, "job", {"kind": "job"}) as run_id, tracker.uploading(run_id) as folder:
                (folder / "weights").write_bytes(weights)
            account = {"username": colleague[0], "password": colleague[1]}
            requests.post(f"{users}/create", json=account, auth=admin).raise_for_status()
            requests.post(f"{prefect}/flows/", json={"name": "kept"}, auth=admin).raise_for_status()
            optuna.create_study(study_name="kept", storage=old.user["BUS_OPTUNA_URL"]).optimize(lambda _: 0.5, 1)
        follow_the_docs("backup", old, superuser, tmp_path)

    new, prefect, users = host("new")
    with new.databases() as superuser:
        follow_the_docs("restore", new, superuser, tmp_path)
        with new.up("minio", "mlflow", "prefect"):
            tracker = connect("kept")
            assert [tracker.download(run, "weights") for run in tracker.search(kind="job")] == [weights]
            with open_run(tracker, "later", {}) as run_id, tracker.uploading(run_id) as folder:
                (folder / "weights").write_bytes(weights)
            assert requests.get(f"{users}/get", params={"username": colleague[0]}, auth=colleague).ok
            assert requests.get(f"{prefect}/flows/name/kept", auth=admin).ok
            assert optuna.load_study(study_name="kept", storage=new.user["BUS_OPTUNA_URL"]).best_value == 0.5
