"""Finds the Prefect API, or runs one inside this process.

Prefect's own temporary server is a subprocess, which is slower to start and outlives a `kill -9`.
"""

import asyncio
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from uuid import UUID

import httpx
import prefect
import uvicorn
from prefect import settings
from prefect.client.orchestration import get_client
from prefect.events.worker import EventsWorker
from prefect.exceptions import Abort, ObjectNotFound
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings, temporary_settings
from prefect.states import Crashed

from bus_core.errors import Halt, causes, without_password
from bus_core.tracking.store import create_once, database_file, with_file
from bus_core.utils.folders import local_folder
from bus_core.utils.machine import HOST, listen

DATABASE = "prefect.db"
WAIT_SECONDS = 6
_SQLITE = "sqlite+aiosqlite:///"


@contextmanager
def prefect_api(folder: Path | None = None) -> Iterator[None]:
    """The server that PREFECT_API_URL names, or else one in this process, with its database in `folder`."""
    if get_current_settings().api.url:
        await_api()
        try:
            yield
        except (Exception, Abort) as error:
            if any(isinstance(cause, httpx.TransportError) for cause in causes(error)):
                raise _unreachable() from None
            raise
        return

    from prefect.server.api.server import create_app
    from prefect.server.database.dependencies import set_database_config

    set_database_config(None)  # An earlier study of this process may have been in another project.
    with temporary_settings(
        {
            settings.PREFECT_API_DATABASE_CONNECTION_URL: (url := create_database(folder)),
            # A study uses no blocks, and two studies that register them at once would collide.
            settings.PREFECT_API_BLOCKS_REGISTER_ON_START: False,
            settings.PREFECT_MEMOIZE_BLOCK_AUTO_REGISTRATION: False,
        }
    ):
        app, with_settings = create_app(ephemeral=True), copy_context()  # A new thread has the default settings.
    listener = listen(0)
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    thread = threading.Thread(target=with_settings.run, args=(server.run, [listener]), daemon=True)
    thread.start()
    while not server.started:
        if not thread.is_alive():
            raise Halt(f"Prefect's server did not start. Check its database, {without_password(url)}.")
        time.sleep(0.02)
    try:
        with temporary_settings({settings.PREFECT_API_URL: f"http://{HOST}:{listener.getsockname()[1]}/api"}):
            yield
    finally:
        _outside_event_loop(lambda: (EventsWorker.drain_all(timeout=3), APILogWorker.drain_all(timeout=3)))
        server.should_exit = True
        thread.join(timeout=3)


def create_database(folder: Path | None = None) -> str:
    """The URL of Prefect's database, which is made in `folder`, by default the project's, unless the user names one.

    Prefect's own default is one database for all projects, so a schedule would run in whichever project came next.
    """
    url, home = settings.PREFECT_API_DATABASE_CONNECTION_URL.value(), get_current_settings().home
    if url == f"{_SQLITE}{home}/{DATABASE}":
        url = with_file(_SQLITE, (folder or local_folder(create=True)) / DATABASE)
    if url.startswith(_SQLITE) and not database_file(url).exists():
        # The migrations take many seconds, so they run once for each release of Prefect.
        create_once(empty := home / f"empty-{prefect.__version__}.db", _migrate)
        create_once(database_file(url), lambda file: shutil.copyfile(empty, file))
    return url


def uses_project_database() -> bool:
    """Whether `bus ui` has started the server for this project alone."""
    return settings.PREFECT_API_DATABASE_CONNECTION_URL.value() == with_file(_SQLITE, local_folder() / DATABASE)


def _migrate(file: Path) -> None:
    from prefect.server.database import provide_database_interface
    from prefect.server.database.configurations import AioSqliteConfiguration
    from prefect.server.database.dependencies import temporary_database_interface

    async def migrate() -> None:
        with temporary_database_interface(AioSqliteConfiguration(with_file(_SQLITE, file))):
            database = provide_database_interface()
            await database.create_db()
            await (await database.engine()).dispose()

    _outside_event_loop(lambda: asyncio.run(migrate()))


def mark_crashed(flow_runs: list[str], message: str) -> None:
    """End those of these flow runs that their dead process has left open."""
    with get_client(sync_client=True) as client:
        for flow_run in flow_runs:
            with suppress(ObjectNotFound):
                if (state := client.read_flow_run(UUID(flow_run)).state) and not state.is_final():
                    client.set_flow_run_state(flow_run, Crashed(message=message), force=True)


def await_api() -> None:
    if not get_current_settings().api.url:
        raise Halt("PREFECT_API_URL is not set. Set it to the server's, or run `bus ui` to start one here.")
    deadline = time.monotonic() + WAIT_SECONDS
    with temporary_settings({settings.PREFECT_CLIENT_MAX_RETRIES: 0, settings.PREFECT_API_REQUEST_TIMEOUT: 3}):
        while time.monotonic() < deadline:
            if not get_client(sync_client=True).api_healthcheck():
                return
            time.sleep(0.5)
    raise _unreachable()


def _unreachable() -> Halt:
    url = without_password(get_current_settings().api.url or "")
    return Halt(f"The Prefect server at {url} does not answer. Start it, or unset PREFECT_API_URL.")


def _outside_event_loop(function: Callable[[], object]) -> None:
    """In Jupyter a loop is running: `asyncio.run` then fails, and Prefect returns coroutines instead of waiting."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(copy_context().run, function).result()
