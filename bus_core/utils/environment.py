"""The `BUS_*` environment variables, except BUS_CACHE_DIR, which `cache_dir` reads."""

from pydantic_settings import BaseSettings, SettingsConfigDict


class Environment(BaseSettings):
    """Each field is the variable `BUS_NAME`, and is empty if that is not set.

    Make a new `Environment()` for each use, so that a program can change a variable after importing us.
    """

    model_config = SettingsConfigDict(env_prefix="BUS_", frozen=True)

    device: str = ""
    """Where encoders run: cpu, cuda, cuda:1 or mps."""
    optuna_url: str = ""
    """The database of tuning trials."""
    dask_address: str = ""
    """The scheduler of a Dask cluster that runs the jobs."""
    shared_bucket: str = ""
    """The S3 bucket through which Dask workers get prepared scans and weights."""
    mlflow_ui: str = ""
    """The address at which a browser reaches MLflow, for links."""
