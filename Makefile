PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: setup demo test lint docs bench

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,pcap,ray,tensorboard]"
	touch $@

demo: setup
	$(BIN)/fedids demo

# Three workers for two cores, since many tests mostly wait. tests/conftest.py orders the files.
test: setup
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder --durations 15

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python -m docs.generate

bench: setup
	$(BIN)/python -m benchmarks.training_speed $(or $(FEDIDS_DATA),$(error FEDIDS_DATA must name the folder of data sets)) --out runs/bench
