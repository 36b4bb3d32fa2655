#!/bin/sh
# A database and an owner for each tool: their migrations collide in a shared one.
set -eu

create() {
  psql --username postgres --set ON_ERROR_STOP=1 --set name="$1" --set password="$2" <<'SQL'
CREATE ROLE :"name" LOGIN PASSWORD :'password';
CREATE DATABASE :"name" OWNER :"name";
REVOKE CONNECT ON DATABASE :"name" FROM PUBLIC;
SQL
}

create mlflow "$MLFLOW_DATABASE_PASSWORD"
create prefect "$PREFECT_DATABASE_PASSWORD"
create optuna "$OPTUNA_DATABASE_PASSWORD"
