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
    command = ["docker-compose", "--env-file", folder / ".env", "--profile", "gpu", "config", "--format", "json"]
    return json.loads(subprocess.check_output(command, cwd=ROOT))["services"]


@contextmanager
def team_stack(folder):
    """Yield the environment of a user of the stack."""
    ports = {port: str(free_port()) for port in ("5432", "9000", "9001", "5000", "4200", "8080")}

    def on_loopback(text):
        text = re.sub(r"\b(postgres|minio|mlflow|prefect)(?=:\d{4}\b)|0\.0\.0\.0", "127.0.0.1", text)
        text = re.sub(r"(?:^|(?<=127\.0\.0\.1:))(\d{4})\b", lambda match: ports.get(match[1], match[1]), text)
        return re.sub(r"^/(objects|tmp/)", rf"{folder}/\1", text).replace("infra/", f"{ROOT}/infra/")

    services = compose_services(folder)
    settings = {
        name: {key: on_loopback(value) for key, value in service["environment"].items()}
        | {"PREFECT_HOME": str(folder / name), "BUS_CACHE_DIR": str(folder / "cache"), "MLFLOW_WORKERS": "1"}
        for name, service in services.items()
    }

    with ExitStack() as stack:

        def start(name, *program):
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            command = [*program, *map(on_loopback, services[name]["command"])]
            return stack.enter_context(running(*command, env=settings[name], cwd=folder, stdout=log, stderr=log))

        def await_health(name, process):
            url = on_loopback(services[name]["healthcheck"]["test"][-1])
            wait_for(lambda: answers(url) or process.poll() is not None)
            assert process.poll() is None, (folder / f"{name}.log").read_text()

        stack.enter_context(postgres(ports["5432"], settings["postgres"]))
        start("minio", "minio")
        wait_for(lambda: answers(f"http://127.0.0.1:{ports['9000']}/minio/health/ready"))
        for name, process in [(name, start(name)) for name in ("mlflow", "prefect")]:
            await_health(name, process)
        await_health("worker", start("worker"))

        user = {key: settings["worker"][key] for key in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "BUS_OPTUNA_URL")}
        yield user | {key: value for key, value in settings["mlflow"].items() if re.match("AWS_|MLFLOW_S3", key)}


@contextmanager
def postgres(port, settings):
    """What the image's entry point does: a cluster that asks for passwords, then our script."""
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
            client |= {"PGHOST": "127.0.0.1", "PGPORT": port, "PGPASSWORD": settings["POSTGRES_PASSWORD"]}
            wait_for(lambda: subprocess.run(["pg_isready", "--quiet"], env=client).returncode == 0)
            subprocess.run([ROOT / "infra/create_databases.sh"], env=client, check=True)
            yield
