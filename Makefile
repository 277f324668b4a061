PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint bench

demo: .venv/.core
	$(BIN)/playout train ppo Pendulum-v1

test: .venv/.installed
	find src -name '*.nb[ic]' -delete  # Numba's cache misses edits to what a kernel calls
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed
	$(INSTALL) ".[bench]"
	$(BIN)/python benchmarks/ppo.py
	$(BIN)/python benchmarks/deep.py
	$(BIN)/python benchmarks/exact.py $(if $(DATA),--data $(DATA))
	$(if $(DATA),$(BIN)/python benchmarks/games.py --data $(DATA))
	$(if $(DATA),$(BIN)/python benchmarks/language.py --data $(DATA))

.venv/.core: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/.installed: .venv/.core
	$(INSTALL) ".[dev]"
	touch $@
