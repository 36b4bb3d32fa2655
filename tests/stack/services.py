"""The team stack as plain processes, with the commands and settings that Compose would give its containers."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import ROOT, answers, free_port, running, wait_for


def compose_services(folder):
    subprocess.run([sys.executable, ROOT / "infra/make_env.py"], cwd=folder, check=True)
    command = ["docker-compose", "--env-file", folder / ".env", "--profile", "*", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))["services"]


class Stack:
    """The services of one host. `folder` stands for its volumes, and `secrets` is the folder with `.env`."""

    def __init__(self, folder, secrets):
        self.folder = folder
        self.ports = {port: str(free_port()) for port in ("5432", "9000", "9001", "5000", "4200", "8080")}
        self.services = compose_services(secrets)
        self.settings = {
            name: {key: self.local(value) for key, value in service["environment"].items()}
            | {"PREFECT_HOME": str(folder / name), "BUS_CACHE_DIR": str(folder / "cache"), "MLFLOW_WORKERS": "1"}
            for name, service in self.services.items()
        }

    def local(self, text):
        text = re.sub(r"\b(postgres|minio|mlflow|prefect)(?=:\d{4}\b)|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub(r"(?:^|(?<=127\.0\.0\.1:))(\d{4})\b", lambda match: self.ports.get(match[1], match[1]), text)
        return re.sub(r"^/(objects|tmp/)", rf"{self.folder}/\1", text).replace("infra/", f"{ROOT}/infra/")

    @property
    def user(self):
        """The environment of a user of the stack."""
        worker, mlflow = self.settings["worker"], self.settings["mlflow"]
        servers = {key: worker[key] for key in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "BUS_OPTUNA_URL")}
        return servers | {key: value for key, value in mlflow.items() if re.match("AWS_|MLFLOW_S3", key)}

    def databases(self):
        return postgres(self.ports["5432"], self.settings["postgres"])

    @contextmanager
    def up(self, *names):
        """Start each service once the one before it is healthy."""
        with ExitStack() as stack:
            for name in names:
                service, file = self.services[name], self.folder / f"{name}.log"
                program = ["minio"] if name == "minio" else []
                command = [*program, *map(self.local, service["command"])]
                log = stack.enter_context(file.open("w"))
                options = {"env": self.settings[name], "cwd": self.folder, "stdout": log, "stderr": log}
                process = stack.enter_context(running(*command, **options))
                url = "http://minio:9000/minio/health/ready" if program else service["healthcheck"]["test"][-1]
                wait_for(lambda url=url, process=process: answers(self.local(url)) or process.poll() is not None, 400)
                assert process.poll() is None, file.read_text()
            yield


@contextmanager
def postgres(port, settings):
    """What the image's entry point does: a cluster that asks for passwords, then our script.

    Yields the environment of its superuser.
    """
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(settings["POSTGRES_PASSWORD"])
        if user:
            shutil.chown(folder, user)
        as_owner = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        initdb = ["initdb", "data", "--username=postgres", "--pwfile=password", "--auth=scram-sha-256", "-E", "UTF8"]
        subprocess.run(initdb, check=True, **as_owner)
        with running("postgres", "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", folder, **as_owner):
            client = os.environ | settings
            client |= {
                "PGHOST": "127.0.0.1",
                "PGPORT": port,
                "PGUSER": "postgres",
                "PGPASSWORD": settings["POSTGRES_PASSWORD"],
            }
            wait_for(lambda: subprocess.run(["pg_isready", "--quiet"], env=client).returncode == 0)
            subprocess.run([ROOT / "infra/create_databases.sh"], env=client, check=True)
            yield client
