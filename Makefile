PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint requirements.lock

.PHONY: demo bench test test-full check lint lock

demo: .venv/.rig  ## a real PostgreSQL beside busy neighbours, before and after
	$(BIN)/python -m bench.demo

bench: .venv/.bench  ## dbsched beside its peers: 90 minutes, or ten with ARGS=--quick
	$(BIN)/python -m bench.suite $(ARGS)

check: lint  ## the part of `test` that takes under a minute
	$(BIN)/pytest -m "not slow and not cluster and not full"

test: lint  ## with real cgroups, databases and a one-node cluster
	$(BIN)/pytest -m "not full"

test-full: lint  ## also cgroup v2 under QEMU, three nodes, a browser and Ray
	$(BIN)/pytest

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

lock:  ## pin the newest versions that pyproject.toml allows
	rm -rf .venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 --editable ".[rig,bench,training,ray,dev]"
	$(BIN)/pip freeze --exclude-editable | sed -E 's/\+cpu$$//; /^(nvidia|cuda|triton)/d' > requirements.lock

.venv/.rig: pyproject.toml requirements.lock $(wildcard agent/dbsched_agent/linux/bpf/*.[ch])
	$(PYTHON) -m venv .venv
	$(PIP) --editable ".[rig]"
	touch $@

.venv/.bench: .venv/.rig
	$(PIP) --editable ".[rig,bench]"
	touch $@

.venv/.dev: .venv/.rig
	$(PIP) torch==2.13.0 --editable ".[rig,bench,training,ray,dev]"
	touch $@
