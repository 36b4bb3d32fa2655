"""Adds the stack's secrets to `.env` in the working folder. Those already there stay: the databases know them."""

import re
import secrets
from pathlib import Path

SECRETS = (
    "POSTGRES_PASSWORD",
    "MLFLOW_DATABASE_PASSWORD",
    "PREFECT_DATABASE_PASSWORD",
    "OPTUNA_DATABASE_PASSWORD",
    "MLFLOW_SECRET_KEY",
    "MINIO_USER",
    "MINIO_PASSWORD",
)

if __name__ == "__main__":
    file = Path(".env")
    file.touch(mode=0o600)
    text = file.read_text()
    missing = [name for name in SECRETS if not re.search(rf"^{name}=", text, re.MULTILINE)]
    with file.open("a") as stream:
        stream.writelines(f"\n{name}={secrets.token_hex(16)}" for name in missing)
        stream.write("\n" if missing else "")
    print(f"Added {len(missing)} secrets to {file.absolute()}.")
