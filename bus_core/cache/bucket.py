"""The S3 bucket through which cache entries travel between machines."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from bus_core.cache.files import atomic_write, cache_dir
from bus_core.errors import Halt


class Bucket:
    """Mirrors files of the cache under their paths relative to it."""

    def __init__(self, name: str) -> None:
        self.name = name

    def names_in(self, folder: Path) -> set[str]:
        with self._connection() as client:
            pages = client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=f"{_key(folder)}/")
            return {Path(item["Key"]).name for page in pages for item in page.get("Contents", [])}

    def upload(self, file: Path, place: Path | None = None) -> None:
        """Send `file`, which belongs at `place` in another machine's cache if it lies outside this one's."""
        with self._connection() as client:
            client.upload_file(str(file), self.name, _key(place or file))

    def download(self, file: Path) -> None:
        with self._connection() as client, atomic_write(file) as scratch:
            client.download_file(self.name, _key(file), str(scratch))

    @contextmanager
    def _connection(self) -> Iterator[Any]:
        from boto3.exceptions import Boto3Error
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield _client(os.environ.get("MLFLOW_S3_ENDPOINT_URL"))
        except (Boto3Error, BotoCoreError, ClientError) as error:
            raise Halt(
                f"Cannot use the bucket {self.name!r} ({error}). Check that it exists, and that "
                "MLFLOW_S3_ENDPOINT_URL, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY are set on every machine."
            ) from None


def _key(path: Path) -> str:
    return path.relative_to(cache_dir()).as_posix()


@cache
def _client(endpoint: str | None) -> Any:
    import boto3
    from botocore.config import Config

    limits = Config(connect_timeout=2, read_timeout=30, retries={"total_max_attempts": 4, "mode": "standard"})
    return boto3.Session().client("s3", endpoint_url=endpoint, config=limits)
