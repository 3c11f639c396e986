PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint gpu

install: .venv/installed

.venv/installed: setup.py constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/unicoder demo

# Three workers on two cores: the tests of SLURM mostly wait.
test: install
	$(BIN)/pytest --numprocesses 3 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy --strict -p unicoder

# Uses the Python at hand, which needs only torch, Triton and pytest.
gpu:
	$(PYTHON) -m pytest tests/model tests/gpu
	$(PYTHON) -m benchmarks.kernels
