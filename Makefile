PYTHON ?= python3
BIN := .venv/bin
PIP := pip install --quiet --disable-pip-version-check

.PHONY: demo check model pytest test test-oldest bench reference site

demo: .venv/.installed
	@$(BIN)/gpuplan demo
	@$(BIN)/gpuplan demo -o report.html

check: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# The small model that llama-server runs in the tests, which otherwise fetch it on first use.
model: .venv/.installed-dev
	$(BIN)/python tests/llama_server.py

test: check pytest

pytest: .venv/.installed-dev
	@$(BIN)/python -m compileall -q src
	$(BIN)/pytest -n logical --dist worksteal

# The tests again, with each dependency at its lower bound. Two pages quote the example's cost to
# the dollar, which differs there.
test-oldest:
	$(PYTHON) -m venv .venv/oldest
	sed -nE '/^dependencies/,/^cluster/s/.*"([a-z0-9.-]+)>=([0-9.]+)".*/\1==\2/p' pyproject.toml \
		> .venv/oldest/bounds.txt
	.venv/oldest/bin/$(PIP) --constraint .venv/oldest/bounds.txt --editable '.[dev]'
	.venv/oldest/bin/pytest -n logical --dist worksteal -W default \
		--deselect 'tests/test_docs.py::test_examples[README.md]' \
		--deselect 'tests/test_docs.py::test_examples[docs/sharing.md]'

bench: .venv/.installed
	@$(BIN)/python -m compileall -q src
	$(BIN)/python benchmarks/accuracy.py
	$(BIN)/python benchmarks/estimates.py
	$(BIN)/python benchmarks/speed.py $(PEER_PYTHON)
	$(BIN)/python benchmarks/web.py
	$(BIN)/python benchmarks/bills.py
	$(BIN)/python benchmarks/simulator_accuracy.py
	$(BIN)/python benchmarks/margins.py
	$(BIN)/python benchmarks/layouts.py
	$(BIN)/python benchmarks/replay_speed.py
	$(BIN)/python benchmarks/load_search.py
	$(BIN)/python benchmarks/load_client.py
	$(BIN)/python benchmarks/peer_simulator.py $(PEER_PYTHON)

reference: .venv/.installed
	$(BIN)/python tools/reference.py
	$(BIN)/gpuplan schema plan -o schemas/plan.schema.json
	$(BIN)/gpuplan schema decision -o schemas/decision.schema.json

site: .venv/.installed
	$(BIN)/$(PIP) --editable '.[site]'
	$(BIN)/mkdocs build

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/$(PIP) --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/$(PIP) --editable '.[dev]'
	@touch $@ .venv/.installed
