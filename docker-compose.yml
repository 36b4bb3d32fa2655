# The team stack. First run `python3 infra/make_env.py`; docs/how-to/team-stack.md says the rest.
name: bus-graph

x-service: &service
  restart: unless-stopped
  env_file: infra/settings.env
  security_opt: ["no-new-privileges:true"]

# Each service needs an image name of its own: builds that write one tag at once can fail. They share their layers.
x-ours: &ours
  <<: *service
  pull_policy: build
  build: {context: ., dockerfile: infra/Dockerfile}
  init: true

x-health: &health
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 90s

x-object-store: &object-store
  MLFLOW_S3_ENDPOINT_URL: http://minio:9000
  AWS_ACCESS_KEY_ID: ${MINIO_USER:?run python3 infra/make_env.py}
  AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?run python3 infra/make_env.py}

x-worker: &worker
  <<: *ours
  command: [sh, infra/start.sh, worker]
  environment:
    MLFLOW_TRACKING_URI: http://mlflow:5000
    PREFECT_API_URL: http://prefect:4200/api
    BUS_OPTUNA_URL: postgresql+psycopg://optuna:${OPTUNA_DATABASE_PASSWORD:?}@postgres:5432/optuna
    BUS_MLFLOW_UI: ${MLFLOW_PUBLIC_URL:-http://127.0.0.1:5000}
    TEAM_PASSWORD: ${TEAM_PASSWORD:-}
  volumes:
    - ${SCANS_FOLDER:-./data}:/data:ro
    - cache:/home/bus/.cache
    - reports:/app/reports
    - names:/app/.bus
  healthcheck:
    <<: *health
    test: [CMD, python, -m, infra.healthy, "http://127.0.0.1:8080/health"]
  depends_on:
    mlflow: {condition: service_healthy}
    prefect: {condition: service_healthy}

services:
  postgres:
    <<: *service
    image: &postgres-image postgres:18.1
    user: postgres
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run python3 infra/make_env.py}
      MLFLOW_DATABASE_PASSWORD: ${MLFLOW_DATABASE_PASSWORD:?}
      PREFECT_DATABASE_PASSWORD: ${PREFECT_DATABASE_PASSWORD:?}
      OPTUNA_DATABASE_PASSWORD: ${OPTUNA_DATABASE_PASSWORD:?}
    ports: ["127.0.0.1:5432:5432"]
    volumes:
      - databases:/var/lib/postgresql
      - ./infra/create_databases.sh:/docker-entrypoint-initdb.d/create_databases.sh:ro
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host, 127.0.0.1]

  # A new volume takes its owner from the first image that mounts it. Ours hands it to user 1000.
  volumes:
    <<: *ours
    image: bus-graph-volumes:0.3.0
    restart: "no"
    command: ["true"]
    volumes: ["objects:/objects", "accounts:/app/accounts"]

  # Runs `tar` for backups. Its image is not one of ours, because Compose would print a build into the archive.
  archive:
    <<: *service
    image: *postgres-image
    profiles: [backup]
    restart: "no"
    user: "1000:1000"
    network_mode: none
    command: ["true"]
    volumes: ["objects:/objects", "accounts:/accounts"]

  minio:
    <<: *service
    image: ${MINIO_IMAGE:-pgsty/silo:RELEASE.2026-09-03T13-18-01Z}
    user: "1000:1000"
    command: [server, /objects, --address, "0.0.0.0:9000", --console-address, "0.0.0.0:9001"]
    environment:
      HOME: /tmp
      MINIO_ROOT_USER: ${MINIO_USER:?}
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?}
    ports: ["127.0.0.1:9000:9000", "127.0.0.1:9001:9001"]
    volumes: ["objects:/objects"]
    healthcheck:
      <<: *health
      test: [CMD, mc, ready, local]
    depends_on:
      volumes: {condition: service_completed_successfully}

  mlflow:
    <<: *ours
    image: bus-graph-mlflow:0.3.0
    command: [sh, infra/start.sh, mlflow, 0.0.0.0, "5000"]
    environment:
      <<: *object-store
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://mlflow:${MLFLOW_DATABASE_PASSWORD:?}@postgres:5432/mlflow
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?}
      MLFLOW_PUBLIC_URL: ${MLFLOW_PUBLIC_URL:-http://127.0.0.1:5000}
      TEAM_PASSWORD: ${TEAM_PASSWORD:-}
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["accounts:/app/accounts"]
    healthcheck:
      <<: *health
      test: [CMD, python, -m, infra.healthy, "http://127.0.0.1:5000/health"]
    depends_on:
      postgres: {condition: service_healthy}
      minio: {condition: service_healthy}

  prefect:
    <<: *ours
    image: bus-graph-prefect:0.3.0
    command: [sh, infra/start.sh, prefect, 0.0.0.0, "4200"]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${PREFECT_DATABASE_PASSWORD:?}@postgres:5432/prefect
      TEAM_PASSWORD: ${TEAM_PASSWORD:-}
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      <<: *health
      test: [CMD, python, -m, infra.healthy, "http://127.0.0.1:4200/api/health"]
    depends_on:
      postgres: {condition: service_healthy}

  worker:
    <<: *worker
    image: bus-graph-worker:0.3.0

  worker-gpu:
    <<: *worker
    image: bus-graph-worker-gpu:0.3.0
    profiles: [gpu]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

volumes:
  databases:
  objects:
  accounts:
  cache:
  names:
  reports:
