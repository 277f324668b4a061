PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := pytest --quiet --numprocesses 2 --dist worksteal
LONG := long or optimised

.PHONY: demo test test-long apps lint bench

demo: .venv/.core
	$(BIN)/playout train ppo Pendulum-v1

test: .venv/.installed .venv/.kernels
	$(BIN)/$(PYTEST) -m "not ($(LONG))"

test-long: .venv/.installed .venv/.kernels
	$(BIN)/$(PYTEST) -m "$(LONG)"

apps: .venv-apps/.installed
	.venv-apps/bin/$(PYTEST) tests/apps

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed
	$(INSTALL) ".[bench]"
	$(BIN)/python benchmarks/ppo.py
	$(BIN)/python benchmarks/audit.py
	$(BIN)/python benchmarks/deep.py
	$(BIN)/python benchmarks/everything.py
	$(BIN)/python benchmarks/kills.py
	$(BIN)/python benchmarks/scaling.py $(if $(DATA),--pairs $(DATA)/hh_helpful/train.jsonl)
	$(BIN)/python benchmarks/exact.py $(if $(DATA),--data $(DATA))
	$(if $(DATA),$(BIN)/python benchmarks/games.py --data $(DATA))
	$(if $(DATA),$(BIN)/python benchmarks/language.py --data $(DATA))

# Numba's cache misses edits to what a kernel calls or reads in another file.
.venv/.kernels: .venv/.core $(shell find src -name '*.py')
	find src -name '*.nb[ic]' -delete
	touch $@

# Apart, since crazyflow refuses the pinned JAX.
.venv-apps/.installed: pyproject.toml constraints-apps.txt
	$(PYTHON) -m venv .venv-apps
	.venv-apps/bin/pip install --quiet -c constraints-apps.txt --editable ".[apps]" pytest-xdist
	touch $@

.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/.installed: .venv/.core
	$(INSTALL) ".[dev]"
	touch $@
