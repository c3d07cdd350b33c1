PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench

demo: .venv/.installed
	@$(BIN)/gpuplan demo
	@$(BIN)/gpuplan demo -o report.html

test: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest -n auto

bench: .venv/.installed
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/estimates.py
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/simulator_accuracy.py
	$(BIN)/python benchmarks/replay_speed.py
	$(BIN)/python benchmarks/peer_simulator.py $(PEER_PYTHON)

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@
