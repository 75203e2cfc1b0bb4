PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slurm test-multi-node lint docs hooks bench

demo: $(BIN)/.installed
	$(BIN)/voxfactor demo

# Tests start hundreds of processes, each of which would compile the package again under PYTHONDONTWRITEBYTECODE.
test: $(BIN)/.installed-dev
	$(BIN)/python -m compileall -q pipeline
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

test-slurm: $(BIN)/.installed-dev
	bash tests/execution/clusters/run_slurm_tests.sh

# Each test has its own three nodes, and spends most of its time waiting for SLURM's timeouts.
test-multi-node: $(BIN)/.installed-dev
	bash tests/execution/clusters/run_slurm_tests.sh --multi-node --numprocesses=5 --maxschedchunk=1

lint: $(BIN)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python docs/generate_api_reference.py --check

docs: $(BIN)/.installed-dev
	$(BIN)/python docs/generate_api_reference.py

hooks: $(BIN)/.installed-dev
	$(BIN)/pre-commit install

bench: $(BIN)/.installed
	$(BIN)/python benchmarks/against_kaldi.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(BIN)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(BIN)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev,mllr]'
	touch $@ $(BIN)/.installed
