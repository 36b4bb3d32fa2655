import socket
import socketserver
import threading
import time
from contextlib import suppress

import pytest

from bus_core.errors import BusError
from bus_core.tracking.lifecycle import close_abandoned, open_run
from bus_core.tracking.tracker import Unreachable, connect
from tests.support import answers, free_port, running, wait_for


class Relay(socketserver.ThreadingTCPServer):
    """Stands between client and server, and can hang up on everyone."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.refusals = port, 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, _):
        with socket.create_connection(("127.0.0.1", self.port)) as server, suppress(OSError):
            threading.Thread(target=self._answer, args=(server, request), daemon=True).start()
            while data := request.recv(65536):
                if self.refusals:
                    self.refusals -= 1
                    return
                server.sendall(data)

    def _answer(self, server, request):
        with suppress(OSError):
            while data := server.recv(65536):
                request.sendall(data)
            request.shutdown(socket.SHUT_RDWR)


def test_a_short_outage_is_bridged_and_a_long_one_explained(tracker, monkeypatch):
    port = free_port()
    command = ["mlflow", "server", "--backend-store-uri", tracker.uri, "--port", port, "--workers", 1]
    with running(*command, env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}), Relay(port) as relay:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{relay.server_address[1]}")
        remote = connect()
        with open_run(remote, "bridged", {"kind": "job"}):
            relay.refusals = 3
        assert relay.refusals == 0
        assert tracker.search(kind="job")[0].info.status == "FINISHED"

        with pytest.raises(Unreachable, match="does not answer"), open_run(remote, "lost", {"kind": "job"}):
            relay.refusals = 1000
        relay.shutdown()


def test_only_runs_whose_owner_is_gone_are_closed(tracker):
    def run(name, **tags):
        tags = {key.replace("_", "."): str(value) for key, value in tags.items()}
        return tracker.client.create_run(tracker.experiment_id, tags=tags, run_name=name).info.run_id

    run("somebody else's")
    run("alive elsewhere", bus_owner="elsewhere 1 1", bus_heartbeat=time.time())
    silent = run("silent elsewhere", bus_owner="elsewhere 1 1", bus_heartbeat=time.time() - 3600)
    run("its job", bus_owner="worker 1 1", bus_heartbeat=time.time(), mlflow_parentRunId=silent)
    run("its pid reused", bus_owner=f"{socket.gethostname()} 1 1")
    run("killed while launching", mlflow_source_name="project")
    launcher = run("launcher", mlflow_source_name="project")
    with open_run(tracker, "alive here", {}):
        close_abandoned(tracker, launcher)
    closed = {run.info.run_name for run in tracker.select("attributes.status = 'KILLED'")}
    assert closed == {"silent elsewhere", "its job", "its pid reused", "killed while launching"}


def test_no_run_is_lost_to_paging(tracker, monkeypatch):
    for _ in range(5):
        tracker.client.create_run(tracker.experiment_id)
    monkeypatch.setattr("bus_core.tracking.tracker.PAGE", 2)
    assert len(tracker.select("")) == 5


def test_a_missing_or_deleted_experiment_is_named(tracker):
    with pytest.raises(BusError, match="no experiment 'nonesuch'"):
        connect("nonesuch")
    tracker.client.delete_experiment(tracker.experiment_id)
    with pytest.raises(BusError, match="was deleted"):
        connect(create=True)
