PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
GENERATOR := .tools/generator
BASELINE := protos/baseline.binpb

.PHONY: help demo test test-browser test-cluster test-compat chaos bench bench-faults bench-plan bench-timelines bench-dashboard lint format generate api-baseline install clean

help:
	@echo "make demo      set up, then train a model, kill a rank and show the verdict"
	@echo "make test      set up, then run the tests (ARGS='-m \"not ray\"' for the quick ones)"
	@echo "make test-browser  the dashboard in headless Chromium"
	@echo "make test-cluster  as root, real Ray on three hosts made of namespaces"
	@echo "make test-compat   fresh installs, the oldest supported Ray and protobuf 4"
	@echo "make chaos     kill the server and agents 100 times under load, and check that nothing is lost"
	@echo "make bench     what rankwatch costs a job and a node, and the server at 16,384 simulated ranks"
	@echo "make bench-faults  as root, inject real faults and score the verdicts beside stock Ray"
	@echo "make bench-plan    time plans on a simulated cluster of 2,048 nodes"
	@echo "make bench-timelines  measure what the history behind the charts costs"
	@echo "make bench-dashboard  time the Run page of 4,096 simulated ranks in Chromium"
	@echo "make lint      ruff, mypy, import-linter, buf, and whether generated code is current"
	@echo "make format    let ruff format and fix the code"
	@echo "make generate  regenerate code after a change to a .proto file or to client.py"
	@echo "make api-baseline  record the present .proto files as what later ones must not break"
	@echo "make install   only set up $(VENV)"

demo: install
	$(BIN)/rankwatch demo

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

test-browser: install
	$(BIN)/pytest -m browser $(ARGS)

test-cluster: install
	$(BIN)/pytest -m cluster $(ARGS)

test-compat: install
	$(BIN)/pytest -m compat $(ARGS)

chaos: install
	$(BIN)/python -m benchmarks.chaos $(ARGS)

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

bench-faults: install
	$(BIN)/python -m benchmarks.faults $(ARGS)

bench-plan: install
	$(BIN)/python -m benchmarks.plan

bench-timelines: install
	$(BIN)/python -m benchmarks.timelines

bench-dashboard: install
	$(BIN)/python -m benchmarks.dashboard $(ARGS)

lint: install $(GENERATOR)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint protos
	$(BIN)/buf breaking protos --against $(BASELINE)
	$(GENERATOR)/bin/python scripts/generate.py --check

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

generate: $(GENERATOR)/installed
	$(GENERATOR)/bin/python scripts/generate.py

# It refuses a breaking change too. To make one on purpose, delete the baseline first.
api-baseline: install
	test ! -e $(BASELINE) || $(BIN)/buf breaking protos --against $(BASELINE)
	$(BIN)/buf build protos --exclude-source-info --output $(BASELINE)

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

$(GENERATOR)/installed: scripts/requirements-generate.txt
	$(PYTHON) -m venv $(GENERATOR)
	$(GENERATOR)/bin/python -m pip install --quiet --requirement $<
	touch $@

clean:
	rm -rf $(VENV) .tools dist
