# One image for MLflow, Prefect and the worker. PyTorch brings its own CUDA libraries.
FROM python:3.11.13-slim-bookworm

RUN useradd --create-home --uid 1000 bus \
 && mkdir -p /app/reports /app/.bus /app/accounts /objects /home/bus/.cache \
 && touch /objects/.keep \
 && chown -R bus /app /objects /home/bus
WORKDIR /app
COPY . .
RUN pip install --no-cache-dir --constraint constraints.txt ".[team]"
USER bus
