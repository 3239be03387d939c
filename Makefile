PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST ?= .venv-oldest
# Each process takes a long run of tests, so that few fixtures and kernels are made twice.
# It has one BLAS thread, since idle ones spin and would slow the other process.
PARALLEL := -n 2 --dist worksteal

.PHONY: demo test test-oldest test-install lint bench

demo: $(VENV)/.has-core
	$(BIN)/streamhs demo

test: $(VENV)/.has-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q $(PARALLEL)

test-oldest: $(OLDEST)/.has-dev
	$(OLDEST)/bin/pytest -q $(or $(ARGS),$(PARALLEL))

# Installs the last commit as users do, in a new environment outside the checkout, and runs the demo.
test-install:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; cd "$$work"; \
	$(PYTHON) -m venv venv; \
	venv/bin/pip wheel --quiet --no-deps "git+file://$(CURDIR)"; \
	for source in *.whl "git+file://$(CURDIR)"; do \
		venv/bin/pip install --quiet "$$source"; \
		venv/bin/streamhs demo; \
		venv/bin/pip uninstall --quiet --yes streamhs; \
	done

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: $(VENV)/.has-bench
	$(BIN)/python -m bench $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# What streamhs needs is held to its lowest allowed version. The test tools may be any that fit.
$(OLDEST)/.has-dev: pyproject.toml
	$(PYTHON) -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet uv
	$(OLDEST)/bin/uv pip compile --quiet --python $(OLDEST) --resolution lowest-direct --no-deps \
		--extra cluster --extra http --extra s3 pyproject.toml --output-file $(OLDEST)/oldest.txt
	$(OLDEST)/bin/uv pip install --quiet --python $(OLDEST) --constraint $(OLDEST)/oldest.txt \
		--editable ".[dev]"
	touch $@

$(VENV)/.has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
