"""Runs, artifacts and the registry. MLflow reads some settings on import, so they are made here."""

import os

os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
# MLflow would retry for four minutes. These bridge an outage of about seven seconds.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR", "1")
