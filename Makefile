PYTHON ?= python3
VENV ?= .venv
# Any pip requirement for torch, such as torch==2.11.0.
TORCH ?= torch
# Installed last, so that it also replaces the one that torch asks for.
TRITON ?= triton
ARGS ?= sub --dtype bf16
# Test processes. With 0, pytest runs the tests itself, as a debugger needs.
JOBS ?= 2

BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
PYTEST := $(BIN)/python -m pytest -n $(JOBS) --dist loadfile
INSPECT := $(BIN)/kbench inspect --suite full --target sm_90
INSPECTED := results/inspect-sm_90.csv

.PHONY: run test test-quick lint inspect inspect-baseline

run: $(INSTALLED)
	$(BIN)/kbench run $(ARGS)

# The tests start hundreds of interpreters, which would each compile kbench if bytecode is not written.
test: $(INSTALLED)
	$(BIN)/python -m compileall -q kbench kbench/kernels/ kbench/cases/
	$(PYTEST) $(PYTEST_ARGS)

test-quick: $(INSTALLED)
	$(PYTEST) -m "not slow" $(PYTEST_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p kbench -p benchmarks
	$(BIN)/lint-imports --no-cache --no-logo
	@if command -v actionlint >/dev/null; then actionlint .github/workflows/*.yml; else echo "no actionlint: workflows not checked"; fi

inspect: $(INSTALLED)
	mkdir -p build
	$(INSPECT) --out build/inspect.csv >/dev/null || test $$? = 1
	$(BIN)/kbench compare $(INSPECTED) build/inspect.csv

inspect-baseline: $(INSTALLED)
	$(INSPECT) --out $(INSPECTED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "$(TORCH)" --editable ".[dev]"
	$(BIN)/python -m pip install --quiet "$(TRITON)"
	touch $@
