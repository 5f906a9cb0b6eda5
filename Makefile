PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test setup lint format

run: setup
	$(BIN)/kernelqd search task=cross_entropy budget=quick

test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

format: setup
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"kernelqd needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	@echo "Installing kernelqd and PyTorch into .venv; this takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
