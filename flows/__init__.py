"""Prefect flows: they schedule and show the work that `bus_core` does."""

import os

import bus_core  # noqa: F401 - switches telemetry off before Prefect is imported

for _name, _value in {
    # Prefect accepts any web page's requests by default.
    "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": "http://127.0.0.1",
    # The terminal shows our own progress and messages; Prefect's log goes to its UI.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL",
    "PREFECT_CLIENT_MAX_RETRIES": "2",
    "PREFECT_CLIENT_RETRY_JITTER_FACTOR": "0",
}.items():
    os.environ.setdefault(_name, _value)
