"""Deployments on a real Prefect server: what an override changes, what a restart keeps, and what the log shows."""

import json
import re
import uuid
from pathlib import Path

import pytest
import requests
from prefect.client.orchestration import get_client
from prefect.flow_engine import run_flow
from prefect.logging.handlers import APILogWorker

from bus_core.config import StudyConfig
from bus_core.errors import BusError
from bus_core.model.request import Promotion
from bus_core.study.study import Study
from bus_core.utils.folders import project_folder
from bus_core.utils.progress import say
from flows.deployed import ReportForm, StudyForm, promote_flow, report_flow, study_flow
from flows.deployments import deployment
from flows.overrides import overridden
from flows.run import run_study
from tests.support import config

SAVED = config("mine.csv", k=5, labels={"0": "benign"}, experiment="ours").model_dump(mode="json")


@pytest.mark.parametrize(
    ("sent", "changed"),
    [
        ({"k": None, "protocol": None}, {}),
        ({"k": None, "seed": 4}, {"seed": 4}),
        ({"fine_tuning": {"patience": 3}}, {"fine_tuning": SAVED["fine_tuning"] | {"patience": 3}}),
        ({"labels": {"B": "benign"}}, {"labels": {"B": "benign"}}),
        (SAVED | {"k": None}, {"k": None}),
        ({name: value for name, value in SAVED.items() if name != "experiment"}, {"experiment": ""}),
    ],
    ids=["untouched schedule", "schedule", "group", "mapping", "run: set to None", "run: text emptied"],
)
def test_an_override_changes_only_what_it_names(sent, changed):
    assert StudyConfig(**overridden(SAVED, sent, StudyConfig)) == StudyConfig(**SAVED | changed)


def test_a_scheduled_promotion_keeps_its_settings():
    saved = Promotion(name="m", sensitivity=0.95, minimum_auc=0.9)
    assert Promotion(**overridden(saved.model_dump(), {"name": "m", "sensitivity": None}, Promotion)) == saved


def serve(name, form, flow=study_flow):
    form = StudyForm(**form.model_dump()) if isinstance(form, StudyConfig) else form
    with get_client(sync_client=True) as client:
        return client.read_deployment(deployment(flow, name, form).apply())


def test_a_preset_follows_its_file_until_it_is_edited(tracker, prefect_url):
    name = uuid.uuid4().hex
    serve(name, StudyConfig(k=3))
    upgraded = serve(name, StudyConfig(k=4))
    assert upgraded.parameters["config"]["k"] == 4

    edited = {"config": upgraded.parameters["config"] | {"data": ["mine.csv"], "k": None, "out": "here"}}
    edits = {"parameters": edited, "description": "Nightly", "tags": ["ours"], "paused": True}
    requests.patch(f"{prefect_url}/deployments/{upgraded.id}", json=edits).raise_for_status()
    for _ in range(2):
        assert serve(name, StudyConfig(k=4)).model_dump(include=set(edits)) == edits


def run_deployment(saved, sent, flow=study_flow):
    """The finished flow run, and its log."""
    with get_client(sync_client=True) as client:
        flow_run = client.create_flow_run_from_deployment(serve(uuid.uuid4().hex, saved, flow).id, parameters=sent)
        run_flow(flow, flow_run, return_type="state")
    return finished(flow_run.id)


def finished(flow_run):
    APILogWorker.drain_all()
    with get_client(sync_client=True) as client:
        logs = client.request("POST", "/logs/filter", json={"logs": {"flow_run_id": {"any_": [str(flow_run)]}}})
        return client.read_flow_run(flow_run), "\n".join(line["message"] for line in logs.json())


def test_a_run_with_an_override_trains_on_the_saved_data(tracker, sheet, prefect_url):
    flow_run, log = run_deployment(config(sheet, heads=["knn"], k=5), {"config": {"k": None, "seed": 4}})
    assert flow_run.state_name == "Completed", flow_run.state.message
    assert flow_run.parameters["config"] == config(sheet, heads=["knn"], k=5, seed=4).model_dump(mode="json") | {
        "out": ""
    }
    (study,) = tracker.search(kind="study")
    assert (study.data.params["study.scans"], study.data.params["study.seed"]) == ("48", "4")
    assert "48 scans, 2 jobs" in log
    assert "Training clinical fold 2" in log
    table = requests.get(f"{prefect_url}/artifacts/results/latest").json()
    assert table["description"].startswith("**")
    assert "mask" in table["description"]
    assert {row["source"] for row in json.loads(table["data"])} == {"demo-a", "demo-b"}


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        ({"config": {"data": ["/no/such/folder"]}}, "Check the path"),
        ({"config": {"encoders": ["nonesuch"]}}, "nonesuch"),
        ({"config": {"out": "file/report"}}, "Cannot write the report"),
        ({"config": {"scores": "readers.csv", "readers": ["A"]}}, "There is no file readers.csv"),
    ],
)
def test_a_mistake_in_the_form_is_named_in_prefect(tracker, sheet, sent, message):
    Path("file").touch()
    flow_run, _ = run_deployment(config(sheet), sent)
    assert flow_run.state_name == "Failed"
    assert message in flow_run.state.message


def test_only_the_caller_gets_messages_that_are_not_marked_public(tracker, sheet, monkeypatch, capsys):
    def finish(self, out):
        say("Leaving out Zyxwold.png")
        raise BusError("Cannot read Zyxwold.png")

    monkeypatch.setattr(Study, "finish", finish)
    with pytest.raises(BusError, match="Cannot read Zyxwold"):
        run_study(config(sheet, heads=["knn"]))
    flow_run, log = finished(tracker.search(kind="study")[0].data.tags["bus.flow"])
    assert flow_run.state_name == "Failed"
    assert "48 scans, 2 jobs" in log
    assert "Zyxwold" not in log + flow_run.state.message
    assert "Zyxwold" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "data"), [("tune", ["mine.csv"]), ("old-preset", ["demo"])])
def test_what_the_first_release_saved_overrides_no_given_split_and_no_preset(tracker, prefect_url, name, data):
    saved = {"config": {"data": ["mine.csv"], "protocol": "cv"}}
    requests.patch(f"{prefect_url}/deployments/{serve(name, StudyConfig()).id}", json={"parameters": saved})
    upgraded = serve(name, StudyConfig()).parameters["config"]
    assert (upgraded["data"], upgraded["protocol"]) == (data, None)


def test_texts_that_an_earlier_release_saved_beside_the_settings_are_kept(tracker, prefect_url):
    address = f"{prefect_url}/deployments/{serve(name := uuid.uuid4().hex, ReportForm(), report_flow).id}"
    schedule = {"schedule": {"interval": 90000}, "active": False, "parameters": {"out": "nightly"}}
    requests.post(f"{address}/schedules", json=[schedule]).raise_for_status()
    requests.patch(address, json={"parameters": {"experiment": "ours", "out": "here"}}).raise_for_status()
    for _ in range(2):
        upgraded = serve(name, ReportForm(), report_flow)
        assert upgraded.parameters == {"config": {"experiment": "ours", "run": "", "out": "here", "upload": True}}
        assert upgraded.schedules[0].parameters == {"config": {"out": "nightly"}}


def test_a_second_project_does_not_take_over_the_schedules_on_a_shared_server(tracker, tmp_path, monkeypatch):
    serve(name := uuid.uuid4().hex, StudyConfig())
    first = project_folder()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    with pytest.raises(BusError, match=f"another project .{re.escape(str(first))}"):
        serve(name, StudyConfig())


def test_an_emptied_out_is_obeyed_and_white_space_is_not(tracker, sheet):
    saved = StudyForm(**config(sheet, heads=["knn"]).model_dump(), out="saved")
    dialog = saved.model_dump(mode="json", exclude={"out"}) | {"data": [f"{sheet}\n"], "scores": " "}
    flow_run, _ = run_deployment(saved, {"config": dialog})
    assert flow_run.state_name == "Completed", flow_run.state.message
    run_deployment(saved, {"config": {"out": "typed \n"}})
    run_deployment(ReportForm(out="saved", experiment="nonesuch"), {"config": {"upload": True}}, report_flow)
    assert {page.parent for page in Path().rglob("index.html")} == {Path("reports", tracker.experiment), Path("typed")}
    assert len(tracker.search(kind="report")) == 1


def test_the_report_flow_links_to_the_report_that_it_built(tracker, sheet, prefect_url):
    first = run_study(config(sheet, heads=["knn"]))
    old_page = first.page.read_bytes()
    run_study(config(sheet, heads=["linear"], shuffle_labels=True))
    run_deployment(ReportForm(), {"config": {"out": "rebuilt"}}, report_flow)
    link = requests.get(f"{prefect_url}/artifacts/report/latest").json()["data"]
    run_id, name = re.search(r"runs/(\w+)/artifacts/(.*)\?", link).groups()
    assert tracker.download(tracker.client.get_run(run_id), name) == Path("rebuilt/index.html").read_bytes() != old_page
    assert tracker.download(tracker.client.get_run(first.run_id), name) == old_page


def test_a_refused_champion_says_so_and_why(tracker, sheet):
    run_study(config(sheet, encoders=["hog"], heads=["knn"]))
    refused, log = run_deployment(None, {"request": {"name": tracker.experiment}}, promote_flow)
    assert refused.state_name == "Refused"
    for text in (refused.state.message, log):
        assert "is not the champion: there is too little evidence" in text
    forced, _ = run_deployment(None, {"request": {"name": tracker.experiment, "force": True}}, promote_flow)
    assert (forced.state_name, forced.state.message) == ("Completed", "Version 1 is the champion.")
