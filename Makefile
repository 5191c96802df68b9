PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/pip

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/wardround demo

# Without stored byte code, each process that a test starts would compile its imports again.
# A dependency of pyRadPlan also adds a plug-in to pydantic, which is slow to import.
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= PYDANTIC_DISABLE_PLUGINS=__all__ $(BIN)/pytest

# Many tests wait for servers, so a third worker helps even on two cores.
test: .venv/installed-dev .venv/compiled
	$(PYTEST) --numprocesses 3 --dist worksteal

# After an install, all workers would compile the same libraries at once. One process does it first.
# If a test cannot be imported, the run that follows says so.
.venv/compiled: .venv/installed-dev
	-$(PYTEST) --collect-only > /dev/null
	touch $@

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) install --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(PIP) install --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/installed
