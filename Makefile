PYTHON ?= python3
VENV ?= .venv
# Any pip requirement for torch, such as torch==2.11.0.
TORCH ?= torch
ARGS ?= sub --dtype bf16

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: run test lint

run: $(INSTALLED)
	$(BIN)/kbench run $(ARGS)

test: $(INSTALLED)
	$(BIN)/python -m pytest $(PYTEST_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p kbench -p benchmarks
	@if command -v actionlint >/dev/null; then actionlint .github/workflows/*.yml; else echo "no actionlint: workflows not checked"; fi

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[dev]"
	touch $@
