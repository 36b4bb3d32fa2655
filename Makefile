PYTHON ?= python3
ENCODER ?= mae
DATA ?= demo
# Which tests to run, as a pytest mark expression. Empty means all.
MARKS ?= not (real_scans or hub or stack)

export PATH := $(CURDIR)/.venv/bin:$(PATH)
export MLFLOW_DISABLE_TELEMETRY := true

.PHONY: run install test lint

run: install
	.venv/bin/mlflow run . -P encoder="$(ENCODER)" -P data="$(DATA)"

install: .venv/installed

test: install
	OMP_NUM_THREADS=1 .venv/bin/pytest -n 2 --dist loadfile -m "$(MARKS)"

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
