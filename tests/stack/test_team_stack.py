import base64
import io
import os
import stat
import subprocess
import sys
from contextlib import ExitStack

import boto3
import optuna
import pandas as pd
import pytest
import requests
from safetensors.numpy import load

from bus_core.data.demo import write_cohort
from bus_core.model.promotion import promote
from bus_core.tracking.tracker import connect
from ml_project import commands
from tests.stack.services import Stack, compose_services
from tests.support import ROOT, answers, bus, config, free_port, running, wait_for

pytestmark = pytest.mark.stack


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    host = Stack(folder, folder)
    with host.databases(), host.up("minio", "mlflow", "prefect", "worker"):
        yield host.user


@pytest.fixture
def team(stack, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, value in stack.items():
        monkeypatch.setenv(name, value)
    return stack


def objects(team, bucket):
    client = boto3.Session().client("s3", endpoint_url=team["MLFLOW_S3_ENDPOINT_URL"])
    pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
    keys = [item["Key"] for page in pages for item in page["Contents"]]
    return keys, lambda key: client.get_object(Bucket=bucket, Key=key)["Body"].read()


def test_compose_file_is_safe_by_default(tmp_path):
    services = compose_services(tmp_path)
    secrets = (tmp_path / ".env").read_text()
    assert stat.S_IMODE((tmp_path / ".env").stat().st_mode) == 0o600
    assert compose_services(tmp_path) == services
    assert (tmp_path / ".env").read_text() == secrets
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert service["image"].partition(":")[2] not in ("", "latest")
        assert "build" in service or service["user"] not in ("root", "0")
        assert "healthcheck" in service or service["restart"] == "no"
    built = [service["image"] for service in services.values() if "build" in service]
    assert len(set(built)) == len(built)
    without_secrets = subprocess.run(
        ["docker-compose", "--env-file", os.devnull, "config"], cwd=ROOT, capture_output=True
    )
    assert without_secrets.returncode != 0


def test_from_a_deployment_to_a_served_model(team, tiny_vit, tmp_path, capsys):
    api = team["PREFECT_API_URL"]
    wait_for(lambda: answers(f"{api}/deployments/name/tune/tune"))
    deployment = requests.get(f"{api}/deployments/name/tune/tune").json()["id"]
    parameters = {
        "config": config("demo", encoders=[tiny_vit]).model_dump(mode="json") | {"out": str(tmp_path / "a")},
        "trials": 3,
    }
    flow_run = requests.post(f"{api}/deployments/{deployment}/create_flow_run", json={"parameters": parameters}).json()

    def final_state():
        state = requests.get(f"{api}/flow_runs/{flow_run['id']}").json()["state"]
        return state if state["type"] in ("COMPLETED", "FAILED", "CRASHED") else None

    state = wait_for(final_state, 400)
    assert state["type"] == "COMPLETED", state
    shown = requests.post(f"{api}/artifacts/filter", json={"artifacts": {"flow_run_id": {"any_": [flow_run["id"]]}}})
    assert {artifact["type"] for artifact in shown.json()} == {"progress", "table", "markdown"}
    assert len(optuna.get_all_study_names(team["BUS_OPTUNA_URL"])) == 2

    commands.report(out=tmp_path / "b")
    assert (tmp_path / "a/results.csv").read_text() == (tmp_path / "b/results.csv").read_text()

    uri = promote(name="demo", head="gcn-tuned", force=True).uri
    assert uri == "models:/demo@champion"
    keys, read = objects(team, "mlflow")
    for ending, array in [
        ("/artifacts/embeddings.safetensors", "embeddings"),
        ("/graphs/gcn-split.safetensors", "test"),
        ("/model/fold-1.safetensors", "head.mean"),
    ]:
        assert load(read(next(key for key in keys if key.endswith(ending))))[array].size

    new = write_cohort(tmp_path / "new", count=16, seed=5)
    commands.evaluate(uri, data=[str(new)], out=tmp_path / "external")
    assert len(pd.read_csv(tmp_path / "external/predictions.csv")) == 16

    scan, port = new.parent / "images/scan-0001.png", free_port()
    capsys.readouterr()
    commands.predict(uri, scan)
    expected = pd.read_csv(io.StringIO(capsys.readouterr().out))["probability"].item()
    bare = {
        "BUS_CACHE_DIR": str(tmp_path / "no-cache"),
        "HF_HUB_OFFLINE": "1",
        "MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false",
    }
    with running("mlflow", "models", "serve", "-m", uri, "--env-manager", "local", "--port", port, env=bare):
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/ping"))
        records = [{"image": base64.b64encode(content).decode()} for content in (scan.read_bytes(), b"no picture")]
        answer = requests.post(f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": records})
    good, bad = answer.json()["predictions"]
    assert good["probability"] == pytest.approx(expected)
    assert "Cannot read" in bad["error"]
    assert not (tmp_path / "no-cache").exists()


def test_two_workers_share_nothing_but_the_servers(team, tiny_vit, tmp_path):
    subprocess.run([sys.executable, ROOT / "infra/create_bucket.py", "shared"], check=True)
    address = f"tcp://127.0.0.1:{free_port()}"
    with ExitStack() as cluster:
        scheduler = ["dask", "scheduler", "--host", address, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        cluster.enter_context(running(*scheduler))
        for name in ("one", "two"):
            log = cluster.enter_context((tmp_path / f"{name}.log").open("w"))
            worker = ["dask", "worker", address, "--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", "--no-dashboard"]
            own = {"BUS_CACHE_DIR": str(tmp_path / name), "PREFECT_HOME": str(tmp_path / name / "prefect")}
            cluster.enter_context(running(*worker, "--dashboard-address", "127.0.0.1:0", env=own, stderr=log))
        wait_for(lambda: all("Registered to" in (tmp_path / f"{name}.log").read_text() for name in ("one", "two")))
        result = bus(
            *("run", "--encoder", f"{tiny_vit}@frozen", "--head", "knn", "--folds", 4, "--experiment", "cluster"),
            env=os.environ | {"BUS_DASK_ADDRESS": address, "BUS_SHARED_BUCKET": "shared"},
        )
    assert result.returncode == 0, result.stderr
    jobs = connect("cluster").search(kind="job")
    assert [run.info.status for run in jobs] == ["FINISHED"] * 4
    assert len({run.data.tags["bus.owner"] for run in jobs}) == 2
    logs = result.stderr + "".join((tmp_path / f"{name}.log").read_text() for name in ("one", "two"))
    assert logs.count("Encoding ") == 1
    assert sum(key.startswith("trunks/") for key in objects(team, "shared")[0]) == 120
    assert all(any((tmp_path / name).glob("embeddings/*")) for name in ("one", "two"))
