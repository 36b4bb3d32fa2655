"""Finds the Prefect API, or runs one inside this process.

Prefect's own temporary server is a subprocess, which is slower to start and outlives a `kill -9`.
"""

import asyncio
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import uvicorn
from filelock import FileLock
from prefect import settings
from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.exceptions import Abort
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings, temporary_settings

from bus_core.cache.files import atomic_write
from bus_core.errors import Halt, causes, without_password

PATIENCE_SECONDS = 6


@contextmanager
def prefect_api() -> Iterator[None]:
    if get_current_settings().api.url:
        await_api()
        try:
            yield
        except (Exception, Abort) as error:
            if any(isinstance(cause, httpx.TransportError) for cause in causes(error)):
                raise _silence() from None
            raise
        return

    from prefect.server.api.server import create_app

    with temporary_settings({settings.PREFECT_API_BLOCKS_REGISTER_ON_START: False}):
        create_database()
        app = create_app(ephemeral=True)
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    while not server.started:
        if not thread.is_alive():
            raise Halt(f"Prefect's server did not start. Check its database in {get_current_settings().home}.")
        time.sleep(0.02)
    try:
        with temporary_settings({settings.PREFECT_API_URL: f"http://127.0.0.1:{listener.getsockname()[1]}/api"}):
            yield
    finally:
        EventsWorker.drain_all(timeout=3)
        APILogWorker.drain_all(timeout=3)
        server.should_exit = True
        thread.join(timeout=3)


def create_database() -> None:
    """Migrations survive neither a second process nor a kill, so a new SQLite database is made aside."""
    from prefect.server.database import provide_database_interface
    from prefect.server.database.configurations import AioSqliteConfiguration
    from prefect.server.database.dependencies import temporary_database_config

    async def migrate() -> None:
        database = provide_database_interface()
        await database.create_db()
        await (await database.engine()).dispose()

    prefix, url = "sqlite+aiosqlite:///", settings.PREFECT_API_DATABASE_CONNECTION_URL.value()
    file = Path(url.removeprefix(prefix))
    if not url.startswith(prefix) or file.exists():
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock"):
        if not file.exists():
            with atomic_write(file) as scratch, temporary_database_config(AioSqliteConfiguration(f"{prefix}{scratch}")):
                asyncio.run(migrate())


def await_api() -> None:
    if not get_current_settings().api.url:
        raise Halt("PREFECT_API_URL is not set. Set it to the server's, or run `bus ui` to start one here.")
    deadline = time.monotonic() + PATIENCE_SECONDS
    with temporary_settings({settings.PREFECT_CLIENT_MAX_RETRIES: 0, settings.PREFECT_API_REQUEST_TIMEOUT: 3}):
        while time.monotonic() < deadline:
            if not get_client(sync_client=True).api_healthcheck():
                return
            time.sleep(0.5)
    raise _silence()


def _silence() -> Halt:
    url = without_password(get_current_settings().api.url or "")
    return Halt(f"The Prefect server at {url} does not answer. Start it, or unset PREFECT_API_URL.")
