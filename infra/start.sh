#!/bin/sh
# Starts one of our services: start.sh mlflow|prefect HOST PORT, or start.sh worker.
set -eu
here=$(cd "$(dirname "$0")" && pwd)

if [ -n "${TEAM_PASSWORD:-}" ]; then
  export MLFLOW_AUTH_ADMIN_PASSWORD="$TEAM_PASSWORD"
  export MLFLOW_TRACKING_USERNAME=admin MLFLOW_TRACKING_PASSWORD="$TEAM_PASSWORD"
  export PREFECT_SERVER_API_AUTH_STRING="admin:$TEAM_PASSWORD" PREFECT_API_AUTH_STRING="admin:$TEAM_PASSWORD"
fi

case "$1" in
  mlflow)
    python "$here/create_bucket.py" mlflow
    mkdir -p accounts && cd accounts  # MLflow keeps its users in the working folder.
    # /health passes the host check whatever the name, so a name missing here would not show as unhealthy.
    exec mlflow server --host "$2" --port "$3" --workers "${MLFLOW_WORKERS:-2}" \
      --artifacts-destination s3://mlflow \
      --allowed-hosts "mlflow:5000,localhost:*,127.0.0.1:*,${MLFLOW_PUBLIC_URL#*://}" \
      --cors-allowed-origins "$MLFLOW_PUBLIC_URL" \
      ${TEAM_PASSWORD:+--app-name basic-auth}
    ;;
  prefect) exec prefect server start --host "$2" --port "$3" ;;
  worker) exec bus serve ;;
  *) echo "There is no service '$1'. Choose from: mlflow, prefect, worker." >&2; exit 2 ;;
esac
