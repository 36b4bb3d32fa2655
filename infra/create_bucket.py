"""Creates a bucket unless it exists: `create_bucket.py NAME`. MLflow does not create its own."""

import os
import sys
from urllib.parse import urlsplit

from minio import Minio

if __name__ == "__main__":
    endpoint = urlsplit(os.environ["MLFLOW_S3_ENDPOINT_URL"])
    store = Minio(
        endpoint=endpoint.netloc,
        access_key=os.environ["AWS_ACCESS_KEY_ID"],
        secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
        secure=endpoint.scheme == "https",
    )
    if not store.bucket_exists(bucket_name=sys.argv[1]):
        store.make_bucket(bucket_name=sys.argv[1])
